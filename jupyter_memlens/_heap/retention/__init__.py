"""What keeps memory alive in the whole process, and what dropping each variable would free."""

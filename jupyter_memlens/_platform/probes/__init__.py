"""Readings of the process, its heap, its workers, its devices and its limits."""

"""What dev.py's commands do."""

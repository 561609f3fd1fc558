"""The `memlens` command."""

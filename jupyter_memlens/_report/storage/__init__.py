"""Reports on disk: saved files and the journals of runs."""

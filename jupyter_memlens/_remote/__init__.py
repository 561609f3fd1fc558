"""Reaching another process: a worker, or one that we attach to."""

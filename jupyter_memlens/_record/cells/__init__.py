"""Watching every cell of a notebook, for `%memlens auto`."""

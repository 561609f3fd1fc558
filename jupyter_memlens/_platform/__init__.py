"""Readers of the operating system, and adapters for the versions of CPython and torch."""

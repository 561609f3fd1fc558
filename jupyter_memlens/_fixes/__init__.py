"""Edits: one file for each kind, and the safety check that they all pass."""

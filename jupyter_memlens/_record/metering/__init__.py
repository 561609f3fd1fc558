"""Readings of memory over time, within the budget of a run."""

"""Measuring the parts of a training step, and of one that has run out of memory."""

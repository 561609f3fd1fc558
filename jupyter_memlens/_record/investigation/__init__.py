"""Deciding which evidence to buy next, and buying it."""

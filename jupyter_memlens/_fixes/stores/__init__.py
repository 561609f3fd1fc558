"""Which statement hands memory to its holder."""

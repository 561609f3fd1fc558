"""A report's types, its stored forms, and the comparison of two."""

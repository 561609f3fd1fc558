"""Find out whether a loop leaks memory, what holds it, which line stored it, and what to change."""

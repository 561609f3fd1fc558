"""Finding loops and counting their iterations."""

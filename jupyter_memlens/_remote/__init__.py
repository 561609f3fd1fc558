"""Finding what grows inside forked workers."""

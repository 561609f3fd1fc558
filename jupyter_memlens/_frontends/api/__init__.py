"""The functions for scripts and tests, which the magics use too."""

"""The ways in: the magics, the command line and the public functions."""

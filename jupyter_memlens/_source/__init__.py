"""The source code that a run executes: whose it is, its text, its statements and its loops."""

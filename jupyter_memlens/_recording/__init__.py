"""Watching a run: loop clocks, sampling, looks at the heap, line tracing and the guard."""

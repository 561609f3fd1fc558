"""The life of one run: start, sample, stop at the limit, finish."""

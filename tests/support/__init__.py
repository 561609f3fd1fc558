"""What the tests and the benchmarks share: real kernels, and the leak cases."""

"""The parts of a training step, for --peak and for out-of-memory errors."""

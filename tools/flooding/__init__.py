"""The parts of `tools/floods`."""

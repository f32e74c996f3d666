"""The parts of `tools/compare-api`."""

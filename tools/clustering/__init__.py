"""Real clusters on one machine, for `tools/cluster` and `tests/cluster`."""

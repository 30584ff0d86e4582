"""Times Votary against its alternatives and its own targets. See `python -m benchmarks --help`."""

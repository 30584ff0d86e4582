"""Votary beside its alternatives, and against its own targets. `python -m benchmarks --help` says how."""

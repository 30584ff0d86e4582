"""Experiments: comparing versions of an ensemble on live traffic.

Workers append what each arm answered to one log, feedback goes to another, and a report is a pure
function of the two. Nothing is tallied in between, so labels may come early, late, twice or corrected,
through any worker.
"""

"""Experiments: comparing versions of an ensemble on live traffic.

Workers append what each arm answered to the experiment's record log. A report is a pure function of that
log, the ensemble's feedback and a few tallies, so labels may come in any order and through any worker.
"""

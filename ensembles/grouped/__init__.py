"""The metrics of `ensembles.metrics` for many groups of rows at once, such as each day and each region.

Calling a metric for each group would sort and copy the rows again each time. Here one pass serves them all.
"""

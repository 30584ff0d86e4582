"""The label queue: in shadow mode, the rows whose labels can tell the arms apart."""

"""Every member and every combiner, cross-validated on `data`, and which of them to use."""

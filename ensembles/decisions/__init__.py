"""The steps after the combiner, which turn its blend into the answer that the caller gets."""

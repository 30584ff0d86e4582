"""The steps after the combiner, which turn its blend into the answer that the caller gets.

They run in this order: `output` and `clip`, or `calibrate`; then the decision, by `threshold`, `costs` or
`max_error`; then `coverage`. Each file holds one step: what it stores, how it is fitted, and how it is
applied. `options` is what a definition asks for, and `learned` is what a version keeps.
"""

"""Numba kernels: single-threaded loops over plain arrays, which release the GIL and check no bounds.

Three idioms recur. An index is cast to `np.uint64` so that Numba leaves out its test for negative indices.
`range(n if condition else 0)` is a loop that runs only on a condition. An optional array is passed empty, so
that one compiled variant serves both cases.
"""

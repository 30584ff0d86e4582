"""Numba kernels: single-threaded loops over plain arrays, which release the GIL."""

"""`python -m ensembles.engine` compiles every kernel ahead of time, as when building an image."""

from ensembles.engine.kernels.jit import compile_all

print(f"{compile_all()} kernels are compiled.")

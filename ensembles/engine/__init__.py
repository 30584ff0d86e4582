"""The engine compiles fitted models into plain arrays, and runs them without their libraries.

- `importers/` read a fitted object and return steps.
- `steps/` hold those arrays in a neutral, stored form. `step.py` is their interface, and `flow.py` describes
  the matrices that pass between them.
- `kernels/` are the Numba loops that the steps call. `cache.py` keeps their machine code.
- `compiler/` imports a whole model, checks it against the original and returns a `Program` (`program.py`).

Importing this package registers every stored class. `importers` and `compiler` run only in builds: only they
may import a training library, and they define no stored class.
"""

from ensembles.engine import program, steps

__all__ = ["program", "steps"]

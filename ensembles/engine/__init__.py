"""The engine: importers turn fitted models into neutral steps, which run on kernels that know no library.

Importing this package registers every stored step. `importers` and `compiler` are for builds alone: only
they may import a training library or pandas, and they define no stored class.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    if _module.name not in ("importers", "compiler", "__main__"):
        importlib.import_module(f"{__name__}.{_module.name}")

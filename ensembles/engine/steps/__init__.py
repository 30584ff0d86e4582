"""The stored steps and models, one module for each family, with the code that lays them out for a kernel.

Importing this package imports all of its modules, which registers their `@stored` classes.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

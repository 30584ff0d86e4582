"""Ensembles of saved models: the same answers as the original libraries, many times faster."""

import importlib
from typing import TYPE_CHECKING, Any

from ensembles.errors import (
    BuildError,
    DefinitionError,
    GuardError,
    InputError,
    LeakWarning,
    MemberError,
    VotaryError,
)

if TYPE_CHECKING:
    from ensembles.api import Ensemble, build, load

__all__ = [
    "BuildError",
    "DefinitionError",
    "Ensemble",
    "GuardError",
    "InputError",
    "LeakWarning",
    "MemberError",
    "VotaryError",
    "build",
    "load",
]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that commands which only talk to a server do not load Numba."""
    if name not in __all__:
        raise AttributeError(f"module 'ensembles' has no attribute {name!r}")
    return getattr(importlib.import_module("ensembles.api"), name)

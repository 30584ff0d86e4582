"""The Votary service: HTTP, the store, experiments, the command line and the client."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ensembles.errors import VotaryError
    from votary import replies
    from votary.client import Client, ReplyError

__all__ = ["Client", "ReplyError", "VotaryError", "replies"]
__version__ = "0.1.0"

_HOMES = {"Client": "votary.client", "ReplyError": "votary.client", "VotaryError": "ensembles.errors"}


def __getattr__(name: str) -> Any:
    """Import each name on first use, so that a command loads httpx and pydantic only if it needs them."""
    if name not in __all__:
        raise AttributeError(f"module 'votary' has no attribute {name!r}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    return importlib.import_module(f"{__name__}.{name}")

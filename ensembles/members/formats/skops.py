"""skops files: audited, then constructed, then bounds-checked. Only the operator can extend trust."""

import importlib
import io
import zipfile
from typing import Any

from ensembles.errors import listed
from ensembles.members.formats.failures import noting_origins
from ensembles.members.formats.pickles import visible_in_main
from ensembles.members.formats.saved import Saved
from ensembles.members.introspection import parts
from ensembles.members.libraries import ADAPTERS, PUBLIC_PACKAGES
from ensembles.members.member import Loading
from ensembles.members.messages import import_optional, unusable

# Beyond skops' own list. Never a whole library: each also has functions that read, write or fetch files.
_TRUSTED_TYPES = frozenset(
    (
        "builtins.object",
        "collections.OrderedDict",
        "collections.defaultdict",
        "functools.partial",
        "numpy.dtype",
        *(name for adapter in ADAPTERS for name in adapter.skops_types),
    )
)
_TRUSTED_MODULES = frozenset(module for adapter in ADAPTERS for module in adapter.skops_modules)


def read(content: bytes, loading: Loading) -> Saved:
    skops = import_optional("skops.io")
    with visible_in_main(loading.imports), noting_origins(_without_arrays(content)) as others:
        untrusted = skops.get_untrusted_types(data=content)
        if refused := [name for name in untrusted if name not in loading.trusted and not _is_trusted(name)]:
            raise unusable(
                f"holds types that are not trusted: {listed(refused, 50)}. "
                "If you trust their code, give each with `--trust TYPE`.",
                "untrusted_type",
            )
        for module in {name.partition(".")[0] for name in untrusted}.intersection(PUBLIC_PACKAGES):
            import_optional(module)
        model = skops.loads(content, trusted=untrusted)
    for part in parts(model):
        for adapter in ADAPTERS:
            adapter.check_indices(part)
    return Saved(model, tuple(others))


def _without_arrays(content: bytes) -> bytes:
    """The schema, and the boosters' own bytes."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    return b"".join(archive.read(name) for name in archive.namelist() if not name.endswith((".npy", ".npz")))


def _is_trusted(name: str) -> bool:
    module, _, attribute = name.rpartition(".")
    if module == "_loss":  # Until 1.9, scikit-learn named its compiled losses without their package.
        return attribute.startswith("Cy") and hasattr(
            importlib.import_module("sklearn._loss._loss"), attribute
        )
    if module not in _TRUSTED_MODULES:
        return name in _TRUSTED_TYPES
    found: Any = getattr(importlib.import_module(module), attribute, None)
    return getattr(found, "__module__", None) == module  # defined there, and not merely imported

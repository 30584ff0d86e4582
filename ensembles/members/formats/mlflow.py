"""An MLflow model folder, on disk or zipped. MLflow itself is not needed.

Only the model's file, its weights and its signature are taken. The folder's code and its list of trusted
types are ignored, since those are for the operator to choose.
"""

import json
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ensembles.errors import BuildError, listed, quoted
from ensembles.members.formats.saved import Saved
from ensembles.members.introspection import cause
from ensembles.members.libraries import ADAPTERS
from ensembles.members.messages import unusable

# For each flavour, its adapter and the key that names the model's file.
_FLAVOURS = {
    each.mlflow_flavour[0]: (each, each.mlflow_flavour[1]) for each in ADAPTERS if each.mlflow_flavour
}


def read(folder: Path | zipfile.Path, read_file: Callable[[bytes], Saved]) -> Saved:
    if not (folder / "MLmodel").is_file():
        raise unusable("is a folder with no MLmodel file. Give the model's own file, or an MLflow folder.")
    try:
        description = YAML(typ="safe").load((folder / "MLmodel").read_bytes())
        flavours = dict(description["flavors"])
        found = [
            (adapter, flavours[flavour], PurePosixPath(str(flavours[flavour][key])))
            for flavour, (adapter, key) in _FLAVOURS.items()
            if flavour in flavours
        ]
        columns = _columns(description.get("signature") or {})
    except (YAMLError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise unusable(f"has an MLmodel file that cannot be read ({cause(error)}). Save it again.") from None
    if not found:
        raise unusable(
            f"is an MLflow model with the flavours {listed(flavours)}. Votary reads {listed(_FLAVOURS)}: "
            "save the model inside it with one of those."
        )
    adapter, flavour, name = found[0]
    content = _read_inside(folder, name, "model")
    read_beside = cache(lambda other: _read_inside(folder, name.parent / other, "weights"))
    try:
        content = adapter.mlflow_content(content, read_beside)
    except (BuildError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own
        raise unusable(
            f"holds a model that cannot be read ({cause(error)}). Copy or save it again."
        ) from None
    saved = read_file(content)
    return replace(saved, model=adapter.as_logged(saved.model, flavour), columns=columns)


def _read_inside(folder: Path | zipfile.Path, name: PurePosixPath, what: str) -> bytes:
    path = folder / str(name)
    # Windows also reads a backslash as a separator, and a colon as the end of a drive.
    leaves = name.is_absolute() or ".." in name.parts or not {"\\", ":"}.isdisjoint(str(name))
    if what == "weights" and isinstance(path, Path):
        leaves = leaves or not path.resolve().is_relative_to(Path(str(folder)).resolve())  # by a link
    if leaves or not path.is_file():
        raise unusable(f"names the {what} {quoted(str(name))}, which is not a file inside that folder.")
    return path.read_bytes()


def _columns(signature: dict[str, Any]) -> dict[str, str]:
    """The dtype of each column in a signature. One of tensors, or without names, tells nothing."""
    inputs = json.loads(signature.get("inputs") or "[]")
    if not all(isinstance(column.get("name"), str) and column["type"] != "tensor" for column in inputs):
        return {}
    dtypes = {"boolean": "bool", "integer": "int32", "long": "int64", "float": "float32", "double": "float64"}
    dtypes |= {"string": "str", "binary": "str", "datetime": "datetime"}
    return {column["name"]: dtypes.get(column["type"], "own") for column in inputs}

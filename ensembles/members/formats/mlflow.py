"""An MLflow model folder, on disk or zipped. MLflow itself is not needed.

Only the model's file and its signature are taken. The folder's code, its class names and its list of
trusted types are ignored, since those are for the operator to choose.
"""

import json
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ensembles.data.schema import Kind
from ensembles.errors import listed, quoted
from ensembles.members.formats.saved import Saved
from ensembles.members.introspection import cause
from ensembles.members.libraries import ADAPTERS
from ensembles.members.messages import unusable

# For each flavour, the key that names the model's file.
_FLAVOURS = dict(adapter.mlflow_flavour for adapter in ADAPTERS if adapter.mlflow_flavour)


def read(folder: Path | zipfile.Path, read_file: Callable[[bytes], Saved]) -> Saved:
    if not (folder / "MLmodel").is_file():
        raise unusable("is a folder with no MLmodel file. Give the model's own file, or an MLflow folder.")
    try:
        description = YAML(typ="safe").load((folder / "MLmodel").read_bytes())
        flavours = dict(description["flavors"])
        names = [str(flavours[flavour][key]) for flavour, key in _FLAVOURS.items() if flavour in flavours]
        columns = _columns(description.get("signature") or {})
    except (YAMLError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise unusable(f"has an MLmodel file that cannot be read ({cause(error)}). Save it again.") from None
    if not names:
        raise unusable(
            f"is an MLflow model with the flavours {listed(flavours)}. Votary reads {listed(_FLAVOURS)}: "
            "save the model inside it with one of those."
        )
    name = PurePosixPath(names[0])
    if name.is_absolute() or ".." in name.parts or not (folder / str(name)).is_file():
        raise unusable(f"names the model {quoted(names[0])}, which is not a file inside that folder.")
    return replace(read_file((folder / str(name)).read_bytes()), columns=columns)


def _columns(signature: dict[str, Any]) -> dict[str, Kind]:
    """The kind of each column in a signature. One of tensors, or without names, tells nothing."""
    inputs = json.loads(signature.get("inputs") or "[]")
    if not all(isinstance(column.get("name"), str) and column["type"] != "tensor" for column in inputs):
        return {}
    textual = ("string", "binary", "datetime")
    return {column["name"]: "category" if column["type"] in textual else "number" for column in inputs}

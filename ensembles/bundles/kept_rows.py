"""Refuses a bundle without `data` if one of its models, or a file that travels with one, keeps real rows."""

import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from ensembles.builds.opened import Opened
from ensembles.builds.prebuilt import native_files
from ensembles.data.schema import Schema
from ensembles.engine.steps.neighbours import Neighbours
from ensembles.engine.steps.svm import KernelSvm
from ensembles.ensemble import Ensemble
from ensembles.errors import BuildError, quoted
from ensembles.members.containers import entries_of
from ensembles.members.formats import clear_file_cache, load_saved
from ensembles.members.introspection import parts
from ensembles.members.libraries.onnx import OnnxModel
from ensembles.members.member import Loading, Member
from ensembles.members.native import NativeMember
from ensembles.stored_parts import find_parts

# Where scikit-learn's models keep rows: neighbours, SVMs, Gaussian processes, kernel methods and Nystroem.
_ROW_ATTRIBUTES = {"_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_", "component_indices_"}
_ROW_OPERATORS = {"SVMClassifier", "SVMRegressor", "TopK", "CDist"}  # the same in an ONNX graph
_MLFLOW_ROWS = "input_example.json"


def refuse_kept_rows(ensemble: Ensemble, stored_parts: Iterable[Member | Opened], loading: Loading) -> None:
    """`loading` finds the native members' files, just as they would travel."""
    named = {f"member {quoted(name)}": m for name, m in zip(ensemble.names, ensemble.members, strict=True)}
    for part in stored_parts:  # It is stored even if the definition names another combiner.
        if isinstance(part, Opened) and isinstance(part.combines, Member):
            named["the meta-learner of `from`"] = part.combines
    keys = {member.key for member in named.values()}
    for model in ensemble.combiner.models:
        if model.key not in keys:
            named["the combiner's model"] = model
    try:
        found = [f"{name} ({member.type})" for name, member in named.items() if _keeps_rows(member, loading)]
    finally:
        clear_file_cache()
    if found:
        raise BuildError(
            f"A bundle without `data` must hold no real rows, and there are some in the model or the file of "
            f"{', '.join(found)}. Use another model there, save it without the rows, or keep `data` in the "
            "bundle.",
            code="real_rows",
        )


def _keeps_rows(member: Member, loading: Loading) -> bool:
    return any(True for _ in find_parts(member, (Neighbours, KernelSvm))) or any(
        _file_keeps_rows(file, native.schema, loading)
        for native in find_parts(member, NativeMember)
        for file in native_files(native)
    )


def _file_keeps_rows(file: str, schema: Schema, loading: Loading) -> bool:
    """The whole file is searched, since it also holds what never answers, such as a sampler."""
    if zipfile.is_zipfile(path := loading.path(file)):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith(_MLFLOW_ROWS) for name in archive.namelist()):
                return True
    saved = load_saved(file, loading).model
    beside = (entries_of(saved) or {}).values()
    if any(isinstance(entry, np.ndarray) and entry.shape[1:] == (len(schema),) for entry in beside):
        return True
    return any(_is_made_of_rows(part, schema) for part in parts(saved))


def _is_made_of_rows(part: Any, schema: Schema) -> bool:
    if hasattr(type(part), "columns") and hasattr(type(part), "shape"):  # a frame, or an Arrow table
        names = part.column_names if hasattr(type(part), "column_names") else part.columns
        return len(part) > 0 and {*schema.names} <= {*map(str, names)}
    if isinstance(part, OnnxModel):
        return bool(part.operators & _ROW_OPERATORS)
    return bool(getattr(part, "__dict__", {}).keys() & _ROW_ATTRIBUTES)

"""Which columns of its training frame a boosting library took for categories, and their training codes."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ensembles.data.schema import Kind
from ensembles.errors import quoted
from ensembles.members.formats.saved import unusable
from ensembles.members.introspection import library

Texts = Callable[[], dict[int, Any]]  # by position, the columns that hold text in `data`


def trained_categories(model: Any, texts: Texts) -> dict[int, list[Any]]:
    """By column, the categories in the order of their codes."""
    if library(model) == "lightgbm":
        return _lightgbm(model.booster_, texts)
    if library(model) == "xgboost" and "c" in ((booster := model.get_booster()).feature_types or ()):
        if not hasattr(booster, "get_categories"):  # before 3.1 only the codes are kept
            return {}
        kept = booster.get_categories(export_to_arrow=True)
        columns = [] if kept.empty() else kept.to_arrow()
        arrays = [(j, name, array) for j, (name, array) in enumerate(columns) if array is not None]
        whole = b"utf8_bytes" in booster.save_raw()  # since 3.5
        return {
            j: array.to_pylist() if whole else _xgboost(name, array, j, texts) for j, name, array in arrays
        }
    return {}


def _xgboost(name: str, array: Any, j: int, texts: Texts) -> list[Any]:
    """Some versions counted a name's characters and then kept that many bytes, which garbled all but ASCII.

    The model does not say whether its own did, so such names are taken from `data`.
    """
    if str(array.type) != "string" or (kept := array.buffers()[2].to_pybytes()).isascii():
        return list(array.to_pylist())
    lengths = np.diff(np.frombuffer(array.buffers()[1], np.int32)).tolist()
    seen = sorted(map(str, cells.dropna().unique())) if (cells := texts().get(j)) is not None else []
    measures = [len(text) for text in seen], [len(text.encode()) for text in seen]
    if lengths in measures and "".join(seen).encode().startswith(kept):
        return seen
    raise unusable(
        f"has categories beyond ASCII in {quoted(name)}, whose names XGBoost does not keep. "
        "Give the definition `data` that holds them all, or encode the column in a Pipeline.",
        "unknown_categories",
    )


def _lightgbm(booster: Any, texts: Texts) -> dict[int, list[Any]]:
    """LightGBM keeps a list for each `category` column, but not which columns those were."""
    lists = booster.pandas_categorical
    if not lists:
        return {}
    text = booster.model_to_string(num_iteration=1)
    declared = re.search(r"\[categorical_feature: ([\d,]*)\]", text)
    ranges = text.partition("\nfeature_infos=")[2].partition("\n")[0].split()
    known = {int(j) for j in declared[1].split(",") if j} if declared else set()
    known |= {j for j, span in enumerate(ranges) if span != "none" and not span.startswith("[")}
    # An ordered category is split as a number, and so shows only as a range of codes.
    spans = {f"[0:{len(categories) - 1}]" for categories in lists}
    coded = {j for j, span in enumerate(ranges) if span in spans}
    textual = set(texts())
    for columns in (known | textual, textual, known | coded):
        if len(columns) == len(lists):
            return dict(zip(sorted(columns), lists, strict=True))
    raise unusable(
        f"was trained on {len(lists)} `category` columns, and LightGBM did not record which they are. "
        "Give the definition `data`, or train it on unordered categories.",
        "unknown_columns",
    )


def catboost_kinds(model: Any) -> dict[int, Kind]:
    """CatBoost keeps hashes of its categories, so their names are not known."""
    kinds: dict[int, Kind] = dict.fromkeys(model.get_cat_feature_indices(), "category")
    return kinds | dict.fromkeys(model.get_text_feature_indices(), "text")

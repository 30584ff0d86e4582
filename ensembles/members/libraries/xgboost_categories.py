"""The names of the categories that an XGBoost model was trained on. Its trees hold only their codes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ensembles.errors import quoted
from ensembles.members.libraries.adapter import ModelColumns, types_key
from ensembles.members.messages import unusable
from ensembles.members.readings import Reading


def categories_of(
    booster: Any, trees: Callable[[], list[dict[str, Any]]], columns: ModelColumns
) -> dict[int, list[Any]]:
    """By column, the categories in their codes' order. A column that is left out takes the codes."""
    if kept := kept_names(booster):
        intact = keeps_utf8(booster)
        return {
            j: array.to_pylist() if intact else _recovered(name, array, j, columns)
            for j, (name, array) in enumerate(kept)
            if array is not None
        }
    if not booster.feature_names:  # it was trained on an array, which held the codes
        return {}
    least_counts = _least_counts(trees())
    found = {
        j: _unnamed(j, least_counts.get(j, 0), columns)
        for j, (kind, name) in enumerate(zip(booster.feature_types, columns.names, strict=False))
        if kind == "c" and name is not None
    }
    return {j: categories for j, categories in found.items() if categories}


def kept_names(booster: Any) -> list[tuple[str, Any]]:
    """Each column's name, with an Arrow array of its categories or None. XGBoost keeps them from 3.1 on."""
    kept = booster.get_categories(export_to_arrow=True) if hasattr(booster, "get_categories") else None
    return [] if kept is None or kept.empty() else list(kept.to_arrow())


def keeps_utf8(booster: Any) -> bool:
    """Whether it keeps names beyond ASCII, as XGBoost does from 3.5 on."""
    return b"utf8_bytes" in booster.save_raw()


def beyond_ascii(array: Any) -> bytes | None:
    """The bytes of an array of names, unless they are all ASCII."""
    kept: bytes = array.buffers()[2].to_pybytes() if str(array.type) == "string" else b""
    return None if kept.isascii() else kept


def _least_counts(trees: list[dict[str, Any]]) -> dict[int, int]:
    """For each column with a categorical split, how many categories it must have had."""
    counts: dict[int, int] = {}
    for tree in trees:
        sets = (tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes"))
        for node, start, size in zip(*sets, strict=True):
            j = tree["split_indices"][node]
            counts[j] = max(counts.get(j, 0), max(tree["categories"][start : start + size], default=0) + 1)
    return counts


def _unnamed(j: int, least_count: int, columns: ModelColumns) -> list[Any] | None:
    """The categories of a column whose names the file lacks, or None if callers send its codes."""
    name, declared, readings = str(columns.names[j]), columns.declared(j), columns.readings
    if declared == "number":
        return None
    if order := columns.declared_order(j):
        if len(order) < least_count:
            raise unusable(
                f"was trained on at least {least_count} categories of {quoted(name)}, and `types` lists "
                f"{len(order)}. List them all, in the order of the training column.",
                "bad_member_key",
            )
        return order
    cells = columns.cells(j)
    # pandas numbers the categories in sorted order, unless it is given another.
    seen = [] if cells is None else cells.astype("category").cat.categories.tolist()
    ways: list[Reading[list[Any] | None]] = []
    because = None
    if seen and len(seen) >= least_count:
        words = f"numbers the categories of {quoted(name)} as pandas does for the rows given"
        ways.append(Reading(seen, words, types_key([name], "category")))
        if declared:
            because = "`types` says so"
        # Parquet keeps the order and the unused levels only of categories that are text.
        elif cells.dtype.name == "category" and isinstance(seen[0], str):
            because = "the column has that dtype"
        elif not least_count or seen == list(range(len(seen))):
            because = "their order changes no answer" if not least_count else "they are their own codes"
    if not declared and all(not isinstance(value, str) and value >= 0 for value in seen):
        ways.append(Reading(None, f"takes the codes of {quoted(name)}", types_key([name], "int")))
    if because or (ways and readings.has_expect):
        return readings.choose(f"categories.{name}", ways, because)
    raise unusable(
        f"was trained on the `category` column {quoted(name)}, and its file has only the codes. If they "
        f"number the sorted values, give `data` that holds them all and add {types_key([name], 'category')}. "
        f"If they had another order, list them in it, as in {types_key([name], '[low, high]')}. "
        f"If callers send the codes, add {types_key([name], 'int')}. Or train it with XGBoost 3.1 or later.",
        "unknown_categories",
    )


def _recovered(name: str, array: Any, j: int, columns: ModelColumns) -> list[Any]:
    """The categories of one column, whose names may be garbled.

    Some versions count a name's characters and then keep that many bytes, which garbles any name beyond
    ASCII. A model does not say whether that happened to it, so such names are taken from `data`, provided
    that they fit the lengths and the bytes that were kept.
    """
    if (kept := beyond_ascii(array)) is None:
        return list(array.to_pylist())
    lengths = np.diff(np.frombuffer(array.buffers()[1], np.int32)).tolist()
    cells = columns.cells(j)
    seen = [] if cells is None else list(map(str, cells.astype("category").cat.categories))
    in_characters, in_bytes = [len(text) for text in seen], [len(text.encode()) for text in seen]
    if lengths in (in_characters, in_bytes) and "".join(seen).encode().startswith(kept):
        return seen
    raise unusable(
        f"has categories beyond ASCII in {quoted(name)}, whose names XGBoost does not keep. "
        "Give the definition `data` that holds them all, or encode the column in a Pipeline.",
        "unknown_categories",
    )

"""Checks that the stored arrays of a `Trees` step form trees, for its audit and before they are laid out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.errors import BuildError
from ensembles.flaws import require


def damaged(rule: str) -> BuildError:
    return BuildError(f"The stored trees are damaged: {rule}. Build the version again.", code="damaged_file")


def _within(indices: NDArray[Any], low: int, high: int) -> bool:
    is_list = indices.dtype.kind == "i" and indices.ndim == 1
    return is_list and (not len(indices) or (low <= int(indices.min()) and int(indices.max()) < high))


def validate(
    width: int,
    columns: NDArray[Any],
    codes: NDArray[Any],
    features: NDArray[Any],
    missing_right: NDArray[Any],
    cut_counts: NDArray[Any],
    cuts: NDArray[Any],
    leaves: NDArray[Any],
    values: NDArray[Any],
    outputs: NDArray[Any],
    base: NDArray[Any],
) -> None:
    """Raise `Flaw` unless these fields of `Trees` form trees. A child follows its parent, so none loops."""
    require(_within(columns, 0, width), "a feature has no column")
    require(codes.shape == columns.shape and _within(codes, -1, 2**24), "a feature has no code")
    require(_within(features, -1, len(columns)), "a split has no feature")
    node, count = np.flatnonzero(features >= 0), outputs.size
    require(
        count > 0
        and len(features) == count + 2 * len(node)
        and (np.arange(count, len(features), 2) > node).all(),
        "the nodes form no trees",
    )
    require(missing_right.shape == cut_counts.shape == node.shape, "a split is incomplete")
    require(
        _within(cut_counts, 1, cuts.size + 1) and cuts.shape == (cut_counts.sum(),), "a split has no cuts"
    )
    require(not np.isnan(cuts).any(), "a cut is NaN")
    require(values.dtype in (np.float32, np.float64) and values.ndim == 2, "the values are not a matrix")
    require(leaves.size == count + len(node) and _within(leaves, 0, len(values)), "a leaf has no values")
    leaf_width = values.shape[1]
    require(base.ndim == 1 and leaf_width in (1, len(base)) and len(base), "the outputs differ in number")
    require(_within(outputs, 0, len(base) // leaf_width), "a tree has no output")

"""Follows rows to their leaves in the stored arrays of `Trees`. The walk and the sweep report only sums."""

from typing import Any

import numpy as np

from ensembles.engine.kernels.jit import In1, Out2, inner, kernel


@inner
def _first_not_below(ascending: Any, low: int, high: int, value: Any) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < value else (low, middle)
    return low


@kernel
def find_leaves(
    rows: In1[np.int64],
    out: Out2[np.int64],
    values: In1[np.float64],
    value_columns: In1[np.int32],
    row_starts: In1[np.int64],
    columns: In1[np.int32],
    codes: In1[np.int32],
    features: In1[np.int32],
    missing_right: In1[np.bool_],
    cuts: In1[np.float64],
    cut_starts: In1[np.int64],
    splits_before: In1[np.int64],
) -> None:
    """Set `out[i, t]` to the index of the leaf that row `rows[i]` reaches in tree `t`.

    Row r is `values[row_starts[r] : row_starts[r + 1]]`, in `value_columns` if it is sparse. Split k has the
    cuts from `cut_starts[k]` to `cut_starts[k + 1]`, and `splits_before` counts the splits before each node.
    """
    trees = len(features) - 2 * len(missing_right)
    for tree in range(out.shape[1]):  # A tree at a time, so that its nodes stay in the cache.
        for i in range(len(rows)):
            first, stop, node = row_starts[rows[i]], row_starts[rows[i] + 1], tree
            while features[node] >= 0:
                column, code, split = columns[features[node]], codes[features[node]], splits_before[node]
                if len(value_columns) or first == stop:
                    at = _first_not_below(value_columns, first, stop, column)
                    value = values[at] if at < stop and value_columns[at] == column else 0.0
                else:
                    value = values[first + column]
                if code >= 0:
                    value = 1.0 if value == code else 0.0
                start = cut_starts[split]
                below = _first_not_below(cuts, start, cut_starts[split + 1], value) - start
                node = trees + 2 * split + (int(missing_right[split]) if np.isnan(value) else below % 2)
            out[i, tree] = node - splits_before[node]

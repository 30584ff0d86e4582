"""The trees' view of a row: each value replaced by its rank, the number of its feature's cuts below it.

A row becomes entries of (feature, rank), with rank -1 for a missing value. A feature that has no entry is 0,
so a code gives one entry for all its one-hot columns. What no tree reads goes to a spare, last feature.
Feature f has the ascending `cuts[edges[f]:edges[f + 1]]`.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels.bits import pick, pointer
from ensembles.engine.kernels.jit import In1, In2, Out2, helper, kernel


@helper
def _rank(cuts: Any, start: int, count: int, value: float) -> int:
    """A binary search without a branch on the data, so that the processor overlaps those of several rows."""
    low = start
    while count > 1:
        half = count >> 1
        low = pick(cuts[low + half] < value, low + half, low)
        count -= half
    rank: int = low - start + (cuts[low] < value)
    return rank if value == value else -1


@kernel
def rank_matrix(
    x: In2[np.float64],
    reads: In2[np.int32],
    hot: In1[np.int32],
    edges: In1[np.int32],
    cuts: In1[np.float64],
    entries: Out2[np.int32],
) -> None:
    """Each of `reads` gives every row one entry. It is (column, feature, 0) for a number. For a code it is
    (column, start, n): `hot` has from `start` the entries for the codes -1 to n - 1."""
    rows, width = x.shape
    values, read, hots, edge, out = pointer(x), pointer(reads), pointer(hot), pointer(edges), pointer(entries)
    stride = 2 * len(reads)
    for j in range(len(reads)):
        column, feature, codes = read[3 * j], read[3 * j + 1], read[3 * j + 2]
        for r in range(rows):
            value, at = values[r * width + column], r * stride + 2 * j
            if codes:
                found = feature + 2 * pick(0 <= value < codes, int(value) + 1, 0)
                out[at], out[at + 1] = hots[found], hots[found + 1]
            else:
                out[at] = feature
                out[at + 1] = _rank(pointer(cuts), edge[feature], edge[feature + 1] - edge[feature], value)


@kernel
def rank_sparse(
    columns: In1[np.int32],
    values: In1[np.float64],
    features: In1[np.int32],
    edges: In1[np.int32],
    cuts: In1[np.float64],
    entries: Out2[np.int32],
) -> None:
    """One entry for each stored value. `features` has the feature of each column."""
    edge, out, spare = pointer(edges), pointer(entries), len(edges) - 2
    for i in range(len(columns)):
        feature = features[columns[i]] if 0 <= columns[i] < len(features) else spare
        count = edge[feature + 1] - edge[feature]
        out[2 * i] = feature
        out[2 * i + 1] = _rank(pointer(cuts), edge[feature], count, values[i]) if count else 0

"""Quantises rows for the trees: each value becomes its rank, the number of its feature's cuts below it.

Comparing ranks gives the same branches as comparing values. A row becomes a list of *entries* (feature,
rank), with rank -1 for a missing value. A feature without an entry has the value 0, so sparse rows stay
sparse, and a code needs one entry for all of its one-hot columns.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import In1, In2, Out1, inner, kernel
from ensembles.engine.kernels.tree_plan import FAN, TreePlan, no_unrolling, pointer, unpack

_BYTES = 8 * FAN
_ROWS = 64  # rows that are ranked together, column by column, while they stay in the cache


@inner
def _rank(plan: TreePlan, first: int, last: int, values: Any, at: int) -> int:
    """Search a feature's B+ tree, whose levels are `first` to `last`, with one SIMD comparison for each.

    No branch depends on the value, so the processor overlaps the searches for several values.
    """
    no_unrolling()
    rank, value = 0, simd.splat(values, at, _BYTES)
    for level in range(first, last):
        block = simd.load(plan.cuts, plan.levels[level] + FAN * rank, _BYTES)
        rank = FAN * rank + simd.lowest_bit(simd.not_above(value, block))
    return rank - int(values[at] != values[at])


@inner
def rank_rows(plan: TreePlan, x: Any, out: Any) -> None:
    """Write `read_count` entries for each row of `x` to `out`."""
    values = pointer(x)
    no_unrolling()
    for tile in range((len(x) + _ROWS - 1) // _ROWS):
        rows, stride = range(tile * _ROWS, min((tile + 1) * _ROWS, len(x))), 2 * plan.read_count
        for j in range(plan.read_count):
            column, feature, codes = plan.reads[3 * j], plan.reads[3 * j + 1], plan.reads[3 * j + 2]
            if codes:
                for r in rows:
                    code, at = values[r * plan.width + column], r * stride + 2 * j
                    found = feature + 2 * (int(code) + 1) * ((code >= 0) & (code < codes))
                    out[at], out[at + 1] = plan.hot[found], plan.hot[found + 1]
            else:
                first, last = plan.first_levels[feature], plan.first_levels[feature + 1]
                for r in rows:
                    at = r * stride + 2 * j
                    out[at], out[at + 1] = feature, _rank(plan, first, last, values, r * plan.width + column)


@kernel
def rank_matrix(x: In2[np.float64], packed: In1[np.uint8], entries: Out1[np.int32]) -> None:
    rank_rows(unpack(packed), x, pointer(entries))


@kernel
def rank_sparse(
    columns: In1[np.int32], values: In1[np.float64], packed: In1[np.uint8], entries: Out1[np.int32]
) -> None:
    """Write one entry for each stored value of a CSR matrix."""
    plan, out = unpack(packed), pointer(entries)
    for i in range(len(columns)):
        feature = plan.column_features[columns[i]]
        out[2 * i] = feature
        out[2 * i + 1] = _rank(plan, plan.first_levels[feature], plan.first_levels[feature + 1], values, i)


@inner
def entries_before(plan: TreePlan, starts: Any, row: int) -> int:
    """The index of a row's first entry. Sparse rows have `starts`, and dense rows are all equally long."""
    return pointer(starts)[row] if len(starts) else row * plan.read_count

"""Adding up leaves, always tree by tree in the original's order, so that every kernel agrees to the last bit.

Sums are held by output, then row, then lane. `lanes` is 1, or fills 16 bytes, or whole cache lines.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import helper
from ensembles.engine.kernels.tree_plan import Plan, after, as_written


@helper
def begin(plan: Plan, sums: Any, rows: int, stride: int) -> None:
    """`stride` is the number of rows that there is room for. Up to a cache line more is written."""
    as_written()
    size, octets, output = max(plan.lanes * plan.item_size, 64), after(sums, 0, np.uint8), 0
    while output * plan.lanes < plan.sums:
        at = output * stride * plan.lanes * plan.item_size
        stop = at + rows * plan.lanes * plan.item_size
        while at < stop:
            for part in range(size >> 6):
                simd.store(octets, at + 64 * part, simd.load(plan.base, output * size + 64 * part, 64))
            at += size
        output += 1


@helper
def add(plan: Plan, sums: Any, rows: int, leaves: Any, trees: int, values: Any) -> None:
    """`leaves` has, by tree and then row, the row of `values` to add."""
    as_written()
    lanes = plan.lanes
    if lanes == 1:
        for r in range(rows):
            total = sums[r]
            for t in range(trees):
                total += values[leaves[t * rows + r]]
            sums[r] = total
    elif lanes * plan.item_size == 16:
        for r in range(rows):
            pair = simd.load(sums, r * lanes, 16)
            for t in range(trees):
                pair = simd.add(pair, simd.load(values, leaves[t * rows + r] * lanes, 16))
            simd.store(sums, r * lanes, pair)
    else:
        step = 8 if plan.item_size == 8 else 16
        for part in range(lanes // step):
            for r in range(rows):
                some = simd.load(sums, r * lanes + part * step, 64)
                for t in range(trees):
                    some = simd.add(some, simd.load(values, leaves[t * rows + r] * lanes + part * step, 64))
                simd.store(sums, r * lanes + part * step, some)


@helper
def finish(plan: Plan, sums: Any, rows: int, stride: int, out: Any, width: int) -> None:
    divisor, lanes = plan.divisor[0], plan.lanes
    outer, inner, gaps = (width, rows, (stride, 1, width)) if lanes == 1 else (rows, width, (lanes, width, 1))
    for i in range(outer):
        for j in range(inner):
            total = np.float64(sums[i * gaps[0] + j])
            out[i * gaps[1] + j * gaps[2]] = total if divisor == 1 else total / divisor

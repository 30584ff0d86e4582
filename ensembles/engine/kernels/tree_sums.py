"""Adding up leaves, always tree by tree in the original's order, so that every kernel agrees to the last bit.

Sums are held by output, then row, then lane. `lanes` is 1, or fills 16 bytes, or whole cache lines.
"""

from typing import Any

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import helper
from ensembles.engine.kernels.tree_plan import Plan, as_written


@helper
def begin(plan: Plan, sums: Any, rows: int, stride: int) -> None:
    """`stride` is the number of rows that there is room for."""
    as_written()
    for k in range(0, plan.sums, plan.lanes):
        for r in range(rows):
            for lane in range(plan.lanes):
                sums[k * stride + r * plan.lanes + lane] = plan.base[k + lane]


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
    as_written()
    divisor, used = plan.divisor[0], min(plan.lanes, width)
    for k in range(0, plan.sums, plan.lanes):
        for r in range(rows):
            for lane in range(used):
                out[r * width + k + lane] = sums[k * stride + r * plan.lanes + lane] / divisor

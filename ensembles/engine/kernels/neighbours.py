"""Exact k-nearest-neighbour search by filter and refine: filter in float32, then measure in float64.

The filter skips only points that are certainly too far, with a margin for its own rounding. The others are
measured exactly and inserted into the row's sorted `distances` and `found`, where the earlier of two equally
distant points wins. So all three searches find the same points, in whatever order they meet them. Euclidean
distances stay squared.

A row may have more than k places. The dense searches leave in those the points that tie with the k-th, as
many as fit, followed by any others that they happened to measure.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import In1, In2, Out2, inner, kernel
from ensembles.engine.kernels.simd import REGISTER, ROWS, WIDE
from ensembles.engine.kernels.tiles import (
    LANES,
    aligned_zeros,
    sparse_products,
    sum_abs_differences,
    sum_products,
)

LEAF, GROUP = 64, 16  # points in a leaf, leaves in a group
LEAF_BYTES, GROUP_BYTES, PANEL_POINTS = 4 * LEAF, 4 * GROUP, WIDE // 4
ROUNDING = 2.0**-23
NO_POINT = 2**62


@inner
def _insert(distances: Any, found: Any, i: int, distance: float, point: int) -> None:
    """Insertion sort: add a point to row i's neighbours and drop the farthest, a register at a time."""
    k = found.shape[1]
    at = k - 1
    while at >= LANES and distances[i, np.uint64(at - LANES)] > distance:
        at -= LANES
        simd.store(distances, i * k + at + 1, simd.load(distances, i * k + at, REGISTER))
        simd.store(found, i * k + at + 1, simd.load(found, i * k + at, REGISTER))
    while at and _before(distance, point, distances, found, i, at - 1):
        here, left = np.uint64(at), np.uint64(at - 1)
        distances[i, here], found[i, here] = distances[i, left], found[i, left]
        at -= 1
    distances[i, at], found[i, at] = distance, point


@inner
def _before(distance: float, point: int, distances: Any, found: Any, i: int, at: int) -> Any:
    """Whether a point comes before row i's neighbour `at`: by distance, and then by training order."""
    other = distances[i, np.uint64(at)]
    return (distance < other) | ((distance == other) & (point < found[i, np.uint64(at)]))


@inner
def _measure_and_insert(
    x: Any, i: int, points: Any, at: int, order: Any, manhattan: bool, distances: Any, found: Any
) -> None:
    """Measure `points[at]` against row i in float64, and keep it if it is among the k nearest so far."""
    depth = x.shape[1]
    whole = depth - depth % LANES
    sums = simd.zeros(x, REGISTER)
    for j in range(0, whole, LANES):
        a, b = simd.load(x, i * depth + j, REGISTER), simd.load(points, at * depth + j, REGISTER)
        sums = simd.add_abs_difference(a, b, sums) if manhattan else simd.add_squared_difference(a, b, sums)
    distance = simd.total(sums)
    for j in range(whole, depth):
        gap = abs(x[i, j] - points[at, j])
        distance += gap if manhattan else gap * gap
    if _before(distance, order[at], distances, found, i, found.shape[1] - 1):
        _insert(distances, found, i, distance, order[at])


@inner
def _clear(distances: Any, found: Any, i: int) -> None:
    for j in range(found.shape[1]):
        distances[i, j], found[i, j] = np.inf, NO_POINT


@inner
def _box_distances(query: Any, boxes: Any, block: int, manhattan: bool) -> Any:
    """The distances to a block of `GROUP` boxes, which holds their lows and then highs for each column."""
    sums = simd.zeros(boxes, GROUP_BYTES)
    for j in range(len(query)):
        value, at = simd.splat(query, j, GROUP_BYTES), (block * len(query) + j) * 2 * GROUP
        low, high = simd.load(boxes, at, GROUP_BYTES), simd.load(boxes, at + GROUP, GROUP_BYTES)
        nearest = simd.minimum(simd.maximum(value, low), high)
        sums = (
            simd.add_abs_difference(value, nearest, sums)
            if manhattan
            else simd.add_squared_difference(value, nearest, sums)
        )
    return sums


@inner
def _take_least(values: Any, start: int, stop: int, limit: float) -> int:
    """The index of the smallest value that is at most `limit`, or -1. That value is replaced by NaN."""
    least = simd.full_like(simd.load(values, start, GROUP_BYTES), limit)
    for at in range(start, stop, GROUP):
        least = simd.minimum(least, simd.load(values, at, GROUP_BYTES))
    least = simd.full_like(least, simd.least(least))
    for at in range(start, stop, GROUP):
        bits = simd.equal(simd.load(values, at, GROUP_BYTES), least)
        if bits:
            place: int = at + simd.lowest_bit(bits)
            values[place] = np.nan
            return place
    return -1


@kernel
def search_boxes(
    x: In2[np.float64],
    points: In2[np.float64],
    order: In1[np.int64],
    centre: In1[np.float64],
    scale: float,
    manhattan: bool,
    leaves: In1[np.float32],
    boxes: In1[np.float32],
    k: int,
    distances: Out2[np.float64],
    found: Out2[np.int64],
) -> None:
    """Branch and bound over a two-level tree of bounding boxes, for points of low intrinsic dimension.

    It visits the groups, and the leaves of each, nearest box first, and stops at the first box beyond the
    k-th neighbour. `points` are in leaf order, and `order` has their training rows. `leaves` has one panel of
    `(points - centre) * scale` for each leaf. `boxes` has one block for each group's leaves, followed by the
    blocks for the groups themselves.
    """
    depth, count = x.shape[1], -(-len(points) // LEAF)
    groups = -(-count // GROUP)
    padded = groups + -groups % GROUP
    query, gaps = np.empty(depth, np.float32), np.empty(padded + GROUP, np.float32)
    near = np.empty(LEAF, np.float32)
    factor = (1.001 + (depth + 8) * ROUNDING) * (scale if manhattan else scale * scale)
    for i in range(len(x)):
        _clear(distances, found, i)
        size = 0.0
        for j in range(depth):
            query[j] = value = (x[i, j] - centre[j]) * scale
            size += abs(value)
        # Rounding moves the query and a point near it by at most this much. (r + e)² <= 1.001 r² + 1001 e².
        moved = 2 * ROUNDING * size
        margin, limit = (moved if manhattan else 1002 * moved * moved) + 1e-30, np.inf
        for at in range(0, padded, GROUP):
            simd.store(gaps, at, _box_distances(query, boxes, groups + at // GROUP, manhattan))
        for at in range(groups, padded):
            gaps[at] = np.nan
        for _ in range(groups):
            group = _take_least(gaps, 0, padded, limit)
            if group < 0:
                break
            simd.store(gaps, padded, _box_distances(query, boxes, group, manhattan))
            for at in range(count - group * GROUP, GROUP):
                gaps[padded + at] = np.nan
            for _ in range(GROUP):
                place = _take_least(gaps, padded, padded + GROUP, limit)
                if place < 0:
                    break
                first = (group * GROUP + place - padded) * LEAF
                sums = simd.zeros(leaves, LEAF_BYTES)
                for j in range(depth):
                    a, b = (
                        simd.splat(query, j, LEAF_BYTES),
                        simd.load(leaves, first * depth + j * LEAF, LEAF_BYTES),
                    )
                    sums = (
                        simd.add_abs_difference(a, b, sums)
                        if manhattan
                        else simd.add_squared_difference(a, b, sums)
                    )
                if not simd.not_above(sums, simd.full_like(sums, limit)):
                    continue
                simd.store(near, 0, sums)
                for at in range(len(points) - first, LEAF):
                    near[at] = np.nan
                # Taking the nearest first tightens the limit, so most of the others are never measured.
                for _ in range(LEAF):
                    point = _take_least(near, 0, LEAF, limit)
                    if point < 0:
                        break
                    _measure_and_insert(x, i, points, first + point, order, manhattan, distances, found)
                    limit = distances[i, k - 1] * factor + margin


@kernel
def search_all(
    x: In2[np.float64],
    points: In2[np.float64],
    order: In1[np.int64],
    centre: In1[np.float64],
    scale: float,
    manhattan: bool,
    panels: In1[np.float32],
    k: int,
    distances: Out2[np.float64],
    found: Out2[np.int64],
) -> None:
    """Brute force: filter every point with a matrix product, for a block of rows at a time.

    `panels` holds y = `(points - centre) * scale` with |y|² as a last coordinate, so that its product with
    (-2x, 1) is the squared distance minus |x|².
    """
    depth, block = x.shape[1], min(len(x), 24 * ROWS)
    queries, sums = np.empty((block, depth + 1), np.float32), aligned_zeros(block, PANEL_POINTS, np.float32)
    margins, limits = np.empty(block), np.empty(block, np.float32)
    error = (depth + 8) * ROUNDING
    factor = (1 + 4 * error) * (scale if manhattan else scale * scale)
    for start in range(0, len(x), max(block, 1)):
        count = min(block, len(x) - start)
        for i in range(count):
            _clear(distances, found, start + i)
            size = 0.0
            for j in range(depth):
                value = (x[start + i, j] - centre[j]) * scale
                queries[i, j] = value if manhattan else -2 * value
                size += abs(value) if manhattan else value * value
            queries[i, depth], limits[i] = 1.0, np.inf
            # A point at distance r has |y| <= |x| + r, so its sum is off by at most error * (2|x| + r)².
            margins[i] = (2 * ROUNDING * size if manhattan else (8 * error - 1) * size) + 1e-30
            if size > 1e30:
                margins[i] = np.inf
        for first in range(0, len(points), PANEL_POINTS):
            # A bit mask of the real points, since the last panel is padded.
            real = -1 if len(points) - first >= PANEL_POINTS else (1 << len(points) - first) - 1
            if manhattan:
                sum_abs_differences(queries, 0, count, depth, panels, first * (depth + 1), sums, 0)
            else:
                sum_products(queries, 0, count, depth + 1, panels, first * (depth + 1), sums, 0)
            for i in range(count):
                row = simd.load(sums, i * PANEL_POINTS, WIDE)
                bits = simd.not_above(row, simd.splat(limits, i, WIDE)) & real
                while bits:
                    at = first + simd.lowest_bit(bits)
                    _measure_and_insert(x, start + i, points, at, order, manhattan, distances, found)
                    limits[i] = distances[start + i, k - 1] * factor + margins[i]
                    bits &= (bits - 1) & simd.not_above(row, simd.splat(limits, i, WIDE))


@kernel
def search_sparse(
    starts: In1[np.int64],
    columns: In1[np.int32],
    values: In1[np.float64],
    index_starts: In1[np.int64],
    index_points: In1[np.int32],
    index_values: In1[np.float64],
    norms: In1[np.float64],
    k: int,
    distances: Out2[np.float64],
    found: Out2[np.int64],
) -> None:
    """Brute force for CSR rows, through an inverted index. `norms` are the points' squared lengths."""
    products = np.empty((1, len(norms)))
    for i in range(len(found)):
        _clear(distances, found, i)
        size = sparse_products(
            starts, columns, values, i, index_starts, index_points, index_values, products, 0
        )
        limit = np.inf
        for point in range(len(norms)):
            distance = max(size + norms[point] - 2 * products[0, point], 0.0)
            if distance < limit or point < k:
                _insert(distances, found, i, distance if distance < np.inf else np.inf, point)
                limit = distances[i, k - 1]


@kernel
def tally(
    distances: In2[np.float64],
    found: In2[np.int64],
    targets: In1[np.float64],
    k: int,
    classify: bool,
    power: float,
    out: Out2[np.float64],
) -> None:
    """Average the first k points' targets, or count their classes, with the weights 1 / distance ** power.

    `power` is 0, 0.5 or 1. With weights, any points at distance 0 share the whole weight, as in scikit-learn.
    """
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
        total, nearest = 0.0, distances[i, 0]
        for j in range(1, k):
            nearest = min(nearest, distances[i, j])
        for j in range(k):
            distance, weight = distances[i, j], 1.0
            if power and nearest == 0:
                weight = 1.0 if distance == 0 else 0.0
            elif power and nearest < np.inf:
                weight = 1.0 / (distance if power == 1 else np.sqrt(distance))
            # A row with NaN has no neighbours. It is refused earlier, but must never read out of bounds.
            target = targets[min(found[i, j], len(targets) - 1)]
            out[i, int(target) if classify else 0] += weight if classify else weight * target
            total += weight
        for j in range(out.shape[1]):
            out[i, j] /= total

"""Takes the neighbours that scikit-learn takes, for the rows where equally distant points leave a choice.

Its choice follows from the order in which it meets the points, and from the shape of its heap. So `replay`
repeats both. Where it has no heap it partitions a row's distances to all points, which `measure_all` gives.
Either is slow, and is done only for the rows that `undecided` finds. Euclidean distances stay squared.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels.jit import In1, In2, In3, Out1, Out2, inner, kernel

CLOSE = 1e-12  # Distances that differ by this share may be in another order when summed in another order.
BLOCK = 256  # points that are measured together, so that their sums stay in the first-level cache


@kernel
def undecided(
    distances: In2[np.float64], found: In2[np.int64], targets: In1[np.float64], k: int, rows: Out1[np.int64]
) -> int:
    """Count and list the rows whose answer may depend on a tie, from what a search left in over k places."""
    count, width = 0, found.shape[1]
    for i in range(len(found)):
        low, high = distances[i, k - 1] * (1 - CLOSE), distances[i, k - 1] * (1 + CLOSE)
        if not distances[i, k] <= high < np.inf:
            continue
        # Points with equal targets can stand for each other, but the tie may go on past those found.
        is_open = width < len(targets) and distances[i, width - 1] <= high
        for j in range(width):
            if low <= distances[i, j] <= high and targets[found[i, j]] != targets[found[i, k]]:
                is_open = True
        if is_open:
            rows[count] = i
            count += 1
    return count


@inner
def _replace_farthest(distances: Any, found: Any, i: int, k: int, distance: float, point: int) -> None:
    """Sift a point down from the top of row i's max-heap. Of two equal children, the left one rises."""
    at = 0
    while 2 * at + 1 < k:
        child = 2 * at + 1
        if child + 1 < k and distances[i, child + 1] > distances[i, child]:
            child += 1
        if distances[i, child] <= distance:
            break
        distances[i, at], found[i, at] = distances[i, child], found[i, child]
        at = child
    distances[i, at], found[i, at] = distance, point


@inner
def _to_box(x: Any, i: int, corners: Any, node: int, manhattan: bool) -> float:
    total = 0.0
    for j in range(x.shape[1]):
        gap = max(corners[0, node, j] - x[i, j], x[i, j] - corners[1, node, j], 0.0)
        total += gap if manhattan else gap * gap
    return total


@inner
def _to_points(x: Any, i: int, columns: Any, start: int, stop: int, manhattan: bool, out: Any) -> None:
    """Fill `out[start:stop]`. Each sum runs column by column, as scikit-learn's k-d tree sums."""
    # Unsigned indices need no test for a negative one, so these loops vectorise.
    places = range(np.uint64(start), np.uint64(stop))
    for at in places:
        out[at] = 0.0
    for j in range(x.shape[1]):
        value = x[i, j]
        for at in places:
            gap = abs(value - columns[j, at])
            out[at] += gap if manhattan else gap * gap


@kernel
def measure_all(x: In2[np.float64], columns: In2[np.float64], manhattan: bool, out: Out2[np.float64]) -> None:
    """The distance from each row to each point. `columns` has the points side by side."""
    count = columns.shape[1]
    for start in range(0, count, BLOCK):
        for i in range(len(x)):
            _to_points(x, i, columns, start, min(start + BLOCK, count), manhattan, out[i])


@kernel
def replay(
    x: In2[np.float64],
    rows: In1[np.int64],
    columns: In2[np.float64],
    order: In1[np.int64],
    spans: In2[np.int64],
    corners: In3[np.float64],
    manhattan: bool,
    k: int,
    distances: Out2[np.float64],
    found: Out2[np.int64],
) -> None:
    """Search a `SearchOrder` depth first, nearer child first. Leaves each row's first k places unsorted.

    `columns` has the points side by side, in `order`.
    """
    # At most one node waits for each level of the tree, and no array has enough nodes for 64 levels.
    waiting, measured = np.empty(64, np.int64), np.empty(len(order))
    for i in rows:
        for j in range(k):
            distances[i, j] = np.inf
        waiting[0], depth = 0, 1
        while depth:
            depth -= 1
            node = waiting[depth]
            if _to_box(x, i, corners, node, manhattan) > distances[i, 0]:
                continue
            left = 2 * node + 1
            if left + 1 < len(spans):
                to_left = _to_box(x, i, corners, left, manhattan)
                is_nearer = to_left <= _to_box(x, i, corners, left + 1, manhattan)
                waiting[depth], waiting[depth + 1] = (left + 1, left) if is_nearer else (left, left + 1)
                depth += 2
                continue
            for start in range(spans[node, 0], spans[node, 1], BLOCK):
                stop = min(start + BLOCK, spans[node, 1])
                _to_points(x, i, columns, start, stop, manhattan, measured)
                for at in range(start, stop):
                    if measured[at] < distances[i, 0]:
                        _replace_farthest(distances, found, i, k, measured[at], order[at])

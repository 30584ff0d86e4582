"""Takes the neighbours that scikit-learn takes, for the rows where equally distant points leave a choice.

Its choice follows from the order in which it meets the points, and from the shape of its heap. So `replay`
repeats both, which is slow, and only for the rows that `undecided` finds.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels.jit import In1, In2, In3, Out1, Out2, inner, kernel

CLOSE = 1e-12  # Distances that differ by this share may be in another order when summed in another order.


@kernel
def undecided(
    distances: In2[np.float64], found: In2[np.int64], targets: In1[np.float64], k: int, rows: Out1[np.int64]
) -> int:
    """Count and list the rows whose answer may depend on a tie, from their more than k nearest points."""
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
def _distance(x: Any, i: int, low: Any, high: Any, at: int, manhattan: bool) -> float:
    """From row i to a box, summed column by column. A point is a box whose corners are the same."""
    total = 0.0
    for j in range(x.shape[1]):
        gap = max(low[at, j] - x[i, j], x[i, j] - high[at, j], 0.0)
        total += gap if manhattan else gap * gap
    return total


@kernel
def replay(
    x: In2[np.float64],
    rows: In1[np.int64],
    points: In2[np.float64],
    order: In1[np.int64],
    spans: In2[np.int64],
    corners: In3[np.float64],
    manhattan: bool,
    k: int,
    distances: Out2[np.float64],
    found: Out2[np.int64],
) -> None:
    """Search a `SearchOrder` depth first, nearer child first. Leaves each row's first k places unsorted."""
    low, high, waiting = corners[0], corners[1], np.empty(66, np.int64)
    for i in rows:
        for j in range(k):
            distances[i, j] = np.inf
        waiting[0], depth = 0, 1
        while depth:
            depth -= 1
            node = waiting[depth]
            if _distance(x, i, low, high, node, manhattan) > distances[i, 0]:
                continue
            left = 2 * node + 1
            if left + 1 < len(spans):
                to_left = _distance(x, i, low, high, left, manhattan)
                is_nearer = to_left <= _distance(x, i, low, high, left + 1, manhattan)
                waiting[depth], waiting[depth + 1] = (left + 1, left) if is_nearer else (left, left + 1)
                depth += 2
                continue
            for at in range(spans[node, 0], spans[node, 1]):
                distance = _distance(x, i, points, points, order[at], manhattan)
                if distance < distances[i, 0]:
                    _replace_farthest(distances, found, i, k, distance, order[at])

"""`SearchOrder`: how scikit-learn searches for neighbours, which decides among equally distant ones."""

from dataclasses import dataclass

import numpy as np

from ensembles.engine.flow import Matrix
from ensembles.engine.kernels.ties import measure_all, replay
from ensembles.engine.steps.points import Int64s
from ensembles.flaws import require, require_shape, require_within
from ensembles.stored import stored

MAX_DISTANCES = 1 << 16  # that are partitioned at a time, unless one row has more


@stored("engine.search_order")
@dataclass(frozen=True, eq=False)
class SearchOrder:
    """scikit-learn's k-d tree, whose node n has the children 2n + 1 and 2n + 2. Brute force is one leaf."""

    order: Int64s  # of the points
    spans: Int64s  # for each node, where its points start and stop in `order`
    corners: Matrix  # the nodes' low corners, and their high ones
    partitions: bool = False  # whether it calls `argpartition` on all the distances, in place of using a heap

    def repeat(
        self,
        x: Matrix,
        rows: Int64s,
        columns: Matrix,
        manhattan: bool,
        k: int,
        nearest: tuple[Matrix, Int64s],
    ) -> None:
        """For these rows, overwrite the first k of the `nearest` distances and points with this search's.

        `columns` has the points side by side, in `order`.
        """
        distances, found = nearest
        if not self.partitions:
            replay(x, rows, columns, self.order, self.spans, self.corners, manhattan, k, distances, found)
            return
        step = 1 + MAX_DISTANCES // len(self.order)
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            measured = np.empty((len(some), len(self.order)))
            measure_all(x[some], columns, manhattan, measured)
            # NumPy's choice depends on the processor, so only its own call repeats it.
            for row, each in zip(some, measured, strict=True):
                taken = each.argpartition(k - 1)[:k]
                distances[row, :k], found[row, :k] = each[taken], self.order[taken]

    def audit(self, count: int, width: int) -> None:
        require_shape(self.order, (count,), "the places of k-NN's points")
        require_within(self.order, 0, count, "the places of k-NN's points")
        require_shape(self.spans, (None, 2), "the nodes of k-NN")
        require_within(self.spans, 0, count + 1, "the nodes of k-NN")
        require_shape(self.corners, (2, len(self.spans), width), "the boxes of k-NN")
        leaves = self.spans[len(self.spans) // 2 :]
        covered = len(self.spans) % 2 and np.abs(np.diff(leaves)).sum() == count
        require(covered, "the leaves of k-NN do not hold its points")

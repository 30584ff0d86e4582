"""`Trees`: the one step for every family of trees. It gives `(base + the leaves that a row reaches) / divisor`.

Nodes are stored level by level across all trees: the roots come first, and split k has the children
`trees + 2k` and the next. A split has ascending cuts, and sends a value right if an odd number of them lie
below it. One cut is a threshold; several make a set of categories. Importers fold their library's casts and
comparisons into the cuts, so this is the only rule.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ensembles.engine import cache
from ensembles.engine.flow import Csr, Matrix
from ensembles.engine.kernels.bits import BLOCK, WORDS
from ensembles.engine.kernels.ranks import rank_matrix, rank_sparse
from ensembles.engine.kernels.trees import GROUP, PATHS, sort_rows, sweep, walk
from ensembles.engine.step import Step
from ensembles.engine.tree_layout import Array, Layout, Sweep, lay_out, require, starts_of, within
from ensembles.stored import stored

_EQUAL_SHARES = np.empty(0, np.int64)
_SLACK = 512  # bytes that a kernel may skip to start its buffers on cache lines


@stored("engine.trees")
@dataclass(frozen=True, eq=False)
class Trees(Step):
    width: int  # of the matrix that it is handed
    csr: bool
    columns: NDArray[np.int32]  # for each feature, the column that it reads
    codes: NDArray[np.int32]  # and the code at which it is 1, or -1 if it is the column's value
    features: NDArray[np.int32]  # for each node; -1 marks a leaf
    missing_right: NDArray[np.bool_]  # for each split
    cut_counts: NDArray[np.int32]
    cuts: Matrix
    leaves: NDArray[np.int32]  # for each leaf, its row of `values`
    values: NDArray[np.float64] | NDArray[np.float32]  # sums are rounded to this type at every tree
    outputs: NDArray[np.int32]  # for each tree, which run of `values.shape[1]` outputs it adds to
    base: Matrix
    divisor: float

    @cached_property
    def layout(self) -> Layout:
        nodes = self.features, self.missing_right, self.cut_counts, self.cuts, self.leaves
        return cache.layout(lay_out, *nodes, self.values, self.outputs, self.base, len(self.columns))

    @cached_property
    def _reads(self) -> tuple[Array, ...]:
        """What the ranking kernel takes between the rows and the entries."""
        layout, spare = self.layout, len(self.columns)
        require(len(self.codes) == spare and within(self.codes, -1, 2**24), "a feature has no code")
        require(within(self.columns, 0, self.width), "a feature has no column")
        if self.csr:
            features = np.full(self.width, spare, np.int32)
            features[self.columns] = np.arange(spare)
            return features, layout.edges, layout.cuts
        plain, coded = np.flatnonzero(self.codes < 0), np.flatnonzero(self.codes >= 0)
        columns, group = np.unique(self.columns[coded], return_inverse=True)
        counts = np.zeros(len(columns), np.int64)
        np.maximum.at(counts, group, self.codes[coded] + 1)
        starts = starts_of(counts + 1)
        ranks = np.diff(starts_of(layout.cuts < 1)[layout.edges])
        hot = np.tile(np.array([spare, 0], np.int32), (starts[-1], 1))
        hot[starts[group] + 1 + self.codes[coded]] = np.column_stack([coded, ranks[coded]])
        reads = (
            np.column_stack([self.columns[plain], plain, 0 * plain]),
            np.column_stack([columns, 2 * starts[:-1], counts]),
        )
        return np.concatenate(reads).astype(np.int32), hot.ravel(), layout.edges, layout.cuts

    @cached_property
    def _adding(self) -> tuple[Array, Array, Array, Array, float]:
        layout = self.layout
        return layout.trees, layout.values, layout.value_rows, layout.base, float(self.divisor)

    @cached_property
    def _walking(self) -> tuple[int, int]:
        """How many rows the walk takes at a time, and the bytes that it needs for each."""
        per_row = 8 * (len(self.layout.walk.blank) + len(self.layout.base))
        return min(max(32_768 // per_row, 1), PATHS // GROUP), per_row

    @cached_property
    def _fewest_swept(self) -> float:
        """The number of rows from which a sweep is quicker. Costs are in about a step of the walk."""
        layout = self.layout
        if layout.sweep is None:
            return np.inf
        fixed = 1.5 * len(layout.sweep.tests) + 50 * len(layout.trees) + 20 * len(self.columns) + 4000
        return fixed / (layout.depth + 4 * len(layout.trees) + len(self.columns) / 4)

    def run(self, x: Matrix | Csr) -> Matrix:
        if isinstance(x, Csr):
            count, starts, entries = len(x.starts) - 1, x.starts, np.empty((len(x.columns), 2), np.int32)
            rank_sparse(x.columns, x.values, *self._reads, entries)
        else:
            count, width = x.shape
            require(width == self.width, "they are given other columns")
            if count > 4 * BLOCK:  # a slice's entries stay in the cache
                return np.concatenate([self.run(x[i : i + 4 * BLOCK]) for i in range(0, count, 4 * BLOCK)])
            starts, entries = _EQUAL_SHARES, np.empty((count * len(self._reads[0]), 2), np.int32)
            rank_matrix(x, *self._reads, entries)
        out = np.empty((count, len(self.base)))
        if count < self._fewest_swept or self._fewest_swept > BLOCK:
            tile, per_row = self._walking
            tile = min(tile, count) or 1
            scratch = np.empty(20 * PATHS + tile * per_row + _SLACK, np.uint8)
            walk(entries, starts, *self._adding, *self.layout.walk, tile, scratch, out)
        elif plan := self.layout.sweep:
            self._sweep(plan, entries, starts, out)
        return out

    def _sweep(self, plan: Sweep, entries: Array, starts: Array, out: Matrix) -> None:
        index = np.empty((plan.places[-1, 0] // 16, 2), np.uint32)
        sets = np.empty((plan.sets + 1) * WORDS, np.uint64)
        sums = 8 * BLOCK * len(self.layout.base)
        scratch = np.empty(4 * GROUP * BLOCK + sums + 8 * WORDS * plan.working_sets + _SLACK, np.uint8)
        for first in range(0, len(out), BLOCK):
            block = out[first : first + BLOCK]
            sort_rows(entries, starts, first, len(block), len(entries) // len(out), plan.places, index, sets)
            sweep(index, sets, *self._adding, plan.tests, plan.moves, plan.segments, scratch, block)

    @property
    def cost(self) -> float:
        return self.layout.depth

    def warm(self) -> None:
        for rows in (1, BLOCK):
            empty = Csr(np.zeros(rows + 1, np.int64), np.empty(0, np.int32), np.empty(0), self.width)
            self.run(empty if self.csr else np.zeros((rows, self.width)))

    def thresholds(self) -> dict[int, Matrix]:
        cuts = np.split(self.layout.cuts, self.layout.edges[1:-1])
        return {int(self.columns[f]): cuts[f] for f in np.flatnonzero(self.codes < 0)}

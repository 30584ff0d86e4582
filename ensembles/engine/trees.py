"""`Trees`: the one step for every family of trees. It gives `(base + the leaves that a row reaches) / divisor`.

Nodes are stored level by level across all trees: the roots come first, and split k has the children
`trees + 2k` and the next. A split has ascending cuts, and sends a value right if an odd number of them lie
below it. One cut is a threshold; several make a set of categories. Importers fold their library's casts and
comparisons into the cuts, so this is the only rule.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ensembles.engine import cache
from ensembles.engine.flow import Csr, Matrix
from ensembles.engine.kernels.tree_plan import BLOCK
from ensembles.engine.kernels.tree_ranks import rank_matrix, rank_sparse
from ensembles.engine.kernels.tree_sweep import WORKING_BYTES, sort_rows, sweep
from ensembles.engine.kernels.tree_walk import PATH_BYTES, PATHS, walk
from ensembles.engine.step import Step
from ensembles.engine.tree_layout import Array, Layout, lay_out, require
from ensembles.stored import stored

_EQUAL_SHARES = np.empty(0, np.int64)
_NO_EXITS = np.empty(0, np.uint8)
_TILE_BYTES = 1 << 19  # for the keys and sums of the rows that are walked together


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
    outputs: NDArray[np.int32]  # for each tree, the output that it adds to; 0 if a leaf has a value for each
    base: Matrix
    divisor: float

    @cached_property
    def layout(self) -> Layout:
        return cache.layout(lay_out, *(getattr(self, field.name) for field in fields(self)))

    @cached_property
    def _tiles(self) -> tuple[int, int]:
        """How many rows the walk takes at a time, and the words of at least 4 bytes that it needs for each."""
        words = self.layout.keys + self.layout.sums
        return min(max(_TILE_BYTES // (4 * words), 1), PATHS), words

    @cached_property
    def _sweep_cost(self) -> float:
        """What a block costs however few its rows are. Like all costs here, in about a step of the walk."""
        return 1.5 * self.layout.moves + 30 * len(self.outputs) + 30 * len(self.columns) + 3000

    @cached_property
    def _fewest_swept(self) -> float:
        layout = self.layout
        saved = (layout.steps - layout.deep_steps + 2 * len(self.outputs)) / (2 if layout.deep_steps else 1)
        return self._sweep_cost / saved if self._sweep_cost < saved * BLOCK else np.inf

    def run(self, x: Matrix | Csr) -> Matrix:
        count, width = x.shape
        require(width == self.width and isinstance(x, Csr) == self.csr, "they are given other columns")
        out = np.empty((count, len(self.base)))
        if count <= PATHS:
            self._fill(x, out)
        else:  # a slice's entries stay in the cache
            for first in range(0, count, PATHS):
                self._fill(_rows(x, first, first + PATHS), out[first : first + PATHS])
        return out

    def _fill(self, x: Matrix | Csr, out: Matrix) -> None:
        layout, count, exits = self.layout, len(out), _NO_EXITS
        if isinstance(x, Csr):
            starts, entries = x.starts, np.empty(2 * len(x.columns), np.int32)
            rank_sparse(x.columns, x.values, layout.packed, entries)
        else:
            starts, entries = _EQUAL_SHARES, np.empty(2 * count * layout.reads, np.int32)
            rank_matrix(x, layout.packed, entries)
        if count >= self._fewest_swept:
            exits = self._sweep(entries, starts, out)
            if not layout.deep_steps:
                return
        tile, words = self._tiles
        tile = min(tile, count) or 1
        scratch = np.empty(PATH_BYTES // 4 + tile * words, self.values.dtype)
        walk(entries, starts, layout.packed, exits, tile, scratch, out)

    def _sweep(self, entries: Array, starts: Array, out: Matrix) -> Array:
        """Fills `out`, or returns the exits from which the walk can."""
        layout, firsts = self.layout, range(0, len(out), BLOCK)
        sets, passed = np.empty(layout.set_words, np.uint64), np.empty(layout.tests, np.uint32)
        words = WORKING_BYTES // 4 + 16 * layout.most_exits + BLOCK * layout.sums
        scratch = np.empty(words, self.values.dtype)
        exits = np.empty((len(firsts), len(self.outputs) * BLOCK if layout.deep_steps else 0), np.uint8)
        for i, first in enumerate(firsts):
            block = out[first : first + BLOCK]
            sort_rows(entries, starts, first, len(block), layout.packed, sets, passed)
            sweep(sets, passed, layout.packed, exits[i], scratch, block)
        return exits.ravel()

    @property
    def cost(self) -> float:
        return self._sweep_cost / BLOCK + self.layout.deep_steps + len(self.outputs) / 2 + 3 * self.layout.reads

    def warm(self) -> None:
        for rows in (1, BLOCK):
            empty = Csr(np.zeros(rows + 1, np.int64), np.empty(0, np.int32), np.empty(0), self.width)
            self.run(empty if self.csr else np.zeros((rows, self.width)))

    def thresholds(self) -> dict[int, Matrix]:
        cuts = np.split(self.layout.cuts, self.layout.edges[1:-1])
        return {int(self.columns[f]): cuts[f] for f in np.flatnonzero(self.codes < 0)}


def _rows(x: Matrix | Csr, first: int, stop: int) -> Matrix | Csr:
    if not isinstance(x, Csr):
        return x[first:stop]
    starts = x.starts[first : stop + 1]
    some = slice(starts[0], starts[-1])
    return Csr(starts - starts[0], x.columns[some], x.values[some], x.width)

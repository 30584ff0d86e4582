"""`Trees`: the one step for every family of trees. It gives `(base + the sum of the leaves) / divisor`.

Nodes are stored breadth first across all trees: the roots come first, and the children of split k are node
`trees + 2k` and the next. A split has ascending *cuts*, and sends a value right if an odd number of them lie
below it. A single cut is an ordinary threshold, and several describe a set of categories. Importers fold
their library's casts and comparisons into the cuts, so this is the only rule. A *feature* is a number or a
one-hot column that some split reads.

Two algorithms give the same result to the last bit, and a cost model picks one for each size of batch. The
*walk* (`kernels/tree_walk.py`) follows each row from root to leaf. The *sweep* (`kernels/tree_sweep.py`)
evaluates every split for a whole block of rows at once, with one bit for each row.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.engine import cache
from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Csr, Matrix
from ensembles.engine.groups import Array
from ensembles.engine.kernels.tree_compare import COMPARING_WORDS, compare_rows
from ensembles.engine.kernels.tree_plan import BLOCK
from ensembles.engine.kernels.tree_ranks import RANK_WORDS, rank_columns, rank_sparse
from ensembles.engine.kernels.tree_sets import WORDS
from ensembles.engine.kernels.tree_sweep import WORKING_WORDS, sort_rows, sweep
from ensembles.engine.kernels.tree_walk import PATH_WORDS, PATHS, key_gap, walk
from ensembles.engine.step import Step
from ensembles.engine.steps.tree_checks import damaged, validate
from ensembles.engine.steps.tree_layout import TreeLayout, lay_out, rank_bits
from ensembles.engine.strided import Strided, rows_and_sources
from ensembles.stored import stored

# The strategies. RANKED and DIRECT walk, comparing ranks or the values themselves, which suits few rows or
# huge trees. SORTED and COMPARED sweep, after `sort_rows` or `compare_rows` has found the rows that pass each
# test.
RANKED, DIRECT, SORTED, COMPARED = range(4)
SLICE = 4 * BLOCK  # rows that are ranked together

_NO_ROWS, _NO_ENTRIES = np.empty((0, 0)), np.empty(0, np.int32)
_SPARSE_READS = 20  # an estimate of the stored values in a sparse row
_NO_STARTS = np.empty(0, np.int64)
_NO_EXITS, _NO_KEYS = np.empty((0, 0), np.uint8), np.empty((0, 0), np.uint32)
_FEW_ROWS = 16  # Up to here, the walk ranks its rows itself.
_TILE_BYTES = 1 << 19  # for the keys and sums of the rows that are walked together


@stored("engine.trees")
@dataclass(frozen=True, eq=False)
class Trees(Step):
    width: int  # the number of columns of the input
    csr: bool  # whether the input is a `Csr`
    columns: NDArray[np.int32]  # for each feature, the column that it reads
    codes: NDArray[np.int32]  # for each feature, the code at which it is 1, or -1 for a plain number
    features: NDArray[np.int32]  # for each node, the feature that it splits on, or -1 for a leaf
    missing_right: NDArray[np.bool_]  # for each split, whether NaN goes right
    cut_counts: NDArray[np.int32]  # for each split, how many of `cuts` it has
    cuts: Matrix
    leaves: NDArray[np.int32]  # for each leaf, its row of `values`
    values: Array  # float64 or float32; sums are rounded to this type after every tree
    outputs: NDArray[np.int32]  # for each tree, the output that it adds to; 0 if a leaf has a value for each
    base: Matrix
    divisor: float

    @cached_property
    def layout(self) -> TreeLayout:
        return cache.layout(lay_out, *(getattr(self, field.name) for field in fields(self)))

    @cached_property
    def _costs(self) -> Matrix:
        """The cost model: estimated nanoseconds, by strategy and by number of rows up to `SLICE`."""
        layout, trees, features = self.layout, len(self.outputs), len(self.columns)
        reads, rows = _SPARSE_READS if self.csr else layout.reads, np.arange(SLICE + 1)
        blocks = np.ceil(rows / BLOCK)
        sweeping = 3000 + blocks * (3 * layout.moves + 40 * trees) + rows * trees / 2
        sorting = blocks * (30 * features + 2 * layout.tests) + rows * reads * (
            6 if layout.sets < 30_000 else 15
        )
        # Sets that do not fit in the L2 cache are slow to write, and then to read.
        comparing = blocks * (layout.comparing + 10 * max(layout.tests - 8000, 0)) + rows * reads / 2
        tail = 1.5 * layout.tail_steps * trees or 2 * layout.deep_steps + 3 * trees
        finishing = rows * (tail + trees) if layout.deep_steps else 0
        # A sparse row is mostly zeros, which take a tree's longest branch.
        path = 3 * layout.steps if self.csr else layout.steps
        costs = np.array(
            [
                rows * (6 * reads + 1.5 * path + 3 * trees),
                4 * features + rows * (2.4 * layout.steps + 3 * trees + 0.7 * features),
                sweeping + sorting + finishing,
                sweeping + comparing + finishing,
            ]
        )
        if self.csr:
            costs[[DIRECT, COMPARED]] = np.inf
        return costs

    @cached_property
    def _strategies(self) -> list[int]:
        """The cheapest strategy for each number of rows."""
        return list(self._costs.argmin(axis=0).tolist())

    def run(self, x: Any) -> Matrix:
        count, width = x.shape
        if width != self.width or isinstance(x, Csr) != self.csr:
            raise damaged("they are given other columns")
        out = np.empty((count, len(self.base)))
        if count > SLICE:
            for first in range(0, count, SLICE):
                self._fill(_rows(x, first, first + SLICE), out[first : first + SLICE])
        elif count:
            self._fill(x, out)
        return out

    def _fill(self, x: Any, out: Matrix) -> None:
        layout, count = self.layout, len(out)
        strategy, entries, starts, exits = self._strategies[count], _NO_ENTRIES, _NO_STARTS, _NO_EXITS
        (x, sources), keys = rows_and_sources(x), _NO_KEYS
        if self.csr:
            starts, entries = x.starts, np.empty(2 * len(x.columns), np.int32)
            rank_sparse(x.columns, x.values, layout.packed, entries)
            x = _NO_ROWS
        elif strategy == SORTED or (strategy == RANKED and (count > _FEW_ROWS or len(sources))):
            entries = np.empty(2 * count * layout.reads, np.int32)
            rank_columns(x, sources, count, layout.packed, np.empty(RANK_WORDS), entries)
            x = _NO_ROWS
        if strategy >= SORTED:
            exits, keys = self._sweep(strategy, x, sources, entries, starts, out)
            if not layout.deep_steps:
                return
        direct = strategy == DIRECT
        tile, words = self._tiles[strategy]
        tile = count if count < tile else tile
        words = (
            PATH_WORDS + key_gap(tile) * words + (4 * layout.keys if direct else 2 * len(x) * layout.reads)
        )
        scratch = np.empty(words, self.values.dtype)
        walk(x, sources, direct, entries, starts, keys, layout.packed, exits, tile, scratch, out)

    @cached_property
    def _tiles(self) -> list[tuple[int, int]]:
        """For each strategy: how many rows the walk takes at a time, and its words of scratch for each.

        A word has at least four bytes. A direct walk may copy two values for a feature, and one for leaves.
        """
        layout = self.layout
        sizes = {
            RANKED: (layout.keys + layout.sums, 128),
            DIRECT: (4 * len(self.columns) + 2 + layout.sums, 256),
            SORTED: (layout.keys + layout.sums, PATHS),
            COMPARED: (layout.sums, PATHS),
        }
        return [(min(max(_TILE_BYTES // (4 * words), 1), most), words) for words, most in sizes.values()]

    def _sweep(
        self, strategy: int, x: Matrix, sources: Array, entries: Array, starts: Array, out: Matrix
    ) -> tuple[Array, Array]:
        """Sweep the rows, which are in `entries` if they are to be sorted, and else in `x` or `sources`.

        If the trees are swept whole, this fills `out`. Otherwise it returns the exits at which the walk
        starts, and the keys of rows that have no entries.
        """
        layout, firsts = self.layout, range(0, len(out), BLOCK)
        set_words = WORDS * (layout.sets if strategy == SORTED else layout.tests + 2) + COMPARING_WORDS
        sets, passed = np.empty(layout.index_words + set_words, np.uint64), np.empty(layout.tests, np.uint32)
        words = WORKING_WORDS + 16 * layout.most_exits + BLOCK * layout.sums
        scratch, exits, keys = np.empty(words, self.values.dtype), _NO_EXITS, _NO_KEYS
        if layout.deep_steps:
            exits = np.empty((len(self.outputs), len(firsts) * BLOCK), np.uint8)
            if strategy == COMPARED:
                keys = np.empty((layout.keys, key_gap(len(out))), np.uint32)
                keys[2 * len(self.columns) + 2 :] = 0  # the channels of the leaves
        for first in firsts:
            block = out[first : first + BLOCK]
            if strategy == SORTED:
                sort_rows(entries, starts, first, len(block), layout.packed, sets, passed)
            else:
                compare_rows(x, sources, first, len(block), layout.packed, sets, passed, keys)
            sweep(sets, passed, layout.packed, exits, first, scratch, block)
        return exits, keys

    @property
    def cost(self) -> float:
        return float(self._costs[:, SLICE].min() / SLICE + len(self.base))

    def warm(self) -> None:
        firsts = {self._strategies.index(strategy, 1) for strategy in set(self._strategies[1:])}
        for rows in {*firsts, _FEW_ROWS + 1}:
            empty = Csr(np.zeros(rows + 1, np.int64), np.empty(0, np.int32), np.empty(0), self.width)
            self.run(empty if self.csr else np.zeros((rows, self.width)))

    def thresholds(self) -> dict[int, Matrix]:
        cuts = np.split(self.layout.cuts, self.layout.edges[1:-1])
        return {int(self.columns[f]): cuts[f] for f in np.flatnonzero(self.codes < 0)}

    def audit(self, given: Bounds) -> Bounds:
        given.require("a tree", "csr" if self.csr else "dense", width=self.width)
        splits = self.features, self.missing_right, self.cut_counts, self.cuts
        validate(
            self.width, self.columns, self.codes, *splits, self.leaves, self.values, self.outputs, self.base
        )
        # The layout has an entry for each column, each code up to a column's highest, and each leaf's values.
        columns, column = np.unique(self.columns, return_inverse=True)
        highest = np.zeros(len(columns), np.int32)
        np.maximum.at(highest, column, self.codes)
        given.budget.spend_once(self.width + int(highest.sum()) + len(self.leaves) * self.values.shape[1])
        # With very many cuts, only the layout shows whether a node can hold the rank of each.
        if len(self.cuts) >> rank_bits(len(self.columns) + 1):
            _ = self.layout
        return given.to("dense", len(self.base))


def _rows(x: Matrix | Strided | Csr, first: int, stop: int) -> Matrix | Strided | Csr:
    if not isinstance(x, Csr):
        return x[first:stop]
    starts = x.starts[first : stop + 1]
    some = slice(starts[0], starts[-1])
    return Csr(starts - starts[0], x.columns[some], x.values[some], x.width)

"""`ObliviousTrees`: trees that make one test on each level, as CatBoost grows them by default.

It gives `base + the sum of the leaves`, exactly as the `Trees` that `as_trees` expands it to. It stores a
tree of depth d as d splits and not 2 ** d - 1, and its kernel needs no branch.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.engine import cache
from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Matrix
from ensembles.engine.groups import Array, group_positions, starts_of
from ensembles.engine.kernels import oblivious
from ensembles.engine.kernels.oblivious import BLOCK, CHUNK, GIVEN, LANES, PLANE_BORDERS
from ensembles.engine.kernels.simd import aligned
from ensembles.engine.step import Step, require_consistent
from ensembles.engine.steps.float32_cuts import at_most_float32
from ensembles.engine.steps.trees import Trees
from ensembles.engine.strided import Strided, rows_and_sources
from ensembles.flaws import require, require_shape, require_within
from ensembles.stored import stored

MAX_DEPTH = 16  # CatBoost's own limit, and the bits of a leaf's index in the kernel

_CHUNK_BYTES = 1 << 14  # of the leaves that are read together, so that they stay in the L1 cache
_FEWEST_IN_CHUNK = 4
_FEW_ROWS = 2
_NONE_GIVEN = np.empty((0, 0), np.uint8)


class Plan(NamedTuple):
    """The arguments of `sum_trees` that describe the trees."""

    planes: Array
    borders: Array
    places: Array
    limits: Array
    starts: Array
    values: Array
    base: Array
    chunks: Array


@stored("engine.oblivious")
@dataclass(frozen=True, eq=False)
class ObliviousTrees(Step):
    width: int  # the number of columns of the input
    columns: NDArray[np.int32]  # for each feature, the column that it reads
    codes: NDArray[np.int32]  # for each feature, the code at which it is 1, or -1 for a plain number
    missing_right: NDArray[np.bool_]  # for each feature, whether NaN goes right
    depths: NDArray[np.int32]
    features: NDArray[np.int32]  # for each split, tree by tree from the root down, the feature that it tests
    borders: NDArray[np.float32]  # for each split; a value goes right if, as a float32, it is above this
    values: Matrix  # a row for each leaf, tree by tree from the left
    base: Matrix

    def run(self, x: Matrix | Strided) -> Matrix:
        return self.run_with(x, _NONE_GIVEN, self._plan)

    @cached_property
    def _plan(self) -> Plan:
        return self.plan(self.width)

    def run_with(self, x: Matrix | Strided, given: Array, plan: Plan) -> Matrix:
        """`run`, if the last columns come apart from `x`: as bytes, in one row of `given` for each column."""
        require_consistent(x.shape[1] + len(given) == self.width)
        out = np.empty((x.shape[0], len(self.base)))
        if len(out) <= _FEW_ROWS and not isinstance(x, Strided):
            oblivious.sum_trees_by_row(x, given, *plan[:-1], out)
            return out
        scratch = np.empty(oblivious.scratch_bytes(len(plan.planes), len(self.base)), np.uint8)
        oblivious.sum_trees(*rows_and_sources(x), given, *plan, scratch, out)
        return out

    def plan(self, numbers: int) -> Plan:
        """The plan for `run_with`, if `x` has this many columns."""
        is_given = self.columns >= numbers
        ranked = np.flatnonzero(~is_given[self.features])
        owners, borders, index = _distinct(self.features[ranked], self.borders[ranked])
        rank = group_positions(np.bincount(owners))[1] % PLANE_BORDERS
        firsts = np.flatnonzero(rank == 0)
        owners, given = owners[firsts], np.flatnonzero(is_given)
        planes = np.zeros((len(firsts) + len(given), 5), np.int32)
        planes[: len(firsts), :3] = np.column_stack([self.columns, self.codes, self.missing_right])[owners]
        planes[: len(firsts), 3:] = np.column_stack([firsts, np.append(firsts, len(rank))[1:]])
        planes[len(firsts) :, oblivious.COLUMN] = self.columns[given] - numbers
        planes[len(firsts) :, oblivious.CODE] = GIVEN

        plane = len(firsts) + np.cumsum(is_given)[self.features] - 1
        limits = np.clip(self.borders, 0, PLANE_BORDERS).astype(np.int64)
        plane[ranked], limits[ranked] = np.cumsum(rank == 0)[index] - 1, rank[index]
        starts = np.array([starts_of(self.depths), starts_of(self._sizes)])
        values = self.values[None] if len(self.base) == 1 else cache.layout(_in_groups, self.values)
        step = np.clip(_CHUNK_BYTES * len(self.depths) // values[0].nbytes, _FEWEST_IN_CHUNK, CHUNK)
        chunks = np.append(np.arange(0, len(self.depths), step), len(self.depths))
        splits = (BLOCK * plane).astype(np.int32), (limits - 128).astype(np.int8)
        return Plan(planes, borders, *splits, starts, values, self.base, chunks)

    @property
    def _sizes(self) -> Array:
        """The number of leaves of each tree."""
        return 1 << self.depths.astype(np.int64)

    def as_trees(self) -> Trees:
        """The same trees as general ones, with a node for each split and leaf."""
        first_splits, first_leaves = starts_of(self.depths), starts_of(self._sizes)
        tests, leaves = [], []
        for level in range(int(self.depths.max()) + 1):
            trees = np.flatnonzero(self.depths >= level)
            ends = self.depths[trees] == level
            tests.append(np.repeat(np.where(ends, -1, first_splits[trees] + level), 1 << level))
            leaves.append((first_leaves[trees[ends], None] + np.arange(1 << level)).ravel())
        test = np.concatenate(tests)
        split = test[test >= 0]
        return Trees(
            width=self.width,
            csr=False,
            columns=self.columns,
            codes=self.codes,
            features=np.append(self.features, np.int32(-1))[test],
            missing_right=(self.missing_right & (self.codes < 0))[self.features[split]],
            cut_counts=np.ones(len(split), np.int32),
            cuts=at_most_float32(self.borders)[split],
            leaves=np.concatenate(leaves).astype(np.int32),
            values=self.values,
            outputs=np.zeros(len(self.depths), np.int32),
            base=self.base,
            divisor=1.0,
        )

    @property
    def cost(self) -> float:
        trees = len(self.depths) * (0.2 + 0.1 * len(self.base))
        return len(self.columns) + len(self.features) / 30 + trees

    def thresholds(self) -> dict[int, Matrix]:
        owners, borders, _ = _distinct(self.features, self.borders)
        cuts = np.split(at_most_float32(borders), np.searchsorted(owners, np.arange(1, len(self.columns))))
        return {int(self.columns[f]): cuts[f] for f in np.flatnonzero(self.codes < 0)}

    def audit(self, given: Bounds) -> Bounds:
        given.require("an oblivious tree", "dense", width=self.width)
        require_shape(self.columns, (None,), "the features of oblivious trees")
        require_within(self.columns, 0, self.width, "the columns of oblivious trees")
        for array in self.codes, self.missing_right:
            require_shape(array, self.columns.shape, "the features of oblivious trees")
        require_within(self.codes, -1, 2**24, "the codes of oblivious trees")
        require(self.depths.ndim == self.base.ndim == 1, "oblivious trees have no list of depths or outputs")
        require(len(self.depths) and len(self.base), "oblivious trees have no tree or no output")
        require_within(self.depths, 0, MAX_DEPTH + 1, "the depths of oblivious trees")
        for each in self.features, self.borders:
            require_shape(each, (int(self.depths.sum()),), "the splits of oblivious trees")
        require_within(self.features, 0, len(self.columns), "the features of oblivious trees")
        require(not np.isnan(self.borders).any(), "a border is NaN")
        require_shape(self.values, (int(self._sizes.sum()), len(self.base)), "the leaves of oblivious trees")
        # The kernel finds a plane by a 32-bit offset. `as_trees` lays out each code up to the highest.
        planes = len(self.columns) + len(self.features) // PLANE_BORDERS
        require(planes * BLOCK < 2**31, "oblivious trees have too many features")
        given.budget.spend_once(self.width + int(self.codes.max(initial=0)))
        return given.to("dense", len(self.base))


def _distinct(features: Array, borders: Array) -> tuple[Array, Array, Array]:
    """The distinct pairs of a feature and a border in ascending order, and each given pair's index there."""
    order = np.lexsort((borders, features))
    features, borders, is_new = features[order], borders[order], np.ones(len(order), bool)
    is_new[1:] = (features[1:] != features[:-1]) | (borders[1:] != borders[:-1])
    return features[is_new], borders[is_new], (np.cumsum(is_new) - 1)[np.argsort(order)]


def _in_groups(values: Matrix) -> NDArray[Any]:
    """The leaves' values by group of `LANES` outputs, with zeros to fill the last group."""
    leaves, outputs = values.shape
    groups = aligned((-(-outputs // LANES), leaves, LANES))
    for group, first in zip(groups, range(0, outputs, LANES), strict=True):
        group[:, : outputs - first] = values[:, first : first + LANES]
    return groups

"""`CountedTrees`: CatBoost's trees, together with the features that it derives from categories.

A *counter* (CatBoost's CTR) is a statistic of the training rows that share a *combination* of *terms*. A term
is a category's hash, whether a category has a certain hash, or whether a number is above a cut. Trees only
compare a counter with its borders, so a build keeps just its *rank*: the number of borders below it. A
*table* maps the *key* of a combination's values to the ranks of up to four counters. A one-hot split is a
counter too, whose rank is 1 for a single key.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ensembles.engine import cache
from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Matrix
from ensembles.engine.groups import Array, group_positions
from ensembles.engine.input_errors import input_error
from ensembles.engine.kernels.counters import (
    BUCKET,
    RANKS,
    SLOTS,
    find_ranks,
    find_ranks_by_row,
    find_terms,
    home_of,
)
from ensembles.engine.kernels.oblivious import STRIP
from ensembles.engine.kernels.simd import aligned
from ensembles.engine.step import Step, require_consistent
from ensembles.engine.steps.oblivious import ObliviousTrees, Plan
from ensembles.engine.steps.trees import Trees
from ensembles.errors import InputError
from ensembles.flaws import require, require_offsets, require_shape, require_within
from ensembles.stored import stored

MULTIPLIER = 0x4906BA494954CB65  # each term changes a key to `MULTIPLIER * (key + MULTIPLIER * term)`

_SLICE = 2048  # rows whose ranks are held at one time
_FEW_ROWS = 4
_NO_KEY = np.uint64(2**64 - 1)
_SMALL_TABLE = 4096  # keys. Such a table gets twice the room, so that fewer searches reach a second bucket.


def keys_of(hashes: Array) -> Array:
    """The keys of a combination of one category, for these signed hashes."""
    return hashes.astype(np.int64).view(np.uint64) * np.uint64(MULTIPLIER**2 % 2**64)


@stored("engine.counted_trees")
@dataclass(frozen=True, eq=False)
class CountedTrees(Step):
    """Terms are numbered in this order: `categories`, `matches`, `cuts`."""

    width: int  # the number of columns of the input
    categories: NDArray[np.int32]  # the columns that hold categories, as `HashWords` leaves them
    origins: tuple[str | None, ...]  # the input behind each of those, for error messages
    first_known: NDArray[np.int64]  # where each of those columns' listed categories start in `known`
    known: NDArray[np.int32]  # the hashes of listed categories
    matches: NDArray[np.int32]  # rows of an index in `categories`, and a hash
    cuts: Matrix  # rows of a column, a cut, and whether NaN is above it
    first_terms: NDArray[np.int64]  # where each table's combination starts in `terms`
    terms: NDArray[np.int32]
    first_keys: NDArray[np.int64]  # where each table starts in `keys` and `ranks`
    keys: NDArray[np.uint64]  # ascending within a table
    ranks: NDArray[np.uint8]  # `RANKS` for each key
    unseen: NDArray[np.uint8]  # for each table, the ranks of any other key
    widths: NDArray[np.int64]  # for each table, how many of its ranks are in use
    trees: ObliviousTrees | Trees  # its columns are those of the input, and then all the ranks in use

    @cached_property
    def _tables(self) -> tuple[Array, Array, Array, Array]:
        """The arguments of `find_ranks` that describe the tables."""
        places, buckets = cache.layout(_in_buckets, self.first_keys, self.keys, self.ranks, self.unseen)
        tables = np.column_stack([self.first_terms[:-1], self.first_terms[1:], places, self.widths])
        sizes = np.diff(self.first_terms)
        table, place = group_positions(sizes)
        factors = np.uint64(MULTIPLIER) ** (sizes[table] - place + 1).astype(np.uint64)
        return tables, self.terms, factors, buckets

    @cached_property
    def _plan(self) -> Plan | None:
        return self.trees.plan(self.width) if isinstance(self.trees, ObliviousTrees) else None

    def run(self, x: Matrix) -> Matrix:
        require_consistent(x.shape[1] == self.width)
        if len(x) <= _SLICE:
            return self._run_slice(x, 0)
        return np.concatenate([self._run_slice(x[at : at + _SLICE], at) for at in range(0, len(x), _SLICE)])

    def _run_slice(self, x: Matrix, first_row: int) -> Matrix:
        try:
            ranks = self._ranks(x)
        except InputError as error:
            raise error.shifted(first_row) from None
        if self._plan and isinstance(self.trees, ObliviousTrees):
            return self.trees.run_with(x, ranks, self._plan)
        wide = np.empty((len(x), self.trees.width))
        wide[:, : self.width], wide[:, self.width :] = x, ranks[:, : len(x)].T
        return self.trees.run(wide)

    def _ranks(self, x: Matrix) -> Array:
        """A row of ranks for each counter, padded as `ObliviousTrees.run_with` needs."""
        terms = np.empty((len(self.categories) + len(self.matches) + len(self.cuts), len(x)), np.int32)
        gap = find_terms(x, self.categories, self.first_known, self.known, self.matches, self.cuts, terms)
        if gap >= 0:
            row, category = divmod(gap, len(self.categories))
            raise input_error(np.nan, row, self.origins[category])
        ranks = np.empty((self.trees.width - self.width, -(-len(x) // STRIP) * STRIP), np.uint8)
        (find_ranks if len(x) > _FEW_ROWS else find_ranks_by_row)(terms, *self._tables, ranks)
        return ranks

    def warm(self) -> None:
        if isinstance(self.trees, Trees):
            self.trees.warm()

    @property
    def cost(self) -> float:
        return self.trees.cost + 6 * len(self.widths) + len(self.cuts)

    def read_columns(self) -> Array:
        """The columns on which the result can depend."""
        owners = np.concatenate([self.categories, self.categories[self.matches[:, 0]], self.cuts[:, 0]])
        return np.union1d(owners[self.terms], self.trees.columns[self.trees.columns < self.width]).astype(int)

    def thresholds(self) -> dict[int, Matrix]:
        """For a column of categories, these are the hashes that have a counter of their own."""
        found = {j: cuts for j, cuts in self.trees.thresholds().items() if j < self.width}
        for column, cut, _ in self.cuts:
            found[int(column)] = np.append(found.get(int(column), []), cut)
        for c, column in enumerate(self.categories.tolist()):
            alone = np.flatnonzero(
                (np.diff(self.first_terms) == 1) & (self.terms[self.first_terms[:-1]] == c)
            )
            inverse = np.uint64(pow(MULTIPLIER, -2, 2**64))
            hashes = [self.keys[self.first_keys[t] : self.first_keys[t + 1]] * inverse for t in alone]
            hashes.append(self.matches[self.matches[:, 0] == c, 1])
            found[column] = -1.0 - np.unique(np.concatenate([each.astype(np.uint32) for each in hashes]))
        return found

    def audit(self, given: Bounds) -> Bounds:
        given.require("a step on counters", "dense", width=self.width)
        count = len(self.origins)
        require_shape(self.categories, (count,), "the columns of categories")
        require_within(self.categories, 0, self.width, "the columns of categories")
        require_shape(self.known, (None,), "the hashes of listed categories")
        require_shape(self.matches, (None, 2), "the one-hot terms")
        require_within(self.matches[:, 0], 0, count, "the categories of one-hot terms")
        require_shape(self.cuts, (None, 3), "the terms of numbers")
        require_within(self.cuts[:, 0], 0, self.width, "the columns of terms")
        terms = count + len(self.matches) + len(self.cuts)
        require_shape(self.terms, (None,), "the terms of combinations")
        require_within(self.terms, 0, terms, "the terms of combinations")
        require_shape(self.widths, (None,), "the widths of tables of counters")
        require_within(self.widths, 1, RANKS + 1, "the widths of tables of counters")
        require_shape(self.keys, (None,), "the keys of counters")
        require_shape(self.ranks, (len(self.keys), RANKS), "the ranks of counters")
        require_shape(self.unseen, (len(self.widths), RANKS), "the ranks of unseen keys")
        for offsets, groups, items in (
            (self.first_known, count, self.known),
            (self.first_terms, len(self.widths), self.terms),
            (self.first_keys, len(self.widths), self.keys),
        ):
            require_shape(offsets, (groups + 1,), "the offsets of counters")
            require_offsets(offsets, len(items), "the offsets of counters")
        require(np.diff(self.first_terms).all(), "a combination has no terms")
        given.budget.spend(terms)
        return self.trees.audit(given.to("dense", self.width + int(self.widths.sum())))


def _in_buckets(first_keys: Array, keys: Array, ranks: Array, unseen: Array) -> tuple[Array, Array]:
    """Each table's first bucket and number of homes, and all buckets, as `kernels/counters.py` reads them."""
    spans = list(pairwise(first_keys.tolist()))
    places = np.zeros((len(spans), 2), np.int64)

    def slots_of(table: int) -> Array:
        """Each key takes the first slot of its home, or else the slot after that of the key before it."""
        own = keys[slice(*spans[table])]
        homes, index = home_of(own, np.uint64(places[table, 1])).astype(np.int64), np.arange(len(own))
        return np.asarray(np.maximum.accumulate(SLOTS * homes - index) + index)

    total = 0
    for table, (start, stop) in enumerate(spans):
        places[table] = total, 1 + (stop - start if stop - start <= _SMALL_TABLE else (stop - start) // 2)
        total += max(places[table, 1], slots_of(table).max(initial=0) // SLOTS + 1) + 1
    buckets = aligned((total, BUCKET), np.uint64)
    for table, (start, stop) in enumerate(spans):
        own = buckets[places[table, 0] : places[table + 1, 0] if table + 1 < len(spans) else total]
        words, (bucket, slot) = own[:, SLOTS:].view(np.uint32), np.divmod(slots_of(table), SLOTS)
        own[:, :SLOTS], words[:] = _NO_KEY, unseen[table].view(np.uint32)
        own[bucket, slot], words[bucket, slot] = keys[start:stop], ranks[start:stop].view(np.uint32).ravel()
    return places, buckets.ravel()

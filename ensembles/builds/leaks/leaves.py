"""Finds the traces that training rows leave in trees. None of these tests rests on a low error alone."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.builds.leaks.stored_rows import expected_repeats, is_beyond, singles, sketch
from ensembles.data.table import Indices
from ensembles.engine.flow import Csr, Matrix
from ensembles.engine.groups import starts_of
from ensembles.engine.kernels.tree_leaves import find_leaves
from ensembles.engine.steps.trees import Trees

Array = NDArray[Any]

MAX_PATHS = 200_000  # rows by trees that one test follows to their leaves
MAX_TREES = 100
MIN_FOREST = 20  # trees
MIN_CASES = 20  # the leaves or rows on which a finding must rest
IN_BAG = 1 - 1 / np.e  # the share of a forest's bootstrap samples that hold a given training row


def evidence(trees: Trees, x: Matrix | Csr, labels: Array | None, classes: int) -> str | None:
    """What shows that the trees were grown on these rows. `classes` is 0 for a regression."""
    paths = _Paths(trees, x)
    first = paths.leaves(np.arange(x.shape[0]), 1)[:, 0]
    if labels is not None and _holds_means(trees, first, (labels == 0) * 1.0 if classes else labels):
        return "has leaves that hold exactly the mean labels of the rows of `data`"
    if len(np.unique(first)) == (paths.owners == 0).sum() and _fills_leaves(paths):
        return (
            "has leaves that fit the rows of `data` exactly: many are as small as allowed, and none is empty"
        )
    is_forest = trees.divisor == len(trees.outputs) and trees.values.shape[1] == (classes or 1)
    if labels is not None and is_forest and _holds_labels(paths, labels, classes):
        return "has leaves that hold the labels of single rows of `data`"
    return None


class _Paths:
    """The leaves that the rows of `x` reach. `Trees` describes the arrays."""

    def __init__(self, trees: Trees, x: Matrix | Csr) -> None:
        self.trees, self.x = trees, x
        self._is_split = trees.features >= 0
        assert trees.columns.max(initial=-1) < x.shape[1]  # The kernel checks no bounds.
        cells: tuple[Array, Array, Array]
        if isinstance(x, Csr):
            cells = x.values, x.columns, x.starts
        else:
            cells = np.ravel(x), np.empty(0, np.int32), np.arange(len(x) + 1) * x.shape[1]
        splits = trees.features, trees.missing_right, trees.cuts, starts_of(trees.cut_counts)
        before = starts_of(self._is_split)
        self._arrays: tuple[Array, ...] = *cells, trees.columns, trees.codes, *splits, before

    @cached_property
    def owners(self) -> Indices:
        """The tree of each leaf."""
        levels, start = [np.arange(len(self.trees.outputs))], 0
        while len(level := levels[-1]):
            levels.append(np.repeat(level[self._is_split[start : start + len(level)]], 2))
            start += len(level)
        return np.concatenate(levels)[~self._is_split]

    def leaves(self, rows: Indices, count: int) -> Indices:
        """For each of these rows, the index of its leaf in each of the first `count` trees."""
        found = np.empty((len(rows), count), np.int64)
        find_leaves(rows.astype(np.int64), found, *self._arrays)
        return found


def _holds_means(trees: Trees, first: Indices, labels: Matrix) -> bool:
    """Whether the first tree's values follow exactly from the labels of the rows in its leaves.

    With n rows whose labels sum to S, a decision tree's leaf holds S / n, and a booster's first leaf holds
    a + (b S + c n) / (n + d). Either way S is linear in the terms below. Only leaves with mixed labels count,
    since on other rows their sums would be off by sampling noise, however good the model is.
    """
    leaves, leaf_of, n = np.unique(first, return_inverse=True, return_counts=True)
    sums = np.bincount(leaf_of, labels)
    noise = np.sqrt(np.bincount(leaf_of, (labels - (sums / n)[leaf_of]) ** 2))
    mixed = noise > 1e-6 * np.abs(labels).max()
    value = trees.values[trees.leaves[leaves[mixed]], 0].astype(np.float64)
    n, sums, noise = n[mixed], sums[mixed], noise[mixed]
    # Small counts often repeat, and would then fit by chance.
    distinct = min(len(np.unique(each)) for each in (sums, n - sums, sums / n, value))
    for terms in ((value * n, n), (value * n, n, value, np.ones(len(n)))):
        if distinct >= len(terms) + 3:
            design, wanted = np.column_stack(terms) / noise[:, None], sums / noise
            design /= np.abs(design).max(axis=0)
            if np.abs(design @ np.linalg.lstsq(design, wanted, rcond=None)[0] - wanted).max() < 1e-3:
                return True
    return False


def _fills_leaves(paths: _Paths) -> bool:
    """Whether many leaves get exactly k rows and none gets fewer, as a limit on their size makes them.

    The counts of other rows are Poisson, so they would not stop short at k.
    """
    rows = paths.x.shape[0]
    count = int(np.clip(MAX_PATHS // rows, 1, min(len(paths.trees.outputs), MAX_TREES)))
    leaves, owners = paths.leaves(np.arange(rows), count).ravel(), paths.owners
    sizes = np.bincount(leaves, minlength=len(owners))[owners < count]
    # Several trees may have a leaf for the same rows, and it must count once.
    marks = np.bincount(leaves, np.repeat(np.random.default_rng(0).random(rows), count), len(owners))
    sizes = sizes[np.unique(marks[owners < count], return_index=True)[1]]
    least = sizes.min()
    at_least, above = (sizes == least).sum(), (sizes == least + 1).sum()
    return bool(least and at_least >= MIN_CASES and above <= 4 * at_least)


def _holds_labels(paths: _Paths, labels: Array, classes: int) -> bool:
    """Whether a forest of fully grown trees has learned these rows by heart.

    A row's leaf holds its label in every tree whose sample had the row: all trees, or about `IN_BAG` of them.
    """
    trees, count = paths.trees, min(len(paths.trees.outputs), MAX_TREES)
    alone, pairs = singles(sketch(paths.x))  # An honest table's duplicates are in its training part too.
    rows = np.random.default_rng(0).permutation((alone & ((labels >= 0) | (not classes))).nonzero()[0])
    rows = rows[: MAX_PATHS // 2 // count]
    if len(rows) < MIN_CASES:
        return False
    # On new rows, the shares of the hardest rows trail off towards 0. On training rows they stop about here.
    lowest = IN_BAG - 3 * np.sqrt(IN_BAG * (1 - IN_BAG) / count)

    def follow(some: Indices) -> tuple[Indices, NDArray[np.bool_]]:
        """The rows' leaves, and whether each holds the row's label."""
        leaves, truth = paths.leaves(some, count), labels[some, None]
        values = trees.values[trees.leaves[leaves], truth if classes else 0]
        return leaves, values > 0 if classes else np.isclose(values, truth, rtol=1e-9, atol=0)

    if (
        classes and (follow(rows[:100])[1].mean(axis=1) < lowest).sum() > 3
    ):  # This settles most honest tables.
        return False
    leaves, holds = follow(rows)
    shares, leaves_each = holds.mean(axis=1), len(trees.leaves) / len(trees.outputs)
    if not classes:
        # An exact hit on a label that no other row has is no luck.
        rare, same_labels = singles(labels[:, None])
        hits = (rare[rows] & (shares > IN_BAG / 2)).sum() * alone.sum() / len(rows)
        repeats = max(pairs * rare.mean(), same_labels * _share_together(labels[rows], leaves)) + 1
        if is_beyond(int(hits), expected_repeats(leaves_each / IN_BAG, repeats, len(labels)), len(labels)):
            return True
    if count < MIN_FOREST:
        return False
    _, leaf_of, sizes = np.unique(leaves, return_inverse=True, return_counts=True)
    is_own = (sizes == 1)[leaf_of].reshape(leaves.shape)  # a leaf that no other of these rows reaches
    if holds.all():
        # A tree that needs leaves for single rows gets some new rows wrong, unless all rows are repeats.
        repeats = expected_repeats(leaves_each, pairs + 2, len(labels))
        return is_own.sum() >= MIN_CASES * count and is_beyond(int(alone.sum()), repeats, len(labels))
    lost, hard = shares < lowest, shares < IN_BAG + 0.1
    if hard.sum() < MIN_CASES or lost.sum() > 0.02 * hard.sum():
        return False
    # Trees that are each weak, and right together, have such shares too. But they are wrong in their small
    # leaves, while a tree that has learned a hard row is right in a leaf of its own.
    own, right = is_own[hard], holds[hard]
    return bool(own[right].sum() * (~right).sum() > 1.5 * own[~right].sum() * right.sum())


def _share_together(labels: Array, leaves: Indices) -> float:
    """Of the labels that occur twice, the share whose two rows meet in some leaf, rounded up for few labels.

    Rounded numbers such as prices repeat by chance, in rows that are far apart. Those repeats would not lead
    a new row to a leaf with its label.
    """
    order = labels.argsort()
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    first = starts[counts == 2]
    together = (leaves[order[first]] == leaves[order[first + 1]]).any(axis=1)
    return float((together.sum() + 2) / (len(together) + 2))

"""Margins laid out against the background rows: their exact Shapley values, and their changes along walks."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats, Indices, Table
from ensembles.engine import cache
from ensembles.engine.kernels.spans import CHUNK
from ensembles.engine.steps.conversions import Densify, ExpandOneHot
from ensembles.engine.steps.network import Network
from ensembles.engine.steps.sparse import SparseSelect
from ensembles.engine.steps.trees import Trees
from ensembles.explain import exact_kernels, margin_kernels, path_kernels, sampling_kernels
from ensembles.explain.path_kernels import MOST_PLAYERS, WORDS, Paths
from ensembles.explain.terms import Margin, levels_of
from ensembles.explain.walks import Walks

FEW_ROWS = 10  # Fewer rows than this are quicker to explain one at a time.


class Sum(ABC):
    """The weighted sum of some margins that have the same preprocessing and the same outputs."""

    def __init__(self, margins: Sequence[Margin], background: Table) -> None:
        self.margin = margins[0]
        self.inputs, self.starts = len(background.schema), len(background)

    @property
    @abstractmethod
    def cells(self) -> int:
        """The numbers that it holds for each row that is being explained."""

    @abstractmethod
    def values(self, table: Table, outputs: Indices) -> Floats:
        """Rows by inputs: the exact Shapley values of each row's output, which are 0 for the output -1."""

    @abstractmethod
    def walk(self, table: Table, walks: Walks, changes: Floats) -> None:
        """Add its changes to `changes`, outputs by rows by steps."""

    @abstractmethod
    def dividends(self, row: Table, players: Indices, out: Floats) -> None:
        """Add to `out`, outputs by coalitions by background rows, what each adds beyond its subsets."""


def sum_of(margins: Sequence[Margin], weights: Sequence[float], background: Table) -> Sum:
    return (TreeSum if isinstance(margins[0].step, Trees) else LinearSum)(margins, weights, background)


class LinearSum(Sum):
    def __init__(self, margins: Sequence[Margin], weights: Sequence[float], background: Table) -> None:
        super().__init__(margins, background)
        steps = [margin.step for margin in margins if isinstance(margin.step, Network)]
        self._weights = np.sum(
            [w * step.weights[0].astype(float) for w, step in zip(weights, steps, strict=True)], axis=0
        )
        self._owners, self._expand = self.margin.owners, None
        if steps[0].codes is not None:
            codes = np.array(steps[0].codes)
            widths = np.maximum(codes, 1)
            self._owners = self._owners.repeat(widths)
            self._expand = ExpandOneHot(np.append(0, widths.cumsum()), codes > 0, csr=True)
        self._background = self._terms(background)
        # Measured from the first row, the mean of a constant input is exactly that constant.
        self._mean = self._background[0] + (self._background - self._background[0]).mean(axis=0)

    @property
    def cells(self) -> int:
        return int(self._mean.size)

    def _terms(self, table: Table) -> Floats:
        """Rows by inputs by outputs: what each input adds."""
        x: Any = self.margin.prepared(table)
        if self._expand:
            x = self._expand.run(x)
        out = np.zeros((len(table), self.inputs, self._weights.shape[1]))
        sampling_kernels.add_terms(x.starts, x.columns, x.values, self._owners, self._weights, out)
        return out

    def values(self, table: Table, outputs: Indices) -> Floats:
        values: Floats = (self._terms(table) - self._mean)[np.arange(len(table)), :, outputs]
        values[outputs < 0] = 0
        return values

    def walk(self, table: Table, walks: Walks, changes: Floats) -> None:
        sampling_kernels.walk_terms(self._terms(table), self._background, walks.joiners, changes)

    def dividends(self, row: Table, players: Indices, out: Floats) -> None:
        out[:, 1 << np.arange(len(players))] += (self._terms(row) - self._background)[:, players].T


class TreeSum(Sum):
    def __init__(self, margins: Sequence[Margin], weights: Sequence[float], background: Table) -> None:
        super().__init__(margins, background)
        steps = [margin.step for margin in margins if isinstance(margin.step, Trees)]
        read = np.concatenate([np.column_stack([step.columns, step.codes]) for step in steps])
        features, found = np.unique(read, axis=0, return_inverse=True)
        self._columns, self._codes = np.ascontiguousarray(features.T)
        self._coded, self._select = self._codes.max() >= 0, None
        if steps[0].csr:
            columns, self._columns = np.unique(self._columns, return_inverse=True)
            places = np.full(steps[0].width, -1, np.int32)
            places[columns] = np.arange(len(columns))
            self._select = SparseSelect(places, len(columns))
        # The background is repeated to fill its words, so that walks from it can fill their lanes.
        filled = self._features(background)[np.arange(WORDS * CHUNK) % self.starts]
        roots, nodes, cuts, values = _joined(steps, weights, found.ravel())
        players = self.margin.owners[features[:, 0]].astype(np.int64)
        depth = max(len(levels_of(step)) for step in steps) - 1
        # The cached paths have no values, so they serve every revision of an ensemble, whatever its weights.
        paths = cache.layout(_paths, roots, nodes, cuts, players, np.ascontiguousarray(filled.T), depth)
        self._paths = paths._replace(values=values)
        self._everyone = np.packbits(np.arange(WORDS * CHUNK) < self.starts, bitorder="little").view(np.int64)

    @property
    def cells(self) -> int:
        return len(self._codes)

    def _features(self, table: Table) -> Floats:
        x = self.margin.prepared(table)
        if self._select:
            x = Densify().run(self._select.run(x))
        taken: Floats = x.take(self._columns, axis=1)
        return np.where(self._codes < 0, taken, taken == self._codes) if self._coded else taken

    def values(self, table: Table, outputs: Indices) -> Floats:
        x, arguments = self._features(table), (*self._paths, self._everyone, chances())
        if len(x) < FEW_ROWS:
            out = np.zeros((len(x), self.inputs))
            exact_kernels.explain_rows(*arguments, x, outputs, out)
            return out / self.starts
        out = np.zeros((self.inputs, len(x)))
        exact_kernels.explain_batch(*arguments, np.ascontiguousarray(x.T), outputs, out)
        return out.T / self.starts

    def walk(self, table: Table, walks: Walks, changes: Floats) -> None:
        paths = self._paths
        margin_kernels.walk_rows(
            *paths[:5], paths.values, paths.depth, *walks.in_lanes, self._features(table), changes
        )

    def dividends(self, row: Table, players: Indices, out: Floats) -> None:
        bits = np.zeros(self.inputs, np.int64)
        bits[players] = 1 << np.arange(len(players))
        margin_kernels.add_dividends(*self._paths, self._everyone, bits, self._features(row), out)


def _joined(steps: Sequence[Trees], weights: Sequence[float], features: Indices) -> list[NDArray[Any]]:
    """The roots, nodes, cuts and weighted values of all trees. `features` renumbers each step's in turn."""
    parts = []
    first_node = first_cut = first_value = first_feature = 0
    for step, weight in zip(steps, weights, strict=True):
        trees, splits = len(step.outputs), step.features >= 0
        nodes = np.full((len(splits), 4), -1, np.int64)
        nodes[splits, 0] = features[first_feature + step.features[splits]]
        nodes[splits, 1] = first_node + trees + 2 * np.arange(len(step.cut_counts))
        nodes[splits, 2] = 4 * step.cut_counts.astype(np.int64) + 2 * step.missing_right
        nodes[splits, 3] = first_cut + step.cut_counts.cumsum() - step.cut_counts
        nodes[~splits, 1] = first_value + step.leaves
        roots = np.column_stack([first_node + np.arange(trees), step.outputs])
        parts.append((roots, nodes, step.cuts, step.values.astype(np.float64) * (weight / step.divisor)))
        first_node, first_cut = first_node + len(nodes), first_cut + len(step.cuts)
        first_value, first_feature = first_value + len(step.values), first_feature + len(step.columns)
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _paths(
    roots: NDArray[np.int64],
    nodes: NDArray[np.int64],
    cuts: Floats,
    players: NDArray[np.int64],
    background: Floats,
    depth: int,
) -> Paths:
    count = len(nodes) - len(roots)
    edges, passing, thresholds = (
        np.empty((count, 8), np.int32),
        np.empty((count, WORDS), np.int64),
        np.empty(count),
    )
    leaves = np.zeros((count // 2 + len(roots), 4), np.int32)
    lasts = np.empty(len(leaves) * min(depth, len(set(players))), np.int32)
    used = path_kernels.trace_paths(
        roots, nodes, cuts, players, background, edges, passing, thresholds, leaves, lasts
    )
    return Paths(edges, passing, thresholds, cuts, leaves, lasts[:used].copy(), np.empty((0, 0)), depth)


@functools.cache
def chances() -> Floats:
    """At [f, g], the chance that in a random order a player joins last of g, and before f others."""
    sizes = range(MOST_PLAYERS + 2)
    return np.array([[g and 1 / (g * math.comb(f + g, g)) for g in sizes] for f in sizes])

"""Helpers for the importers of trees: from `Nodes`, which point to their children, to the `Trees` step.

A cut is the largest float64 that still goes left, so every library's casts and comparisons become the one
test `cut < value`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ensembles.engine.flow import Flow, FlowColumn, Matrix, Unsupported
from ensembles.engine.groups import Array, starts_of
from ensembles.engine.step import Step
from ensembles.engine.steps.columnwise import Columnwise, identity_exprs
from ensembles.engine.steps.compose import chain
from ensembles.engine.steps.conversions import as_dense, require_numbers
from ensembles.engine.steps.float32_cuts import at_most_float32
from ensembles.engine.steps.trees import Trees


def below_float32(limits: Array) -> Matrix:
    """The cuts for `float32(x) < limit`."""
    return at_most_float32(np.nextafter(limits.astype(np.float64), -np.inf))


def runs(codes: Array) -> Matrix:
    """For each run of consecutive codes, its first code and the one after its last, in ascending order."""
    return np.setxor1d(codes, codes + 1).astype(np.float64)


def set_bits(words: Array) -> Array:
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


@dataclass
class Nodes:
    """The nodes of all trees, one tree after another and each root first. Importers edit them in place."""

    sizes: Array  # the number of nodes in each tree
    features: Array  # the original's column that a node splits on; below 0 for a leaf
    left: Array  # the children's indices, counted from the root of their tree
    right: Array
    cuts: Matrix
    missing_right: Array
    multiple_cuts: dict[int, Matrix] = field(default_factory=dict)  # the splits with more cuts than one

    def send_right(self, node: int, cuts: Matrix) -> None:
        """Make a split send right the values between its cuts 1 and 2, 3 and 4, and so on."""
        self.multiple_cuts[node] = cuts if len(cuts) else np.array([np.inf])

    def send_left(self, node: int, cuts: Matrix) -> None:
        """Like `send_right`, but the values between the pairs of cuts go left, and all others right."""
        self.send_right(node, cuts)
        self.swap(node)

    def swap(self, nodes: Array | int) -> None:
        self.left[nodes], self.right[nodes] = self.right[nodes], self.left[nodes]
        self.missing_right[nodes] = ~self.missing_right[nodes]

    def goes_right(self, value: float) -> Array:
        right = self.cuts < value
        for node, cuts in self.multiple_cuts.items():
            right[node] = np.searchsorted(cuts, value) % 2
        return right

    def as_missing(self, low: float, high: float, where: Array | bool = True) -> None:
        """Make the values in (low, high] go the same way as missing ones. No cut may lie between them."""
        misrouted = where & (self.features >= 0) & (self.goes_right(high) != self.missing_right)
        for node in np.flatnonzero(misrouted).tolist():
            self.multiple_cuts[node] = np.sort([*self.multiple_cuts.get(node, [self.cuts[node]]), low, high])

    def simplify(self, binary: Array) -> None:
        """Reduce to a single cut each split marked in `binary`, whose column is only ever 0 or 1."""
        zero, one = self.goes_right(0), self.goes_right(1)
        self.swap(np.flatnonzero(binary & zero))
        self.missing_right[binary] = False
        self.cuts[binary] = np.where(zero != one, 0.5, np.inf)[binary]
        self.multiple_cuts = {node: cuts for node, cuts in self.multiple_cuts.items() if not binary[node]}

    def by_level(self) -> Array:
        """The nodes' indices in breadth-first order across all trees, as `Trees` stores them."""
        starts = starts_of(self.sizes)
        first, levels, count = np.repeat(starts[:-1], self.sizes), [starts[:-1]], 0
        while len(splits := levels[-1][self.features[levels[-1]] >= 0]):
            children = np.column_stack([self.left[splits], self.right[splits]])
            levels.append((first[splits, None] + children).ravel())
            if (count := count + children.size) > len(first):
                raise Unsupported("its nodes do not form trees")
        return np.concatenate(levels)


def trees_of(
    nodes: Nodes,
    values: Array,
    flow: Flow,
    *,
    outputs: Array | None = None,
    base: Array | None = None,
    divisor: float = 1.0,
) -> Trees:
    """Build the `Trees` step.

    `values` has a row for each leaf, in the order of the nodes. Its dtype is the one that sums are rounded
    to. `outputs` names the output that each tree adds to, which is the first by default.
    """
    require_numbers(flow)
    if not len(nodes.sizes):
        raise Unsupported("it has no trees")
    if nodes.features.max() >= flow.width:
        raise Unsupported("it reads more columns than it is given")
    columns, codes = flow.places
    if flow.has("code"):
        nodes.simplify((nodes.features >= 0) & (codes[np.maximum(nodes.features, 0)] >= 0))
    order = nodes.by_level()
    is_split = nodes.features[order] >= 0
    splits = order[is_split]
    used = np.bincount(nodes.features[splits], minlength=flow.width) > 0
    features = np.full(len(order), -1, np.int32)
    features[is_split] = (np.cumsum(used) - 1)[nodes.features[splits]]

    counts = np.ones(len(nodes.cuts), np.int32)
    counts[list(nodes.multiple_cuts)] = [len(cuts) for cuts in nodes.multiple_cuts.values()]
    cuts = np.repeat(nodes.cuts[splits], counts[splits])
    if nodes.multiple_cuts:
        multiple_cuts = np.isin(splits, list(nodes.multiple_cuts))
        found = [nodes.multiple_cuts[node] for node in splits[multiple_cuts].tolist()]
        cuts[np.repeat(multiple_cuts, counts[splits])] = np.concatenate([[], *found])

    values, rows = _distinct(values)
    outputs = np.zeros(len(nodes.sizes)) if outputs is None else outputs
    return Trees(
        width=len(flow.columns),
        csr=flow.csr,
        columns=columns[used].astype(np.int32),
        codes=codes[used].astype(np.int32),
        features=features,
        missing_right=nodes.missing_right[splits],
        cut_counts=counts[splits],
        cuts=cuts,
        leaves=rows[(np.cumsum(nodes.features < 0) - 1)[order[~is_split]]].astype(np.int32),
        values=values,
        outputs=outputs.astype(np.int32),
        base=np.zeros(int(outputs.max() + 1) * values.shape[1]) if base is None else base.astype(np.float64),
        divisor=float(divisor),
    )


def _distinct(values: Array) -> tuple[Array, Array]:
    """Deduplicate rows, since most leaves of a forest repeat. Returns the kept rows and each row's index.

    Rows are grouped by a random projection, which is faster than sorting them, and then compared exactly.
    """
    fingerprints = np.einsum("ij,j->i", values, np.random.default_rng(0).random(values.shape[1]))
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    same = (values == values[first][group]).all(axis=1)
    kept, rows = np.unique(np.where(same, first[group], np.arange(len(values))), return_inverse=True)
    return values[kept], rows


def joined(parts: Iterable[Any], dtype: Any = None) -> Array:
    return np.concatenate([np.asarray(part, dtype) for part in parts])


def encoded(
    flow: Flow, categories: Mapping[int, Sequence[Any]], *, finite: bool = False
) -> tuple[Step, Flow]:
    """The step that replaces these columns' categories by their positions, and unknown ones by NaN."""
    if not categories:
        return chain(), flow
    steps, flow = as_dense(flow)
    exprs, columns = identity_exprs(flow), list(flow.columns)
    for j, known in categories.items():
        codes = {category: code for code, category in enumerate(known) if category == category}
        missing = codes.pop(None, math.nan)
        expr = exprs[j].finite(allow_nan=True) if finite and not columns[j].raw else exprs[j]
        exprs[j] = expr.recode(columns[j], codes, math.nan, missing)
        columns[j] = FlowColumn(origin=columns[j].origin)
    return chain(*steps, Columnwise.of(exprs)), flow.replace(columns=tuple(columns))

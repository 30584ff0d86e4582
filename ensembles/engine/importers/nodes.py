"""What the importers of trees share: from nodes that point to their children, to the `Trees` step.

A cut is the largest float64 that still goes left, so a library's casts and comparisons all become one `<`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ensembles.engine.columns import Columns, lanes_of
from ensembles.engine.compose import chain
from ensembles.engine.flow import Column, Flow, Matrix, Unsupported
from ensembles.engine.forms import as_dense, require_numbers
from ensembles.engine.step import Step
from ensembles.engine.tree_layout import Array, starts_of
from ensembles.engine.trees import Trees


def at_most_float32(limits: Array) -> Matrix:
    """The cuts for `float32(x) <= limit`."""
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        low = limits.astype(np.float32)
        low = np.where(low > limits, np.nextafter(low, -np.inf), low)
        neighbours = np.clip(np.array([low, np.nextafter(low, np.inf)], np.float64), -(2.0**128), 2.0**128)
        middle = neighbours.mean(axis=0)
        cuts = np.where(middle.astype(np.float32) > low, np.nextafter(middle, -np.inf), middle)
    return np.where(low == np.inf, np.inf, cuts)


def below_float32(limits: Array) -> Matrix:
    """The cuts for `float32(x) < limit`."""
    return at_most_float32(np.nextafter(limits.astype(np.float64), -np.inf))


def runs(codes: Array) -> Matrix:
    """Where each run of consecutive codes starts, and one past its end."""
    return np.setxor1d(codes, codes + 1).astype(np.float64)


def set_bits(words: Array) -> Array:
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


@dataclass
class Nodes:
    """The nodes of all trees, one tree after another and each root first. Importers edit them in place."""

    sizes: Array  # of each tree
    features: Array  # the original's column; below 0 for a leaf
    left: Array  # counted within the tree
    right: Array
    cuts: Matrix
    missing_right: Array
    several: dict[int, Matrix] = field(default_factory=dict)  # the splits with more cuts than one

    def send_right(self, node: int, cuts: Matrix) -> None:
        """Values between the first cut and the second, the third and the fourth and so on go right."""
        self.several[node] = cuts if len(cuts) else np.array([np.inf])

    def send_left(self, node: int, cuts: Matrix) -> None:
        """Such values go left, and all others right."""
        self.send_right(node, cuts)
        self.swap(node)

    def swap(self, nodes: Array | int) -> None:
        self.left[nodes], self.right[nodes] = self.right[nodes], self.left[nodes]
        self.missing_right[nodes] = ~self.missing_right[nodes]

    def goes_right(self, value: float) -> Array:
        right = self.cuts < value
        for node, cuts in self.several.items():
            right[node] = np.searchsorted(cuts, value) % 2
        return right

    def as_missing(self, low: float, high: float, where: Array | bool = True) -> None:
        """Send the values above `low` and up to `high`, which no cut separates, where missing ones go."""
        astray = where & (self.features >= 0) & (self.goes_right(high) != self.missing_right)
        for node in np.flatnonzero(astray).tolist():
            self.several[node] = np.sort([*self.several.get(node, [self.cuts[node]]), low, high])

    def simplify(self, binary: Array) -> None:
        """Give one cut to each of these splits, whose column is only ever 0 or 1."""
        zero, one = self.goes_right(0), self.goes_right(1)
        self.swap(np.flatnonzero(binary & zero))
        self.missing_right[binary] = False
        self.cuts[binary] = np.where(zero != one, 0.5, np.inf)[binary]
        self.several = {node: cuts for node, cuts in self.several.items() if not binary[node]}

    def by_level(self) -> Array:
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
    """`values` has a row for each leaf, in the order of the nodes, and the type that sums are rounded to.

    Each tree adds to the first outputs, unless `outputs` names another run of them.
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
    counts[list(nodes.several)] = [len(cuts) for cuts in nodes.several.values()]
    cuts = np.repeat(nodes.cuts[splits], counts[splits])
    if nodes.several:
        several = np.isin(splits, list(nodes.several))
        found = [nodes.several[node] for node in splits[several].tolist()]
        cuts[np.repeat(several, counts[splits])] = np.concatenate([[], *found])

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
    """Fewer rows, and which of them each row is. Most leaves of a forest hold one of a few."""
    prints = np.einsum("ij,j->i", values, np.random.default_rng(0).random(values.shape[1]))
    _, first, group = np.unique(prints, return_index=True, return_inverse=True)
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
    lanes, columns = lanes_of(flow), list(flow.columns)
    for j, known in categories.items():
        codes = {category: code for code, category in enumerate(known) if category == category}
        missing = codes.pop(None, math.nan)
        lane = lanes[j].finite(allow_nan=True) if finite and not columns[j].raw else lanes[j]
        lanes[j] = lane.recode(columns[j], codes, math.nan, missing)
        columns[j] = Column(origin=columns[j].origin)
    return chain(*steps, Columns.of(lanes)), flow.but(columns=tuple(columns))

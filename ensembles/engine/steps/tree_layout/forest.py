"""`Forest`: the structure of a stored `Trees` step, from which each kernel's layout is derived."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ensembles.engine.groups import Array, stable_order, starts_of

Fields: TypeAlias = dict[str, Any]  # some of the fields of a `TreePlan`


class Forest(NamedTuple):
    """The validated structure of all trees. Split k is `node[k]`, with children `left[k]` and the next."""

    node: Array
    left: Array
    levels: list[slice]  # the splits at each depth
    tree: Array  # each node's tree, numbered in the kernels' order
    trees: int
    feature: Array
    missing_right: Array
    cut_starts: Array
    ranks: Array  # each cut's index among the distinct cuts of its feature
    cuts: Array
    edges: Array
    zero_ranks: Array  # for each feature, the rank of the value 0

    @classmethod
    def of(
        cls,
        feature_count: int,
        features: Array,
        missing_right: Array,
        cut_counts: Array,
        cuts: Array,
        outputs: Array,
    ) -> "Forest":
        """The arrays are those of `Trees`."""
        node, count = np.flatnonzero(features >= 0), len(outputs)
        left = count + 2 * np.arange(len(node))
        levels: list[slice] = []
        tree, stop = np.empty(len(features), np.int64), count
        # Trees keep their order within an output, since the order of a sum shows in its last bits.
        tree[stable_order(outputs)] = np.arange(count)
        while (end := int(np.searchsorted(node, stop))) > (start := levels[-1].stop if levels else 0):
            levels.append(slice(start, end))
            tree[stop : count + 2 * end] = np.repeat(tree[node[start:end]], 2)
            stop = count + 2 * end
        edges, cuts, ranks = _rank_cuts(np.repeat(features[node], cut_counts), cuts, feature_count)
        zero_ranks = np.diff(starts_of(cuts < 0)[edges])
        splits = features[node].astype(np.int64), missing_right != 0, starts_of(cut_counts), ranks
        return cls(node, left, levels, tree, count, *splits, cuts, edges, zero_ranks)

    def number_leaves(self, kept: Array) -> tuple[Array, Array, Array]:
        """Number each tree's leaves from the left, treating every split that is not `kept` as a leaf.

        Returns the number of leaves below each node, the number of each node's leftmost leaf within its tree,
        and where each tree's leaves start among those of all trees.
        """
        size, low = np.ones_like(self.tree), np.zeros_like(self.tree)
        for level in reversed(self.levels):
            left = self.left[level]
            size[self.node[level]] = np.where(kept[level], size[left] + size[left + 1], 1)
        for level in self.levels:
            left, first = self.left[level], low[self.node[level]]
            low[left], low[left + 1] = first, first + size[left]
        return size, low, starts_of(size[np.argsort(self.tree[: self.trees])])


def _rank_cuts(owners: Array, cuts: Array, features: int) -> tuple[Array, Array, Array]:
    """Sort each feature's distinct cuts. Returns `edges`, those cuts, and the rank of each given cut.

    `edges` includes a spare last feature, which has no cuts.
    """
    order = np.argsort(cuts)
    order = order[stable_order(owners[order])]
    owner, cut = owners[order], cuts[order].astype(np.float64)
    new = np.ones(len(cut), bool)
    new[1:] = (owner[1:] != owner[:-1]) | (cut[1:] != cut[:-1])
    edges = starts_of(np.bincount(owner[new], minlength=features + 1))
    ranks = np.empty(len(cut), np.int64)
    ranks[order] = np.cumsum(new) - 1 - edges[owner]
    return edges, cut[new], ranks

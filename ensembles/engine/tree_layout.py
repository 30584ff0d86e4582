"""From stored trees to the arrays that the tree kernels read.

`lay_out` first checks the stored arrays, then builds every index itself, so no file can steer a kernel
outside its memory. It works on all trees at once, level by level.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.kernels.bits import BLOCK, WORDS
from ensembles.engine.kernels.trees import EVERYONE, GROUP, MAX_SETS, NOBODY, SEGMENT, SPANNING
from ensembles.errors import BuildError

Array: TypeAlias = NDArray[Any]


class Walk(NamedTuple):
    nodes: Array
    blank: Array  # the keys of a row of zeros
    child_bits: int
    key_shift: int


class Sweep(NamedTuple):
    tests: Array  # for each operation, the lowest place that passes
    moves: Array  # and its working sets: the result, what those that pass get, what the others get
    segments: Array  # where each segment's operations start
    places: Array
    sets: int  # the most that a block's rows can need
    working_sets: int


class Layout(NamedTuple):
    edges: Array
    cuts: Array
    zero_ranks: Array
    trees: Array  # by output, filled up to whole groups with trees that add nothing
    values: Array  # by leaf; or by `value_rows` of the leaf, if a leaf has more than two
    value_rows: Array
    base: Array
    depth: float  # the steps of all a row's paths, if it went either way with equal chance at equal sizes
    walk: Walk
    sweep: Sweep | None  # None if a tree is too large for it


class _Splits(NamedTuple):
    """Every split, in level order."""

    node: Array
    feature: Array
    missing_right: Array
    cut_starts: Array  # one more than there are splits
    ranks: Array  # each cut's place among its feature's
    tree: Array
    low: Array  # the first leaf below it, counted within its tree
    middle: Array  # the first leaf below its right child
    high: Array  # one past the last


def require(condition: Any, rule: str) -> None:
    if not condition:
        raise BuildError(
            f"The stored trees are damaged: {rule}. Build the version again.", code="damaged_file"
        )


def within(indices: Array, low: int, high: int) -> bool:
    return indices.dtype.kind == "i" and bool(((indices >= low) & (indices < high)).all())


def starts_of(counts: Array) -> Array:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def spread(counts: Array) -> tuple[Array, Array]:
    """For items that come `counts[i]` to an owner: each item's owner, and its place among that owner's."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - starts_of(counts)[owner]


def lay_out(
    features: Array,
    missing_right: Array,
    cut_counts: Array,
    cuts: Array,
    leaves: Array,
    values: Array,
    outputs: Array,
    base: Array,
    feature_count: int,
) -> Layout:
    """The arguments are the fields of `Trees`."""
    node, leaf = np.flatnonzero(features >= 0), np.flatnonzero(features < 0)
    count, width = len(outputs), values.shape[1]
    left = count + 2 * np.arange(len(node))
    require(count > 0 and len(features) == count + 2 * len(node) and (left > node).all(), "they are no trees")
    require(len(missing_right) == len(cut_counts) == len(node) and len(leaves) == len(leaf), "sizes differ")
    require(within(features, -1, feature_count), "a split has no feature")
    require(within(cut_counts, 1, len(cuts) + 1) and cut_counts.sum() == len(cuts), "a split has no cuts")
    require(within(leaves, 0, len(values)), "a leaf has no values")
    require(width > 0 and len(base) % width == 0 and within(outputs, 0, len(base) // width), "no such output")

    levels, stop = [], count
    while (end := int(np.searchsorted(node, stop))) > (start := levels[-1].stop if levels else 0):
        levels.append(slice(start, end))
        stop = count + 2 * end
    size = np.ones(len(features), np.int64)
    for level in reversed(levels):
        size[node[level]] = size[left[level]] + size[left[level] + 1]
    # Trees keep their order within an output, since the order of a sum shows in its last bits.
    per_output = np.bincount(outputs)
    output, place = spread(per_output)
    filled = -(-per_output // GROUP) * GROUP
    tree, low = np.empty_like(size), np.zeros_like(size)
    tree[np.argsort(outputs, kind="stable")] = starts_of(filled)[output] + place
    for level in levels:
        parent, child = node[level], left[level]
        tree[child] = tree[child + 1] = tree[parent]
        low[child], low[child + 1] = low[parent], low[parent] + size[child]

    sizes = np.ones(filled.sum(), np.int64)
    sizes[tree[:count]] = size[:count]
    first_leaves = starts_of(sizes)
    numbers = first_leaves[tree[leaf]] + low[leaf]
    lanes = width if width <= 2 else -(-width // 8) * 8
    table = np.pad(values, ((0, 1), (0, lanes - width)))
    value_rows = np.full(first_leaves[-1], len(values), np.int32)
    value_rows[numbers] = leaves
    if width <= 2:
        table, value_rows = table[value_rows], value_rows[:0].copy()

    edges, distinct, ranks = _rank_cuts(np.repeat(features[node], cut_counts), cuts, feature_count)
    zero_ranks = np.diff(starts_of(distinct < 0)[edges])
    bounds = low[node], low[left + 1], low[node] + size[node]
    splits = _Splits(
        node, features[node], missing_right != 0, starts_of(cut_counts), ranks, tree[node], *bounds
    )
    fillers = np.setdiff1d(np.arange(len(sizes)), tree[:count])
    roots, walk = _walk(splits, tree, leaf, numbers, fillers, first_leaves, edges, zero_ranks)
    trees = np.column_stack([roots, first_leaves[:-1], sizes - 1, spread(filled)[0]]).astype(np.int32)
    base = np.pad(base.astype(np.float64).reshape(-1, width), ((0, 0), (0, lanes - width))).ravel()
    depth = float((size[node] / sizes[tree[node]]).sum())
    sweep = _sweep(splits, sizes - 1, edges, zero_ranks)
    return Layout(edges, distinct, zero_ranks, trees, table, value_rows, base, depth, walk, sweep)


def _rank_cuts(owners: Array, cuts: Array, features: int) -> tuple[Array, Array, Array]:
    """Each feature's distinct cuts, with a spare feature at the end, and each cut's place among them."""
    order = np.argsort(cuts)
    order = order[_stable_order(owners[order])]
    owner, cut = owners[order], cuts[order].astype(np.float64)
    new = np.ones(len(cut), bool)
    new[1:] = (owner[1:] != owner[:-1]) | (cut[1:] != cut[:-1])
    counts = np.bincount(owner[new], minlength=features + 1)
    require(counts[:-1].all(), "a feature has no split")
    edges = starts_of(counts).astype(np.int32)
    ranks = np.empty(len(cut), np.int64)
    ranks[order] = np.cumsum(new) - 1 - edges[owner]
    return edges, cut[new], ranks


def _stable_order(keys: Array) -> Array:
    """NumPy sorts in linear time where the keys fit in 16 bits."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")


def _walk(
    splits: _Splits,
    tree: Array,
    leaf: Array,
    numbers: Array,
    fillers: Array,
    first_leaves: Array,
    edges: Array,
    zero_ranks: Array,
) -> tuple[Array, Walk]:
    """Nodes tree by tree, siblings adjacent. A split of several cuts becomes a binary search among them,
    which ends in copies of its children."""
    count = len(tree) - 2 * len(splits.node)
    tree = np.concatenate([tree, fillers])
    leaf = np.concatenate([leaf, len(tree) - len(fillers) + np.arange(len(fillers))])
    numbers = np.concatenate([numbers, first_leaves[fillers]])
    order = _stable_order(tree)
    moved = np.empty_like(order)
    moved[order] = np.arange(len(order))
    left, counts = moved[count + 2 * np.arange(len(splits.node))], np.diff(splits.cut_starts)
    total = len(tree) + 2 * int(counts[counts > 1].sum())
    channels = 2 * (len(edges) - 1)
    child_bits = total.bit_length()
    shift = child_bits + int(max(first_leaves[-1], np.diff(edges).max()) + 1).bit_length()
    if shift + channels.bit_length() > 63 or child_bits > 31:
        raise OverflowError("it has too many nodes")

    def test(split: Array, cut: Array, child: Array) -> Array:
        # NaN must end beside the first cut, on the side that the split names.
        channel = 2 * splits.feature[split].astype(np.int64) + (splits.missing_right[split] & (cut == 0))
        return np.asarray(
            channel << shift | splits.ranks[splits.cut_starts[split] + cut] << child_bits | child
        )

    nodes = np.empty(total, np.int64)
    nodes[moved[leaf]] = channels - 1 << shift | numbers << child_bits | moved[leaf]
    nodes[moved[splits.node]] = test(np.arange(len(left)), np.zeros_like(left), left)
    split = np.flatnonzero(counts > 1)
    at, low, high, used, copies = (
        moved[splits.node[split]],
        np.zeros_like(split),
        counts[split],
        len(tree),
        [],
    )
    while len(split):
        middle, child = (low + high) // 2, used + 2 * np.arange(len(split))
        nodes[at], used = test(split, middle, child), used + 2 * len(split)
        split, at = np.tile(split, 2), np.concatenate([child, child + 1])
        low, high = np.concatenate([low, middle + 1]), np.concatenate([middle, high])
        done = low == high
        copies.append((at[done], left[split[done]] + low[done] % 2))
        split, at, low, high = split[~done], at[~done], low[~done], high[~done]
    for at, source in copies:
        nodes[at] = nodes[source]
    blank = np.arange(channels) << shift | np.repeat(zero_ranks, 2) << child_bits
    return starts_of(np.bincount(tree))[:-1], Walk(nodes, blank, child_bits, shift)


def _sweep(splits: _Splits, tree_splits: Array, edges: Array, zero_ranks: Array) -> Sweep | None:
    """One operation for each cut, parents first. Gap g lies after leaf g, and belongs to segment g // SEGMENT.

    A split whose subtree spans segments is worked out before its tree's first segment, kept aside, and copied
    in when its own segment comes. A further cut of a split hands the rows beyond it back to the other side.
    """
    tree, gap = splits.tree, splits.middle - 1
    spans = splits.low // SEGMENT != (splits.high - 2) // SEGMENT
    spanning = np.flatnonzero(spans)
    spanning = spanning[_stable_order(tree[spanning])]
    slot = gap % SEGMENT
    slot[spanning] = SPANNING + spread(np.bincount(tree[spanning]))[1]
    working = max(int(slot.max(initial=0)) + 1, SPANNING)
    if working > MAX_SETS or tree_splits.max() >= 2**16:
        return None
    first_gap, first_segment = starts_of(tree_splits)[tree], starts_of(-(-tree_splits // SEGMENT))
    slot_of = np.zeros(len(gap) + 1, np.int64)
    slot_of[first_gap + gap] = slot
    before = np.where(splits.low == 0, EVERYONE, slot_of[first_gap + splits.low - 1])
    after = np.where(splits.high > tree_splits[tree], NOBODY, slot_of[first_gap + splits.high - 1])
    segment = first_segment[tree] + gap // SEGMENT

    ranks = np.diff(edges) + 2  # with NaN's
    first_places = 32 * starts_of(-(-ranks // 32))
    places = np.column_stack([first_places, np.append(first_places[:-1] + 1 + zero_ranks, 0)])
    split, cut = spread(np.diff(splits.cut_starts))
    second_half = first_places[-1] * (splits.missing_right[split] & (cut == 0))
    tests = first_places[splits.feature[split]] + 2 + splits.ranks + second_half
    passing = np.where(cut % 2, after[split], before[split])
    moves = np.column_stack([slot[split], passing, np.where(cut, slot[split], after[split])])
    copies = np.column_stack([gap[spanning] % SEGMENT, slot[spanning], slot[spanning]])

    when = np.concatenate([np.where(spans, first_segment[tree], segment)[split], segment[spanning]])
    order = _stable_order(when)
    return Sweep(
        np.concatenate([tests, np.full(len(spanning), 2)]).astype(np.int32)[order],
        (np.concatenate([moves, copies]) * WORDS).astype(np.uint16)[order],
        starts_of(np.bincount(when, minlength=first_segment[-1])),
        places.astype(np.int32),
        2 * int((np.minimum(ranks, BLOCK + 1) + 1).sum()),
        working,
    )

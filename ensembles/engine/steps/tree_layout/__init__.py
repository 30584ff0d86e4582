"""Derives the `TreePlan` that the tree kernels read from the fields of a stored `Trees` step.

`lay_out` first validates the stored arrays and then builds every index itself, so that no file can make a
kernel read outside its memory. It is vectorised over all trees, one level at a time.
"""

from typing import NamedTuple

import numpy as np

from ensembles.engine.flow import Unsupported
from ensembles.engine.groups import Array, group_positions, stable_order, starts_of
from ensembles.engine.kernels.tree_plan import BLOCK, FAN, TOP, TreePlan, pack
from ensembles.engine.kernels.tree_sweep import OVERREAD
from ensembles.engine.steps.tree_checks import damaged, validate
from ensembles.engine.steps.tree_layout.forest import Fields, Forest
from ensembles.engine.steps.tree_layout.sweep import method_fields, sweep_fields, swept_splits
from ensembles.flaws import Flaw


class TreeLayout(NamedTuple):
    """The packed `TreePlan`, and the sizes that `Trees` needs for scratch space and for its cost model."""

    packed: Array
    cuts: Array  # feature f has the ascending cuts[edges[f] : edges[f + 1]]
    edges: Array
    reads: int
    keys: int
    sums: int
    tests: int
    comparing: float  # about the nanoseconds that `compare_rows` takes for a block
    tail_steps: int
    moves: int
    most_exits: int
    index_words: int
    sets: int  # the most sets of rows that `sort_rows` can need for a block
    steps: float  # the splits that a row passes in all trees, if a tree's leaves are equally likely
    deep_steps: float  # how many of those lie below the swept top, and are left to the walk


def lay_out(
    width: int,
    csr: bool,
    columns: Array,
    codes: Array,
    features: Array,
    missing_right: Array,
    cut_counts: Array,
    cuts: Array,
    leaves: Array,
    values: Array,
    outputs: Array,
    base: Array,
    divisor: float,
) -> TreeLayout:
    """The arguments are the fields of `Trees`."""
    try:
        validate(
            width, columns, codes, features, missing_right, cut_counts, cuts, leaves, values, outputs, base
        )
    except Flaw as flaw:
        raise damaged(str(flaw)) from None
    forest = Forest.of(len(columns), features, missing_right, cut_counts, cuts, outputs)
    node, tree, cuts, edges = forest.node, forest.tree, forest.cuts, forest.edges
    leaf, leaf_width = np.flatnonzero(features < 0), values.shape[1]
    size, low, first_leaves = forest.number_leaves(np.ones(len(node), bool))
    top, tail_steps = swept_splits(forest, size, leaf_width)
    numbers = first_leaves[tree[leaf]] + low[leaf]
    rows = np.empty(len(leaf), np.int64)  # for each leaf from the left, its row of `values`
    rows[numbers] = leaves
    # Give each leaf its own row of values where that pays. The sweep finds a small tree's values by position.
    # A large tree's are faster to read side by side than shared, unless there are few distinct ones or each
    # is long.
    if size.max() <= TOP + 1 or (leaf_width == 1 and 16 * len(values) > len(leaves)):
        values, rows = values[rows], np.arange(len(rows))
    walking, positions = _walk_fields(forest, size, leaf, rows[numbers])
    sweeping = sweep_fields(forest, top, positions)
    methods, comparing = method_fields(sweeping, codes, ranked=not top.all())
    if top.all():
        sweeping["exits"] = rows
    adding = _sum_fields(values, np.sort(outputs), base, divisor)
    ranking = _input_fields(width, csr, columns, codes, cuts, edges) | _search_tree_fields(cuts, edges)
    plan = TreePlan(**ranking, **adding, **walking, **sweeping, **methods, tail_steps=tail_steps)

    shares = size[node] / np.diff(first_leaves)[tree[node]]
    sets = 2 * (np.minimum(np.diff(edges) + 2, BLOCK + 1) + 1).sum() + 1
    index_words = int(plan.places[-1, 0] // 32)
    sizes = (
        plan.read_count,
        plan.keys,
        plan.sums,
        len(plan.tests),
        comparing,
        tail_steps,
        len(plan.moves),
        plan.most_exits,
    )
    return TreeLayout(
        pack(plan),
        cuts,
        edges,
        *sizes,
        index_words,
        int(sets),
        float(shares.sum()),
        float(shares[~top].sum()),
    )


def _input_fields(width: int, csr: bool, columns: Array, codes: Array, cuts: Array, edges: Array) -> Fields:
    """The fields that map the input's columns and codes to features."""
    spare, plain, coded = len(columns), np.flatnonzero(codes < 0), np.flatnonzero(codes >= 0)
    column_features = np.full(width if csr else 0, spare)
    if csr:
        column_features[columns] = np.arange(spare)
    groups, group = np.unique(columns[coded], return_inverse=True)
    counts = np.zeros(len(groups), np.int64)
    np.maximum.at(counts, group, codes[coded] + 1)
    starts, one_ranks = starts_of(counts + 1), np.diff(starts_of(cuts < 1)[edges])
    hot = np.tile([spare, 0], (starts[-1], 1))
    hot[starts[group] + 1 + codes[coded]] = np.column_stack([coded, one_ranks[coded]])
    reads = np.hstack([[columns[plain], plain, 0 * plain], [groups, 2 * starts[:-1], counts]]).T
    sizes = {"read_count": len(reads), "hot_count": len(hot), "width": width, "features": spare + 1}
    sources = {"columns": columns, "codes": codes}
    return {"reads": reads, "hot": hot, "column_features": column_features, **sources, **sizes}


def _search_tree_fields(cuts: Array, edges: Array) -> Fields:
    """A static B+ tree over each feature's cuts, built from the bottom for all features at once.

    Each level ends in infinity, which stops a search.
    """
    counts, features = np.diff(edges), np.arange(len(edges) - 1)
    owners: list[Array] = []
    starts: list[Array] = []
    blocks, used, sizes = [], 0, counts // FAN + 1
    while len(features):
        first = FAN * starts_of(sizes)
        level, (owner, place) = np.full(first[-1], np.inf), group_positions(counts)
        level[first[owner] + place] = cuts
        blocks.append(level)
        owners.insert(0, features)
        starts.insert(0, used + first[:-1])
        used, more = used + first[-1], sizes > 1
        cuts, counts, features = level[FAN - 1 :: FAN][np.repeat(more, sizes)], sizes[more], features[more]
        sizes = -(-counts // FAN)
    owner, lowest = np.concatenate(owners), starts[-1]  # The lowest level has all of a feature's cuts.
    channels = np.arange(2 * len(lowest) + 1)
    return {
        "cuts": np.concatenate(blocks),
        "levels": np.concatenate(starts)[stable_order(owner)],
        "first_levels": starts_of(np.bincount(owner)),
        "cut_offsets": np.r_[lowest, lowest, lowest[-1]] - (channels << rank_bits(len(lowest))),
    }


def _sum_fields(values: Array, outputs: Array, base: Array, divisor: float) -> Fields:
    """The fields for adding up leaves, with each leaf's values padded to a size that vectors can load."""
    leaf_width, size = values.shape[1], values.itemsize
    unit = (size if leaf_width == 1 else 16 if leaf_width * size <= 16 else 64) // size
    lanes = -(-leaf_width // unit) * unit
    base = np.pad(base, (0, lanes - leaf_width)).astype(values.dtype)
    return {
        "trees": len(outputs),
        "outputs": outputs,
        "run_ends": np.searchsorted(outputs, outputs, side="right"),
        "values": np.pad(values, ((0, OVERREAD // size), (0, lanes - leaf_width))).reshape(-1).view(np.uint8),
        "lanes": lanes,
        "item_size": size,
        "base": np.tile(base.reshape(-1, lanes), -(-64 // (lanes * size))).reshape(-1).view(np.uint8),
        "sums": len(base),
        "divisor": np.array([divisor]),
    }


def rank_bits(features: int) -> int:
    """How many bits of a node are left for a cut's rank, beside the channel of one of so many features."""
    return 31 - (2 * features).bit_length()


def _walk_fields(forest: Forest, size: Array, leaf: Array, rows: Array) -> tuple[Fields, Array]:
    """The fields for the walk, and each node's position in `nodes`.

    Siblings are adjacent and the larger one's children follow them, so a path touches few cache lines. A
    split with several cuts becomes a binary search among them, which ends in copies of its children.
    """
    roots, node, left = forest.trees + forest.trees % 2, forest.node, forest.left
    pair = np.empty_like(size)  # where a node's children are
    first_nodes = roots + 2 * starts_of(size[np.argsort(forest.tree[: forest.trees])] - 1)
    pair[: forest.trees] = first_nodes[forest.tree[: forest.trees]]
    larger = left + (size[left + 1] > size[left])
    for level in forest.levels:
        first, large = pair[node[level]], larger[level]
        pair[large], pair[2 * left[level] + 1 - large] = first + 2, first + 2 * size[large]
    position = np.concatenate([forest.tree[: forest.trees], (pair[node, None] + [0, 1]).ravel()])

    counts, features = np.diff(forest.cut_starts), len(forest.edges) - 1
    used, shift = roots + 2 * len(node), rank_bits(features)
    total = used + 2 * int(counts[counts > 1].sum())
    if np.diff(forest.edges).max() >= 1 << shift or total >= 2**28:
        raise Unsupported("its trees have too many splits")

    def test(split: Array, cut: Array, child: Array) -> Array:
        # NaN must end up just left or just right of the first cut, as `missing_right` says.
        channel = forest.feature[split] + features * (forest.missing_right[split] & (cut == 0))
        return np.asarray(child << 32 | channel << shift | forest.ranks[forest.cut_starts[split] + cut])

    nodes = np.zeros(total, np.int64)
    nodes[position[leaf]] = position[leaf] << 32 | (2 * features << shift) + rows.astype(np.int64)
    nodes[position[node]] = test(np.arange(len(node)), np.zeros_like(node), pair[node])
    split, copies = np.flatnonzero(counts > 1), []
    at, low, high = position[node[split]], np.zeros_like(split), counts[split]
    while len(split):
        middle, child = (low + high) // 2, used + 2 * np.arange(len(split))
        nodes[at], used = test(split, middle, child), used + 2 * len(split)
        split, at = np.tile(split, 2), np.concatenate([child, child + 1])
        low, high = np.concatenate([low, middle + 1]), np.concatenate([middle, high])
        done = low == high
        copies.append((at[done], pair[node[split[done]]] + low[done] % 2))
        split, at, low, high = split[~done], at[~done], low[~done], high[~done]
    for at, source in copies:
        nodes[at] = nodes[source]
    blank = np.arange(2 * features) << shift | np.tile(forest.zero_ranks, 2)
    blank = np.pad(blank, (0, (int(rows.max()) >> shift) + 1))
    steps = len(forest.levels) if len(forest.levels) <= 8 else 3  # shallow trees are mostly full
    return {
        "nodes": nodes,
        "blank": blank,
        "keys": len(blank),
        "shift": shift,
        "first_steps": steps,
    }, position

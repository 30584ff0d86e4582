"""The sweep's part of a `TreePlan`: which splits are swept, their moves, and how each test is decided."""

import numpy as np

from ensembles.engine.groups import Array, group_positions, stable_order, starts_of
from ensembles.engine.kernels.tree_compare import BY_ORDINAL, BY_RANK, BY_VALUE
from ensembles.engine.kernels.tree_plan import BLOCK, TOP
from ensembles.engine.kernels.tree_sets import WORDS
from ensembles.engine.steps.tree_layout.forest import Fields, Forest

# Trees are swept whole up to this mean and this greatest number of leaves. In larger ones, most splits are
# reached by no row of a block, so only the top is swept.
_WHOLE_MEAN, _WHOLE_MOST = 1500, 8000
_MOST_TAIL_STEPS = 6  # below the top, up to which trees of limited depth are walked without checks


def swept_splits(forest: Forest, size: Array, leaf_width: int) -> tuple[Array, int]:
    """Which splits are swept, and the plan's `tail_steps`.

    Bushy trees of limited depth are swept for their first levels, if that saves more moves than it adds
    steps of the walk, each of which costs about 130. Other large trees are swept for the `TOP` splits with
    most leaves below, as most rows pass those.
    """
    tree, below = forest.tree[forest.node], size[forest.node]
    levels = TOP.bit_length()
    tail = max(len(forest.levels) - levels, 2)
    plain = leaf_width == 1 and len(forest.ranks) == len(tree)  # A split with several cuts takes more steps.
    if plain and tail <= _MOST_TAIL_STEPS and len(tree) > (TOP + 130 * (tail + 1)) * forest.trees:
        return np.arange(len(tree)) < forest.levels[levels].start, tail
    if size.max() <= _WHOLE_MOST and len(tree) <= _WHOLE_MEAN * forest.trees:
        return np.ones(len(tree), bool), 0
    order = stable_order(below.max(initial=0) - below)
    order = order[stable_order(tree[order])]
    top = np.empty(len(tree), bool)
    top[order] = group_positions(np.bincount(tree))[1] < TOP
    return top, 0


def sweep_fields(forest: Forest, top: Array, positions: Array) -> Fields:
    """The fields for the sweep: one move for each cut, parents first (see `tree_sweep._sweep_tree`).

    Each further cut of a split moves the rows above it back to the other side.
    """
    size, low, first_exits = forest.number_leaves(top)
    splits = np.flatnonzero(top)
    # Going from left to right, 128 leaves at a time, keeps the sets that are in use in the L1 cache.
    splits = splits[stable_order(low[forest.node[splits]] // 128)]
    splits = splits[stable_order(forest.tree[forest.node[splits]])]
    reached = np.concatenate([np.arange(forest.trees), forest.left[splits], forest.left[splits] + 1])
    ends = reached[size[reached] == 1]
    exits = np.empty(first_exits[-1], np.int64)
    exits[first_exits[forest.tree[ends]] + low[ends]] = positions[ends]

    owner, cut = group_positions(np.diff(forest.cut_starts)[splits])
    split = splits[owner]
    first_places, feature = 32 * starts_of((np.diff(forest.edges) + 33) // 32), forest.feature[split]
    rank = forest.ranks[forest.cut_starts[split] + cut]
    test = 2 * (first_places[feature] + 2 + rank) + (forest.missing_right[split] & (cut == 0))
    tests, first_uses, move_tests = np.unique(test, return_index=True, return_inverse=True)

    node, gap = forest.node[split], low[forest.left[split] + 1]
    before, after = low[node], low[node] + size[node]
    moves = WORDS * np.column_stack([gap, np.where(cut % 2, after, before), np.where(cut, gap, after)])
    levels = forest.tree[node] * _WHOLE_MOST + size[node]
    kept = np.flatnonzero(before == 0)
    symmetric = (2 * gap == before + after).all() and top.all() and not cut.any()
    symmetric = symmetric and len(np.unique(levels * len(tests) + move_tests)) == len(kept)
    if not symmetric:
        kept = np.arange(len(node))
    test_cuts = forest.cuts[(forest.edges[feature] + rank)[first_uses]]
    first_tests = np.searchsorted(tests, 2 * first_places)
    return {
        "places": np.column_stack([first_places, np.append(first_places[:-1] + 1 + forest.zero_ranks, 0)]),
        "tests": tests,
        "test_cuts": test_cuts,
        "tests_passed": np.bincount(tests >> 1, minlength=first_places[-1]).cumsum(),
        "first_tests": first_tests,
        "move_tests": move_tests[kept],
        "moves": moves[kept],
        "symmetric": symmetric,
        "first_moves": starts_of(np.bincount(forest.tree[node[kept]], minlength=forest.trees)),
        "first_exits": first_exits,
        "exits": exits,
        "most_exits": int(size.max()),
    }


def method_fields(sweeping: Fields, codes: Array, *, ranked: bool) -> tuple[Fields, float]:
    """The cheapest way to decide each feature's tests, and the nanoseconds that these take for a block.

    An ordinal decides a test exactly if the cut is the last float64 that rounds to its float32, as the cuts
    of every library that rounds its input are. If the values are `ranked` anyway, ranks cost nothing more.
    """
    cuts, first_tests = sweeping["test_cuts"], sweeping["first_tests"][:-1]
    with np.errstate(over="ignore", under="ignore"):
        narrow, following = cuts.astype(np.float32), np.nextafter(cuts, np.inf).astype(np.float32)
    inexact = np.diff(starts_of((narrow == following) & (cuts < np.inf))[first_tests]) > 0
    tests, ranking = np.diff(first_tests), 3.2 * BLOCK
    costs = np.empty((3, len(tests)))
    costs[BY_VALUE] = 100 + 36 * tests
    costs[BY_ORDINAL] = np.where(inexact, np.inf, 130 + 18 * tests)
    costs[BY_RANK] = np.where(codes >= 0, np.inf, ranking * (not ranked) + BLOCK + 4 * tests)
    bits = narrow.view(np.int32)
    fields = {
        "test_ordinals": np.where(bits < 0, -(bits & (2**31 - 1)), bits),
        "methods": costs.argmin(axis=0),
    }
    return fields, float(costs.min(axis=0).sum() + ranked * ranking * len(tests))

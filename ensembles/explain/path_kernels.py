"""The paths to the leaves of a sum of trees, from which kernels explain it by input.

A path's *players* are the inputs that its splits read. A row *passes* a player if it takes the path's side at
each of those splits. A synthetic row, made of the explained row and a background row, reaches the leaf if
each player comes from a row that passes it.

The trees are laid out as `Paths`, whose edges are in depth-first order. So a kernel visits them with one
loop, keeps its state by depth, and jumps over a subtree that no synthetic row reaches. Sets of background
rows are `WORDS` words of bits. Explained rows come as a matrix of the features that the splits read.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.kernels.jit import In1, In2, Out1, Out2, inner, kernel

WORDS = 2
MOST_PLAYERS = 62  # on one path, so that a set of them fits in a word

# The columns of `edges`. A player's SLOT is its place among the players of the path. AFTER is the first edge
# past this one's subtree. RULE holds the side, then the side of a missing value, then the number of cuts.
FEATURE, PLAYER, SLOT, DEPTH, AFTER, RULE, FIRST_CUT, LEAF = range(8)
# The columns of `leaves`: the row of `values`, the output that it adds to, and the leaf's span in `lasts`.
VALUE, OUTPUT, FIRST, PLAYERS = range(4)


class Paths(NamedTuple):
    edges: NDArray[np.int32]
    passing: NDArray[np.int64]  # for each edge, the background rows that pass its player down to there
    thresholds: NDArray[np.float64]  # for each edge, its first cut
    cuts: NDArray[np.float64]
    leaves: NDArray[np.int32]
    lasts: NDArray[np.int32]  # for each leaf and slot, the last edge on the path that has this player
    values: NDArray[np.float64]
    depth: int


@inner
def fails_edge(value: float, rule: int, threshold: float, cuts: Any, first: int) -> bool:
    """Whether a value takes the other side than an edge's."""
    right: Any = np.int64(value > threshold)
    if rule >= 8:
        low, high = first, first + (rule >> 2)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if cuts[middle] < value else (low, middle)
        right = low - first
    return bool(((right | (np.int64(value != value) & (rule >> 1))) ^ rule) & 1)


@kernel
def trace_paths(
    roots: In2[np.int64],
    nodes: In2[np.int64],
    cuts: In1[np.float64],
    players: In1[np.int64],
    background: In2[np.float64],
    edges: Out2[np.int32],
    passing: Out2[np.int64],
    thresholds: Out1[np.float64],
    leaves: Out2[np.int32],
    lasts: Out1[np.int32],
) -> int:
    """Fill the arrays of `Paths`. Returns how much of `lasts` it has used.

    A root is a node and its tree's output. A node is its feature (-1 for a leaf), its left child (or its row
    of `values`), its `RULE` without a side, and its first cut. `background` is features by rows.
    """
    slots, latest = np.full(players.max() + 1, -1), np.empty(len(players), np.int64)
    # For each depth: the node, the edge into it, the edge that this one hides in `latest`, and the next side.
    path = np.empty((len(nodes) // 2 + 2, 4), np.int64)
    edge = leaf = used = 0
    for tree in range(len(roots)):
        depth = count = 0
        path[0, 0], path[0, 3] = roots[tree, 0], 0
        while True:
            node, side = path[depth, 0], path[depth, 3]
            feature = nodes[node, 0]
            if feature >= 0 and side < 2:
                player, rule, first = players[feature], nodes[node, 2] | side, nodes[node, 3]
                if slots[player] < 0:
                    slots[player], latest[count] = count, -1
                    count += 1
                slot, threshold = slots[player], cuts[first] if rule >= 4 else np.inf
                for word in range(WORDS):
                    bits = np.int64(0)
                    for bit in range(64):
                        value = background[feature, 64 * word + bit]
                        bits |= np.int64(not fails_edge(value, rule, threshold, cuts, first)) << bit
                    passing[edge, word] = bits if latest[slot] < 0 else bits & passing[latest[slot], word]
                edges[edge, FEATURE], edges[edge, PLAYER], edges[edge, SLOT] = feature, player, slot
                edges[edge, DEPTH], edges[edge, RULE], edges[edge, FIRST_CUT] = depth, rule, first
                edges[edge, LEAF], thresholds[edge] = -1, threshold
                path[depth, 3] += 1
                depth += 1
                path[depth, 0], path[depth, 1] = nodes[node, 1] + side, edge
                path[depth, 2], path[depth, 3] = latest[slot], 0
                latest[slot] = edge
                edge += 1
                continue
            if not depth:
                break
            into = path[depth, 1]
            if feature < 0:
                edges[into, LEAF] = leaf
                leaves[leaf, VALUE], leaves[leaf, OUTPUT] = nodes[node, 1], roots[tree, 1]
                leaves[leaf, FIRST], leaves[leaf, PLAYERS] = used, count
                for slot in range(count):
                    lasts[used + slot] = latest[slot]
                leaf, used = leaf + 1, used + count
            edges[into, AFTER], latest[edges[into, SLOT]] = edge, path[depth, 2]
            if path[depth, 2] < 0:
                slots[edges[into, PLAYER]] = -1
                count -= 1
            depth -= 1
    return used


@inner
def next_leaf(
    edges: Any, passing: Any, thresholds: Any, cuts: Any, x: Any, i: int, states: Any, after: int
) -> int:
    """The first edge past `after` that leads to a leaf which some synthetic row for row i reaches, or -1.

    `states` holds, for each depth, the slots that row i has failed and the background rows that pass them
    all.
    """
    e = np.uint64(after + 1)
    while e < np.uint64(len(edges)):
        d, slot = np.uint64(edges[e, DEPTH]), edges[e, SLOT]
        value = x[np.uint64(i), np.uint64(edges[e, FEATURE])]
        fails = fails_edge(value, edges[e, RULE], thresholds[e], cuts, edges[e, FIRST_CUT])
        failed = states[d, 0] | np.int64(fails) << slot
        free = (failed >> slot & 1) - 1
        low, high = states[d, 1] & (passing[e, 0] | free), states[d, 2] & (passing[e, 1] | free)
        if not low | high:
            e = np.uint64(edges[e, AFTER])
            continue
        d += np.uint64(1)
        states[d, 0], states[d, 1], states[d, 2] = failed, low, high
        if edges[e, LEAF] >= 0:
            return int(np.int64(e))
        e += np.uint64(1)
    return -1

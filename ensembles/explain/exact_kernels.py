"""The exact Shapley values of a sum of trees, leaf by leaf. `path_kernels.py` describes the arrays."""

from typing import Any

import numpy as np

from ensembles.engine.kernels.jit import In1, In2, Out2, inner, kernel
from ensembles.engine.kernels.simd import lowest_bit
from ensembles.engine.kernels.spans import count_bits
from ensembles.explain.path_kernels import (
    DEPTH,
    FEATURE,
    FIRST,
    FIRST_CUT,
    LEAF,
    MOST_PLAYERS,
    OUTPUT,
    PLAYER,
    PLAYERS,
    RULE,
    SLOT,
    VALUE,
    fails_edge,
    next_leaf,
)

REMEMBERED = 1 << 12  # the patterns whose shares `explain_batch` keeps for a leaf


@inner
def _shares(
    failed: int, low: int, high: int, sets: Any, count: int, chances: Any, levels: Any, out: Any, at: int
) -> None:
    """The Shapley values of a leaf worth 1, summed over the background, into `out[at : at + count]`.

    The explained row fails the f slots in `failed`. `low` and `high` are the background rows that pass all of
    those, and `sets` holds the rows that pass each slot. If such a row fails g slots, each of those gains
    `chances[f, g]`, and each of the f loses `chances[g, f]`. So the rows are sorted by g, into `levels`.
    """
    f, top = count_bits(failed), 0
    levels[0], levels[1] = low, high
    others = ~failed & ((1 << count) - 1)
    rest = others
    while rest:
        place = np.uint64(2 * lowest_bit(rest))
        rest &= rest - 1
        pass_low, pass_high = sets[place], sets[place + np.uint64(1)]
        up_low = up_high = 0
        for g in range(np.uint64(top + 1)):
            here = np.uint64(2 * g)
            level_low, level_high = levels[here], levels[here + np.uint64(1)]
            levels[here] = level_low & pass_low | up_low
            levels[here + np.uint64(1)] = level_high & pass_high | up_high
            up_low, up_high = level_low & ~pass_low, level_high & ~pass_high
        levels[np.uint64(2 * top + 2)], levels[np.uint64(2 * top + 3)] = up_low, up_high
        top += (up_low | up_high) != 0
    loss = 0.0
    for g in range(np.uint64(top + 1)):
        rows = count_bits(levels[np.uint64(2 * g)]) + count_bits(levels[np.uint64(2 * g + 1)])
        loss -= rows * chances[g, np.uint64(f)]
    for slot in range(count):
        out[np.uint64(at + slot)] = loss
    while others:
        slot = lowest_bit(others)
        others &= others - 1
        fail_low, fail_high, gain = ~sets[np.uint64(2 * slot)], ~sets[np.uint64(2 * slot + 1)], 0.0
        for g in range(np.uint64(1), np.uint64(top + 1)):
            rows = count_bits(levels[np.uint64(2 * g)] & fail_low)
            rows += count_bits(levels[np.uint64(2 * g + 1)] & fail_high)
            gain += rows * chances[np.uint64(f), g]
        out[np.uint64(at + slot)] = gain


@inner
def _gather(passing: Any, lasts: Any, first: int, count: int, sets: Any) -> None:
    for slot in range(np.uint64(count)):
        last = np.uint64(lasts[np.uint64(first + slot)])
        sets[np.uint64(2 * slot)], sets[np.uint64(2 * slot + 1)] = passing[last, 0], passing[last, 1]


@inner
def _worth(values: Any, leaves: Any, leaf: int, output: int) -> float:
    """What a leaf adds to one output."""
    column = output - leaves[np.uint64(leaf), OUTPUT]
    inside = 0 <= column < values.shape[1]
    return float(values[np.uint64(leaves[np.uint64(leaf), VALUE]), np.uint64(column)]) if inside else 0.0


@kernel
def explain_rows(
    edges: In2[np.int32],
    passing: In2[np.int64],
    thresholds: In1[np.float64],
    cuts: In1[np.float64],
    leaves: In2[np.int32],
    lasts: In1[np.int32],
    values: In2[np.float64],
    depth: int,
    everyone: In1[np.int64],
    chances: In2[np.float64],
    x: In2[np.float64],
    outputs: In1[np.intp],
    out: Out2[np.float64],
) -> None:
    """Add to `out`, rows by inputs, the exact values of each row's output, summed over `everyone`."""
    states = np.zeros((depth + 1, 4), np.int64)
    states[0, 1], states[0, 2] = everyone[0], everyone[1]
    sets, levels, shares = np.empty(128, np.int64), np.empty(128, np.int64), np.empty(64)
    for i in range(len(x)):
        e = -1
        while True:
            e = next_leaf(edges, passing, thresholds, cuts, x, i, states, e)
            if e < 0:
                break
            leaf, d = edges[e, LEAF], np.uint64(edges[e, DEPTH] + 1)
            worth = _worth(values, leaves, leaf, outputs[i])
            if worth == 0:
                continue
            first, count = leaves[np.uint64(leaf), FIRST], leaves[np.uint64(leaf), PLAYERS]
            _gather(passing, lasts, first, count, sets)
            _shares(states[d, 0], states[d, 1], states[d, 2], sets, count, chances, levels, shares, 0)
            for s in range(np.uint64(count)):
                out[i, np.uint64(edges[np.uint64(lasts[np.uint64(first + s)]), PLAYER])] += worth * shares[s]


@kernel
def explain_batch(
    edges: In2[np.int32],
    passing: In2[np.int64],
    thresholds: In1[np.float64],
    cuts: In1[np.float64],
    leaves: In2[np.int32],
    lasts: In1[np.int32],
    values: In2[np.float64],
    depth: int,
    everyone: In1[np.int64],
    chances: In2[np.float64],
    x: In2[np.float64],
    outputs: In1[np.intp],
    out: Out2[np.float64],
) -> None:
    """As `explain_rows`, to the last bit, for many rows. `x` and `out` are transposed.

    A leaf's shares depend only on the pattern of slots that a row fails, and many rows have the same pattern.
    So all rows go down each edge together, and a small hash table remembers the shares of each pattern.
    """
    rows = x.shape[1]
    patterns = np.zeros((depth + 1, rows), np.int64)
    sets, levels = np.empty(128, np.int64), np.empty(128, np.int64)
    # A pattern, the leaf that it was seen at, and the place of its shares or -1 if they are all 0.
    seen = np.full((REMEMBERED, 3), -1, np.int64)
    shares, worths = np.empty(rows * min(depth, MOST_PLAYERS)), np.empty(rows)
    live, places = np.empty(rows, np.uint32), np.empty(rows, np.uint32)
    for e in range(len(edges)):
        d, feature, bit = np.uint64(edges[e, DEPTH]), np.uint64(edges[e, FEATURE]), 1 << edges[e, SLOT]
        rule, threshold, first_cut = edges[e, RULE], thresholds[e], edges[e, FIRST_CUT]
        below = d + np.uint64(1)
        if rule < 8:  # With the rule known to have one cut, this loop is vectorised.
            for i in range(rows):
                fails = fails_edge(x[feature, i], rule & 3, threshold, cuts, 0)
                patterns[below, i] = patterns[d, i] | (bit if fails else 0)
        else:
            for i in range(rows):
                fails = fails_edge(x[feature, i], rule, threshold, cuts, first_cut)
                patterns[below, i] = patterns[d, i] | (bit if fails else 0)
        leaf = edges[e, LEAF]
        if leaf < 0:
            continue
        first, count = leaves[leaf, FIRST], leaves[leaf, PLAYERS]
        _gather(passing, lasts, first, count, sets)
        found = filled = 0
        for i in range(rows):
            failed = patterns[below, i]
            key = np.uint64((failed ^ (failed >> 12) * 0x9E3779B1 >> 7) & (REMEMBERED - 1))
            if seen[key, 0] != failed or seen[key, 1] != leaf:
                low, high, rest = everyone[0], everyone[1], failed
                while rest:
                    slot = lowest_bit(rest)
                    low, high, rest = low & sets[2 * slot], high & sets[2 * slot + 1], rest & (rest - 1)
                seen[key, 0], seen[key, 1], seen[key, 2] = failed, leaf, filled if low | high else -1
                if low | high:
                    _shares(failed, low, high, sets, count, chances, levels, shares, filled)
                    filled += count
            live[np.uint64(found)], places[np.uint64(found)] = i, seen[key, 2]
            found += seen[key, 2] >= 0
        for j in range(found):
            worths[j] = _worth(values, leaves, leaf, outputs[live[j]])
        for s in range(np.uint64(count)):
            player = np.uint64(edges[lasts[first + np.int64(s)], PLAYER])
            for j in range(found):
                out[player, live[j]] += worths[j] * shares[places[j] + s]

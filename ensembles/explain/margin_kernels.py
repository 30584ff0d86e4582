"""A sum of trees for synthetic rows, without making those rows. `path_kernels.py` describes the arrays."""

import numpy as np

from ensembles.engine.kernels.jit import In1, In2, Out3, kernel
from ensembles.engine.kernels.simd import lowest_bit
from ensembles.engine.kernels.spans import CHUNK, add_where, count_bits, narrow
from ensembles.explain.path_kernels import (
    AFTER,
    DEPTH,
    FEATURE,
    FIRST,
    FIRST_CUT,
    LEAF,
    OUTPUT,
    PLAYER,
    PLAYERS,
    RULE,
    VALUE,
    WORDS,
    fails_edge,
    next_leaf,
)


@kernel
def add_dividends(
    edges: In2[np.int32],
    passing: In2[np.int64],
    thresholds: In1[np.float64],
    cuts: In1[np.float64],
    leaves: In2[np.int32],
    lasts: In1[np.int32],
    values: In2[np.float64],
    depth: int,
    everyone: In1[np.int64],
    bits: In1[np.int64],
    x: In2[np.float64],
    out: Out3[np.float64],
) -> None:
    """Add the Harsanyi dividends for the one row in `x` to `out`, outputs by coalitions by background rows.

    A coalition has the `bits` of its inputs. It reaches a leaf if it has every player that the background row
    fails, and none that the explained row fails. By inclusion and exclusion, that gives one dividend for each
    subset of the latter.
    """
    states, flat = np.zeros((depth + 1, 4), np.int64), out.reshape(out.size)
    states[0, 1], states[0, 2] = everyone[0], everyone[1]
    _, coalitions, starts = out.shape
    # For each background row, the place of its smallest coalition. `plan.EXACT_ROWS` keeps it in two bytes.
    smallest, places = np.empty(WORDS * CHUNK, np.uint16), np.empty(WORDS * CHUNK, np.uint64)
    e = -1
    while True:
        e = next_leaf(edges, passing, thresholds, cuts, x, 0, states, e)
        if e < 0:
            break
        leaf, d = edges[e, LEAF], edges[e, DEPTH] + 1
        barred = found = 0
        for b in range(WORDS * CHUNK):
            smallest[b] = b
        for slot in range(leaves[leaf, PLAYERS]):
            last = np.uint64(lasts[leaves[leaf, FIRST] + slot])
            bit = bits[np.uint64(edges[last, PLAYER])]
            barred |= bit & -(states[d, 0] >> slot & 1)
            for word in range(WORDS):
                add_where(smallest, word * CHUNK, ~passing[last, word], bit * starts)
        for word in range(WORDS):
            rest = states[d, 1 + word]
            while rest:
                places[np.uint64(found)] = smallest[np.uint64(word * CHUNK + lowest_bit(rest))]
                rest, found = rest & (rest - 1), found + 1
        for k in range(values.shape[1]):
            worth, first = values[leaves[leaf, VALUE], k], (leaves[leaf, OUTPUT] + k) * coalitions
            subset = barred
            while True:
                signed = worth * (1 - 2 * (count_bits(subset) & 1))
                offset = np.uint64((first + subset) * starts)
                for j in range(found):
                    flat[offset + places[j]] += signed
                if not subset:
                    break
                subset = (subset - 1) & barred


@kernel
def walk_rows(
    edges: In2[np.int32],
    passing: In2[np.int64],
    thresholds: In1[np.float64],
    cuts: In1[np.float64],
    leaves: In2[np.int32],
    values: In2[np.float64],
    depth: int,
    times: In2[np.uint8] | In2[np.uint16],
    ends: In1[np.uint8] | In1[np.uint16],
    chunks: In2[np.int64],
    x: In2[np.float64],
    changes: Out3[np.float64],
) -> None:
    """Add to `changes`, outputs by rows by steps, how the sum changes at each step of each walk.

    In a walk, a leaf is reached from when the last player joins that the background row fails, until the
    first joins that the explained row fails. Each edge narrows that span, for `CHUNK` walks at a time. The
    arguments from `times` to `chunks` are those of `Walks`.
    """
    lanes, steps, flat = len(ends), changes.shape[2], changes.reshape(changes.size)
    spans = np.zeros((depth + 1) * 2 * lanes, times.dtype)  # for each depth, the starts and then the ends
    for lane in range(lanes):
        spans[lanes + lane] = ends[lane]
    reached, length = np.empty(len(chunks), np.int64), np.int64(ends[0]) + 1
    for i in range(len(x)):
        e = np.uint64(0)
        while e < np.uint64(len(edges)):
            above, player = edges[e, DEPTH] * 2 * lanes, edges[e, PLAYER]
            value = x[i, np.uint64(edges[e, FEATURE])]
            fails = fails_edge(value, edges[e, RULE], thresholds[e], cuts, edges[e, FIRST_CUT])
            anyone = 0
            for c in range(len(chunks)):
                passes = passing[e, np.uint64(chunks[c, 0])]
                reached[c] = narrow(
                    spans, above + c * CHUNK, lanes, times, player * lanes + c * CHUNK, passes, fails
                )
                anyone |= reached[c]
            if not anyone:
                e = np.uint64(edges[e, AFTER])
                continue
            leaf = edges[e, LEAF]
            e += np.uint64(1)
            if leaf < 0:
                continue
            row, output = leaves[np.uint64(leaf), VALUE], leaves[np.uint64(leaf), OUTPUT]
            for k in range(values.shape[1]):
                worth, plane = values[np.uint64(row), k], np.uint64(((output + k) * len(x) + i) * steps)
                for c in range(len(chunks)):
                    rest, walk = reached[c], np.uint64(chunks[c, 1] * length)
                    here = np.uint64(above + 2 * lanes + c * CHUNK)
                    while rest:
                        at = np.uint64(lowest_bit(rest))
                        rest &= rest - 1
                        first = walk + at * np.uint64(length)
                        start, end = first + spans[here + at], first + spans[here + np.uint64(lanes) + at]
                        flat[plane + start] += worth
                        flat[plane + end] -= worth

"""Two ways through many trees, which add the same leaves in the same order and so agree to the last bit.

`walk` follows each row down each tree, and suits a few rows. `sweep` visits each split once for 512 rows.
Both take the entries of kernels/ranks.py: row r has those from `starts[r]`, or an equal share if `starts` is
empty. tree_layout.py describes the other arrays, and is the only reason that their indices can be trusted.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels.bits import (
    BLOCK,
    WORDS,
    add_values,
    blend,
    carve,
    count_from,
    get,
    nobody,
    others,
    pointer,
    put,
    transpose,
    widen,
    xor,
)
from ensembles.engine.kernels.jit import In1, In2, Out1, Out2, helper, kernel
from ensembles.engine.kernels.simd import lowest_bit

GROUP = 4  # trees whose leaves are added in one pass; they share an output
PATHS = 1024  # how many the walk follows side by side
SEGMENT = 256  # splits whose sets take 16 kB, and so stay in the first-level cache
# The sweep's working sets: a segment's splits, two constants, a number's bits, then splits that span segments.
EVERYONE, NOBODY, PLANES, SPANNING = SEGMENT, SEGMENT + 1, SEGMENT + 2, SEGMENT + 19
MAX_SETS = 2**16 // WORDS
# Columns of the table of trees.
ROOT, FIRST_LEAF, SPLITS, OUTPUT = range(4)


@helper
def _begin(sums: Any, rows: int, base: Any, lanes: int) -> None:
    """Sums are held by output, then row, then lane."""
    for k in range(len(base)):
        at = k // lanes * rows * lanes + k % lanes
        for r in range(rows):
            sums[at + r * lanes] = base[k]


@helper
def _add(
    sums: Any, at: int, rows: int, leaves: Any, start: int, gap: int, values: Any, lanes: int, row_of: Any
) -> None:
    """Add the leaves that each row reached in a group of trees. Leaves of many values share equal rows."""
    for r in range(rows):
        i = start + r
        a, b, c, d = leaves[i], leaves[i + gap], leaves[i + 2 * gap], leaves[i + 3 * gap]
        if lanes == 1:
            add_values(sums, at + r, values, (a, b, c, d), 1)
        elif lanes == 2:
            add_values(sums, at + 2 * r, values, (2 * a, 2 * b, 2 * c, 2 * d), 2)
        else:
            e, f, g, h = row_of[a] * lanes, row_of[b] * lanes, row_of[c] * lanes, row_of[d] * lanes
            for k in range(0, lanes, 8):
                add_values(sums, at + r * lanes + k, values, (e + k, f + k, g + k, h + k), 8)


@helper
def _finish(sums: Any, rows: int, lanes: int, divisor: float, out: Any, first: int, width: int) -> None:
    for k in range(width):
        at = k // lanes * rows * lanes + k % lanes
        for r in range(rows):
            out[(first + r) * width + k] = sums[at + r * lanes] / divisor


@kernel
def walk(
    entries: In2[np.int32],
    starts: In1[np.int64],
    trees: In2[np.int32],
    values: In2[np.float64] | In2[np.float32],
    value_rows: In1[np.int32],
    base: In1[np.float64],
    divisor: float,
    nodes: In1[np.int64],
    blank: In1[np.int64],
    child_bits: int,
    key_shift: int,
    tile: int,
    scratch: Out1[np.uint8],
    out: Out2[np.float64],
) -> None:
    """Each pass takes every unfinished path of `tile` rows a few steps down, so no load waits for another.

    A node is the bits (channel, cut, left child) and a row's key for that channel is (channel, rank, 0), so
    the row goes right if its key is the larger. A feature has two channels: NaN is lowest in one and highest
    in the other. A leaf is (last channel, leaf, itself).
    """
    count, width = out.shape
    lanes, channels = values.shape[1], len(blank)
    entry, tree, node_at = pointer(entries), pointer(trees), pointer(nodes)
    current = carve(pointer(scratch), 0, np.int64)
    paths = carve(current, 8 * PATHS, np.int64)
    leaves = carve(paths, 8 * PATHS, np.int32)
    keys = carve(leaves, 4 * PATHS, np.int64)
    sums = carve(keys, 8 * tile * channels, values.dtype)
    child, highest = (1 << child_bits) - 1, (1 << key_shift - child_bits) - 1
    first_leaf, share = channels - 1 << key_shift, len(entries) // count
    for first in range(0, count, tile):
        rows = min(tile, count - first)
        for r in range(rows):
            for c in range(channels):
                keys[r * channels + c] = pointer(blank)[c]
            row = first + r
            start, stop = (starts[row], starts[row + 1]) if len(starts) else (row * share, (row + 1) * share)
            for e in range(start, stop):
                c, rank = 2 * entry[2 * e], entry[2 * e + 1]
                keys[r * channels + c] = c << key_shift | max(rank, 0) << child_bits
                keys[r * channels + c + 1] = c + 1 << key_shift | (rank & highest) << child_bits
        _begin(sums, rows, base, lanes)
        together = PATHS // rows // GROUP * GROUP
        for low in range(0, len(trees), together):
            high = min(low + together, len(trees))
            for r in range(rows):
                for t in range(low, high):
                    i = (t - low) * rows + r
                    current[i], paths[i] = node_at[tree[4 * t + ROOT]], i << 32 | r * channels
            active = (high - low) * rows
            while active:
                for _ in range(3):
                    for i in range(active):
                        node = current[i]
                        key = keys[(paths[i] & 0xFFFFFFFF) + (node >> key_shift)]
                        current[i] = node_at[(node & child) + (key > node)]
                kept = 0
                for i in range(active):
                    node, path = current[i], paths[i]
                    leaves[path >> 32] = node >> child_bits & highest
                    current[kept], paths[kept] = node, path
                    kept += node < first_leaf
                active = kept
            for t in range(low, high, GROUP):
                at = tree[4 * t + OUTPUT] * rows * lanes
                _add(
                    sums,
                    at,
                    rows,
                    leaves,
                    (t - low) * rows,
                    rows,
                    pointer(values),
                    lanes,
                    pointer(value_rows),
                )
        _finish(sums, rows, lanes, divisor, pointer(out), first, width)


@helper
def _set_at(index: Any, place: int) -> int:
    """Where the set of rows at or above a place starts, in words."""
    word = place >> 5
    return (index[2 * word + 1] + count_from(index[2 * word], place)) * WORDS  # type: ignore[no-any-return]


@kernel
def sort_rows(
    entries: In2[np.int32],
    starts: In1[np.int64],
    first: int,
    rows: int,
    share: int,
    places: In2[np.int32],
    index: Out2[np.uint32],
    sets: Out1[np.uint64],
) -> None:
    """For a block of rows and each feature, make the set of rows at or above each rank that occurs.

    All ranks of all features lie on one line of places; `places` has each feature's first, which is NaN's,
    and that of its 0. `index` has a bit for each place that occurs and, for every 32, where their sets start,
    so the set for any cut is found by counting bits. Its second half is for splits that send NaN right.
    """
    entry, place, table, half = pointer(entries), pointer(places), pointer(index), len(index)
    words = carve(pointer(sets), 0, np.uint64)
    octets = carve(words, 0, np.uint8)
    features = len(places) - 1
    for word in range(half // 2):
        table[2 * word] = 0
    for f in range(features):
        table[2 * (place[2 * f + 1] >> 5)] |= 1 << (place[2 * f + 1] & 31)
    start, stop = (
        (starts[first], starts[first + rows]) if len(starts) else (first * share, (first + rows) * share)
    )
    for e in range(start, stop):
        p = place[2 * entry[2 * e]] + 1 + entry[2 * e + 1]
        table[2 * (p >> 5)] |= 1 << (p & 31)
    used = 0
    for f in range(features):
        for word in range((place[2 * f + 2] >> 5) - 1, (place[2 * f] >> 5) - 1, -1):
            table[2 * word + 1] = used
            used += count_from(table[2 * word], 0)
        used += 1
    for i in range(used):
        put(words, i * WORDS, nobody())
    for r in range(rows):
        stop = starts[first + r + 1] if len(starts) else start + share
        for e in range(start, stop):
            p = place[2 * entry[2 * e]] + 1 + entry[2 * e + 1]
            octets[8 * _set_at(table, p) + (r & 63)] |= 1 << (r >> 6)
        start = stop
    low = 0
    for f in range(features):
        high, zero = _set_at(table, place[2 * f]), _set_at(table, place[2 * f + 1])
        missing, seen = get(words, high), nobody()
        for i in range(low, high + WORDS, WORDS):
            seen = xor(seen, get(words, i))
            put(words, i, seen)
        for i in range(zero, high + WORDS, WORDS):
            put(words, i, xor(get(words, i), others(seen)))
        shift = 0
        if table[2 * (place[2 * f] >> 5)] & 1:
            shift = used - low // WORDS
            for i in range(low, high, WORDS):
                put(words, used * WORDS, xor(get(words, i), missing))
                used += 1
        for word in range(place[2 * f] >> 5, place[2 * f + 2] >> 5):
            table[half + 2 * word], table[half + 2 * word + 1] = table[2 * word], table[2 * word + 1] + shift
        low = high + WORDS


@kernel
def sweep(
    index: In2[np.uint32],
    sets: In1[np.uint64],
    trees: In2[np.int32],
    values: In2[np.float64] | In2[np.float32],
    value_rows: In1[np.int32],
    base: In1[np.float64],
    divisor: float,
    tests: In1[np.int32],
    moves: In2[np.uint16],
    segments: In1[np.int64],
    scratch: Out1[np.uint8],
    out: Out2[np.float64],
) -> None:
    """Find the leaves of a block of rows with one operation on sets for each split, and no branch on the data.

    Number a tree's leaves from the left. Each split lies between two neighbours; call the rows that end to
    the right of that gap its set. A row that passes the split's test is in its set if it is in that of the gap
    just left of its subtree; any other row, if it is in that of the gap just right of it. Bit b of the Gray
    code of a row's leaf is the exclusive or of the sets of all gaps whose number's lowest set bit is b.
    """
    rows, width = out.shape
    lanes = values.shape[1]
    table, tree, test, move = pointer(index), pointer(trees), pointer(tests), pointer(moves)
    passed = carve(pointer(sets), 0, np.uint64)
    leaves = carve(pointer(scratch), 0, np.int32)
    sums = carve(leaves, 4 * GROUP * BLOCK, values.dtype)
    work = carve(sums, 8 * BLOCK * len(base), np.uint64)
    octets, planes = carve(work, 0, np.uint8), PLANES * WORDS
    put(work, EVERYONE * WORDS, others(nobody()))
    put(work, NOBODY * WORDS, nobody())
    _begin(sums, rows, base, lanes)
    segment = 0
    for t in range(len(trees)):
        splits = tree[4 * t + SPLITS]
        for b in range(3, 16):
            put(work, planes + b * WORDS, nobody())
        ones = twos = fours = nobody()
        for start in range(0, splits, SEGMENT):
            for i in range(pointer(segments)[segment], pointer(segments)[segment + 1]):
                right = get(passed, _set_at(table, test[i]))
                put(work, move[3 * i], blend(right, get(work, move[3 * i + 1]), get(work, move[3 * i + 2])))
            segment += 1
            gaps = min(SEGMENT, splits - start)
            for i in range(gaps, gaps + 7 & -8):
                put(work, i * WORDS, nobody())
            for i in range(0, gaps * WORDS, 8 * WORDS):
                ones = xor(xor(ones, get(work, i)), get(work, i + 2 * WORDS))
                ones = xor(xor(ones, get(work, i + 4 * WORDS)), get(work, i + 6 * WORDS))
                twos = xor(xor(twos, get(work, i + WORDS)), get(work, i + 5 * WORDS))
                fours = xor(fours, get(work, i + 3 * WORDS))
                at = planes + lowest_bit(start + i // WORDS + 8) * WORDS
                put(work, at, xor(get(work, at), get(work, i + 7 * WORDS)))
        put(work, planes, ones)
        put(work, planes + WORDS, twos)
        put(work, planes + 2 * WORDS, fours)
        transpose(work, planes, transpose(work, planes + 8 * WORDS, nobody()) if splits > 255 else nobody())
        for r in range(0, rows, 16):
            widen(leaves, t % GROUP * BLOCK + r, octets, 8 * planes + r, tree[4 * t + FIRST_LEAF])
        if t % GROUP == GROUP - 1:
            at = tree[4 * t + OUTPUT] * rows * lanes
            _add(sums, at, rows, leaves, 0, BLOCK, pointer(values), lanes, pointer(value_rows))
    _finish(sums, rows, lanes, divisor, pointer(out), 0, width)

"""Taking a block of rows through the top of each tree at once, with one operation on sets for each split.

Most trees are all top. In a huge one, few rows reach any deep split, so the walk takes over from there.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import In1, In2, Out1, Out2, helper, kernel
from ensembles.engine.kernels.simd import store
from ensembles.engine.kernels.tree_plan import BLOCK, TOP, Plan, after, as_written, line, pointer, unpack
from ensembles.engine.kernels.tree_ranks import entries_before
from ensembles.engine.kernels.tree_sets import (
    LOOKS_UP,
    WORDS,
    blend,
    count_from,
    get,
    look_up,
    nobody,
    ones_where,
    others,
    transpose,
    xor,
)
from ensembles.engine.kernels.tree_sums import add, begin, finish

WORKING_WORDS = 3 * BLOCK  # of scratch, besides sums and a set for each exit
OVERREAD = 512  # bytes after a tree's first value that may be loaded


@helper
def _set_at(index: Any, place: int) -> int:
    """Where the set of rows at or above a place starts."""
    word = place >> 5
    return (index[2 * word + 1] + count_from(index[2 * word], place)) * WORDS  # type: ignore[no-any-return]


@kernel
def sort_rows(
    entries: In1[np.int32],
    starts: In1[np.int64],
    first: int,
    rows: int,
    packed: In1[np.uint8],
    scratch: Out1[np.uint64],
    passed: Out1[np.uint32],
) -> None:
    """Make in `scratch` the set of rows that passes each test, and write in `passed` where it is.

    All ranks of all features lie on one line of places. There is a set, of the rows at or above it, only for
    each place that occurs. The index has a bit for each of those and, for every 32, where their sets start.
    """
    plan, entry = unpack(packed), pointer(entries)
    as_written()
    place, words = plan.places, plan.places[2 * plan.features] >> 5
    index = after(pointer(scratch), 0, np.uint32)
    sets = line(after(pointer(scratch), words, np.uint64))
    octets = after(sets, 0, np.uint8)
    for word in range(words):
        pointer(scratch)[word] = 0
    for f in range(plan.features):
        index[2 * (place[2 * f + 1] >> 5)] |= 1 << (place[2 * f + 1] & 31)
    for e in range(entries_before(plan, starts, first), entries_before(plan, starts, first + rows)):
        p = place[2 * entry[2 * e]] + 1 + entry[2 * e + 1]
        index[2 * (p >> 5)] |= 1 << (p & 31)
    used = 0
    for f in range(plan.features):
        for word in range((place[2 * f + 2] >> 5) - 1, (place[2 * f] >> 5) - 1, -1):
            index[2 * word + 1] = used
            used += count_from(index[2 * word], 0)
        used += 1
    for i in range(used):
        store(sets, i * WORDS, nobody())
    for r in range(rows):
        for e in range(entries_before(plan, starts, first + r), entries_before(plan, starts, first + r + 1)):
            p = place[2 * entry[2 * e]] + 1 + entry[2 * e + 1]
            octets[8 * _set_at(index, p) + (r & 63)] |= 1 << (r >> 6)
    low, spare = 0, used * WORDS
    for f in range(plan.features):
        high, zero = _set_at(index, place[2 * f]), _set_at(index, place[2 * f + 1])
        missing, seen, shift = get(sets, high), nobody(), 0
        for i in range(low, high + WORDS, WORDS):
            seen = xor(seen, get(sets, i))
            store(sets, i, seen)
        for i in range(zero, high + WORDS, WORDS):  # rows without an entry are 0
            store(sets, i, xor(get(sets, i), others(seen)))
        if index[2 * (place[2 * f] >> 5)] & 1:  # copies that include the rows with NaN
            shift, spare = spare - low, spare + high - low
            for i in range(low, high, WORDS):
                store(sets, i + shift, xor(get(sets, i), missing))
        for i in range(plan.first_tests[f], plan.first_tests[f + 1]):
            pointer(passed)[i] = _set_at(index, plan.tests[i] >> 1) + (plan.tests[i] & 1) * shift
        low = high + WORDS


@kernel
def compare_rows(
    x: In2[np.float64], packed: In1[np.uint8], scratch: Out1[np.uint64], passed: Out1[np.uint32]
) -> None:
    """What `sort_rows` gives, by making every test on every row. Where tests are few, that is quicker."""
    plan, values = unpack(packed), pointer(x)
    as_written()
    sets = line(after(pointer(scratch), plan.places[2 * plan.features] >> 5, np.uint64))
    column = after(sets, len(passed) * WORDS, np.float64)
    hot, read = after(column, BLOCK, np.float64), -1
    for at in range(BLOCK):
        column[at] = 0.0
    for f in range(plan.features - 1):
        if plan.columns[f] != read:
            read = plan.columns[f]
            for r in range(len(x)):
                column[(r & 63) << 3 | r >> 6] = values[r * plan.width + read]
        if plan.codes[f] >= 0:
            for word in range(WORDS):
                codes = simd.load(column, 64 * word, 512)
                store(hot, 64 * word, ones_where(codes, simd.like(codes, plan.codes[f])))
        tested = hot if plan.codes[f] >= 0 else column
        for word in range(WORDS):
            some = simd.load(tested, 64 * word, 512)
            missing = simd.within(some, simd.like(some, -np.inf)) & simd.within(simd.like(some, np.inf), some)
            for i in range(plan.first_tests[f], plan.first_tests[f + 1]):
                left = simd.within(some, simd.splat(plan.test_cuts, i, 512))
                sets[i * WORDS + word] = ~left | missing * (plan.tests[i] & 1)
    for i in range(len(passed)):
        pointer(passed)[i] = i * WORDS


@helper
def _sweep_tree(plan: Plan, tree: int, sets: Any, passed: Any, work: Any, planes: Any) -> None:
    """Find the exit, counted from the left, by which each row leaves: a set for each bit of its Gray code.

    Each split lies in the gap between two neighbouring exits; call the rows that leave to the right of it its
    set. A row that passes the split's test is in that set if it is in that of the gap just left of the
    split's subtree; any other row, if it is in that of the gap just right of it. Bit b of the Gray code is
    then the exclusive or of the sets of all gaps whose number's lowest set bit is b.
    """
    end, move = (plan.first_exits[tree + 1] - plan.first_exits[tree]) * WORDS, plan.moves
    for i in range(8):
        store(work, end + i * WORDS, nobody())
    for i in range(plan.first_moves[tree], plan.first_moves[tree + 1]):
        right = get(sets, passed[plan.move_tests[i]])
        store(work, move[3 * i], blend(right, get(work, move[3 * i + 1]), get(work, move[3 * i + 2])))
    ones = twos = fours = nobody()
    for eight in range((end + 6 * WORDS) >> 6):
        gaps = after(work, eight * 8 * WORDS, np.uint64)
        ones = xor(xor(ones, get(gaps, WORDS)), get(gaps, 3 * WORDS))
        ones = xor(xor(ones, get(gaps, 5 * WORDS)), get(gaps, 7 * WORDS))
        twos = xor(xor(twos, get(gaps, 2 * WORDS)), get(gaps, 6 * WORDS))
        fours = xor(fours, get(gaps, 4 * WORDS))
        at = (3 + simd.lowest_bit(eight + 1)) * WORDS
        store(planes, at, xor(get(planes, at), get(gaps, 8 * WORDS)))
    store(planes, 0, ones)
    store(planes, WORDS, twos)
    store(planes, 2 * WORDS, fours)


@helper
def _sweep_symmetric(plan: Plan, tree: int, sets: Any, passed: Any, planes: Any) -> None:
    """Each level's test is one bit of the exit."""
    higher = nobody()
    for i in range(plan.first_moves[tree], plan.first_moves[tree + 1]):
        right = get(sets, passed[plan.move_tests[i]])
        store(planes, simd.lowest_bit(plan.moves[3 * i] // WORDS) * WORDS, xor(right, higher))
        higher = right


@helper
def _add_from(table: Any, sums: Any, rows: int, octets: Any, shift: int) -> None:
    for i in range(((rows - 1) >> shift) + 1):
        store(sums, i << shift, simd.add(simd.load(sums, i << shift, 64), look_up(table, octets, i << shift)))


@kernel
def sweep(
    sorted_rows: In1[np.uint64],
    passed: In1[np.uint32],
    packed: In1[np.uint8],
    exits: Out1[np.uint8],
    scratch: Out1[np.float64] | Out1[np.float32],
    out: Out2[np.float64],
) -> None:
    """Fill `exits`, a block for each tree. If it is empty, exits are leaves, and `out` gets their sums."""
    plan, (rows, width) = unpack(packed), out.shape
    sets = line(after(pointer(sorted_rows), plan.places[2 * plan.features] >> 5, np.uint64))
    planes = after(line(pointer(scratch)), 0, np.uint64)
    octets = after(planes, 16 * WORDS, np.uint8)
    leaves = after(octets, 2 * BLOCK, np.uint32)
    work = after(leaves, BLOCK, np.uint64)
    sums = after(work, (plan.most_exits + 8) * WORDS, scratch.dtype)
    wide = plan.most_exits > TOP + 1  # an exit takes two bytes
    store(work, 0, others(nobody()))
    if not len(exits):
        begin(plan, sums, rows, BLOCK)
    for t in range(plan.trees):
        target = after(pointer(exits), t * BLOCK, np.uint8) if len(exits) else octets
        for b in range(8):
            store(planes, b * WORDS, nobody())
        if wide:
            for b in range(8, 16):
                store(planes, b * WORDS, nobody())
        if plan.symmetric:
            _sweep_symmetric(plan, t, sets, pointer(passed), planes)
        else:
            _sweep_tree(plan, t, sets, pointer(passed), work, planes)
        higher = nobody()
        if wide:
            higher = transpose(after(planes, 8 * WORDS, np.uint64), after(target, BLOCK, np.uint8), higher)
        transpose(planes, target, higher)
        if len(exits):
            continue
        first, some = plan.first_exits[t], after(sums, plan.outputs[t] * BLOCK * plan.lanes, scratch.dtype)
        if wide:
            for r in range(rows):
                leaves[r] = plan.exits[first + octets[r] + (octets[BLOCK + r] << 8)]
            add(plan, some, rows, leaves, 1, after(plan.values, 0, scratch.dtype))
            continue
        values = after(plan.values, first * plan.lanes * plan.item_size, scratch.dtype)
        size = (plan.first_exits[t + 1] - first) * plan.item_size
        shift = 3 if plan.item_size == 8 else 4
        if LOOKS_UP and plan.lanes == 1 and size <= 256:
            _add_from(simd.load(values, 0, 256), some, rows, octets, shift)
        elif LOOKS_UP and plan.lanes == 1 and size <= OVERREAD:
            _add_from(simd.load(values, 0, OVERREAD), some, rows, octets, shift)
        else:
            add(plan, some, rows, octets, 1, values)
    if not len(exits):
        finish(plan, sums, rows, BLOCK, pointer(out), width)

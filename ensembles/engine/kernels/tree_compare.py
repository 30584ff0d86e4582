"""Finds the rows of a dense block that pass each of the sweep's tests, a column at a time.

A feature with few tests compares all rows with each cut, as float64 values or, where that is exact, as 32-bit
ordinals. One with many ranks its values instead. `steps/tree_layout/` picks the way for each feature.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import In1, In2, Out1, Out2, helper, kernel
from ensembles.engine.kernels.simd import store
from ensembles.engine.kernels.strided import padded_column
from ensembles.engine.kernels.tree_plan import (
    BLOCK,
    TreePlan,
    advance,
    align_to_line,
    no_unrolling,
    pointer,
    unpack,
)
from ensembles.engine.kernels.tree_ranks import rank_column, write_keys
from ensembles.engine.kernels.tree_sets import (
    WORDS,
    complement,
    empty_set,
    is_empty,
    load_set,
    ordinals_above,
    ordinals_of,
    rows_above,
    rows_equal,
    rows_missing,
    select,
    xor,
)

COMPARING_WORDS = 3 * BLOCK  # of scratch space, besides the index and a set for each test
BY_VALUE, BY_ORDINAL, BY_RANK = range(3)  # the ways in which `compare_rows` decides a feature's tests


@helper
def _compare(plan: TreePlan, f: int, column: Any, ordinals: Any, sets: Any) -> bool:
    """Fill the sets of a feature's tests by comparing all rows with each cut. True if no value is NaN."""
    no_unrolling()
    tests = range(plan.first_tests[f], plan.first_tests[f + 1])
    if plan.methods[f] == BY_VALUE:
        for i in tests:
            store(sets, i * WORDS, rows_above(column, plan.test_cuts[i]))
        return False
    total = simd.zeros(column, 128)  # NaN if any value is, which is quicker to find than which are
    for r in range(0, BLOCK, 16):
        some = simd.load(column, r, 128)
        store(ordinals, r, ordinals_of(some))
        total = simd.add(total, some)
    for i in tests:
        store(sets, i * WORDS, ordinals_above(ordinals, plan.test_ordinals[i]))
    return not np.isnan(simd.total(total))


@helper
def _count_up(plan: TreePlan, f: int, ranks: Any, rows: int, sets: Any) -> None:
    """The same from ranks: put each row in the set of the last test that it passes, then XOR downwards.

    Rows that pass none land in the set before the feature's first, which is put back afterwards.
    """
    no_unrolling()
    first, stop = plan.first_tests[f] * WORDS, plan.first_tests[f + 1] * WORDS
    before, raw_bytes = load_set(sets, first - WORDS), advance(sets, -WORDS, np.uint8)
    passes = advance(plan.tests_passed, plan.places[2 * f] + 1, np.int32)
    for at in range(first, stop, WORDS):
        store(sets, at, empty_set())
    for bit in range((rows + 63) >> 6):
        for byte in range(min(64, rows - 64 * bit)):
            raw_bytes[64 * passes[ranks[64 * bit + byte]] + byte] |= 1 << bit
    seen = empty_set()
    for at in range(stop - WORDS, first - WORDS, -WORDS):
        seen = xor(seen, load_set(sets, at))
        store(sets, at, seen)
    store(sets, first - WORDS, before)


@kernel
def compare_rows(
    x: In2[np.float64],
    sources: In2[np.int64],
    first: int,
    rows: int,
    packed: In1[np.uint8],
    scratch: Out1[np.uint64],
    passed: Out1[np.uint32],
    keys: Out2[np.uint32],
) -> None:
    """The same result as `sort_rows`, a column at a time and with a set for each test.

    The rows are in `x` or `sources`. `keys`, unless it is empty, receives their keys for the walk, by channel
    and row. What the sets say of the rows that a short block lacks is never read.
    """
    plan = unpack(packed)
    no_unrolling()
    start = align_to_line(advance(pointer(scratch), plan.places[2 * plan.features] >> 5, np.uint64))
    sets = advance(start, WORDS, np.uint64)
    column = spare = advance(sets, len(passed) * WORDS, np.float64)
    hot, integers, read = advance(spare, BLOCK, np.float64), advance(spare, 2 * BLOCK, np.int32), -1
    for r in range(rows, BLOCK):
        spare[r] = 0.0
    for f in range(plan.features - 1):
        if plan.columns[f] != read:
            read = plan.columns[f]
            column = padded_column(x, sources, read, first, rows, spare, BLOCK)
        code, by_rank = plan.codes[f], plan.methods[f] == BY_RANK
        if len(keys) or by_rank:
            for r in range(rows if code >= 0 else 0):
                hot[r] = column[r] == code
            rank_column(plan, f, hot if code >= 0 else column, rows, integers)
            if len(keys):
                write_keys(plan, f, integers, rows, advance(pointer(keys), first, np.uint32), keys.shape[1])
        tests = range(plan.first_tests[f], plan.first_tests[f + 1])
        if code >= 0:
            ones, nobody = rows_equal(column, code), empty_set()
            for i in tests:
                cut = plan.test_cuts[i]
                store(sets, i * WORDS, complement(nobody) if cut < 0 else ones if cut < 1 else nobody)
            continue
        if by_rank:
            _count_up(plan, f, integers, rows, sets)
        elif _compare(plan, f, column, integers, sets):
            continue
        missing = rows_missing(column, 0.0)
        if not is_empty(missing):
            for i in tests:
                side = simd.full_like(missing, -(plan.tests[i] & 1))
                store(sets, i * WORDS, select(missing, side, load_set(sets, i * WORDS)))
    for i in range(len(passed)):
        pointer(passed)[i] = (i + 1) * WORDS

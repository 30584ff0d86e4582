"""The walk: branch-free traversal of many root-to-leaf paths at once, interleaved to hide memory latency.

It takes a few rows all the way down, or many rows on from the exits where the sweep left them.

A node packs (left child, channel, rank of the cut) into 64 bits. A row has a *key* (channel, rank of the
value) for each channel, so one unsigned comparison says whether it goes right. Each feature has two
*channels*: NaN ranks lowest in one and highest in the other, and a split picks the one that sends NaN its
way. A leaf packs (itself, a channel whose key is 0, its row of values), so a finished path stays in place.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable

from ensembles.engine.kernels.jit import In1, In2, Out1, Out2, helper, inner, kernel
from ensembles.engine.kernels.strided import address_of, padded_column, pointer_at
from ensembles.engine.kernels.tree_plan import (
    TreePlan,
    advance,
    align_to_line,
    no_unrolling,
    pointer,
    prefetch,
    unpack,
)
from ensembles.engine.kernels.tree_ranks import entries_before, rank_rows
from ensembles.engine.kernels.tree_sums import add, begin, finish

PATHS = 2048  # paths that are followed at once
PATH_WORDS = 4 * PATHS + 96  # of scratch space, besides each row's keys, sums and entries
STEPS = 2  # steps between two checks for finished paths


@register_jitable
def key_gap(rows: int) -> int:
    """How far apart the channels' keys are. At a power of two, they would evict each other from the cache."""
    return rows if rows < 64 else (rows + 15) // 32 * 32 + 16


@intrinsic
def _child(_: Any, node: Any, keys: Any, gap: Any, row: Any, shift: Any) -> Any:
    """The child that a row goes to. It is written in IR because Numba would widen each 32-bit operation."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        node, keys, gap, row, shift = args
        test, left = (builder.trunc(half, row.type) for half in (node, builder.lshr(node, node.type(32))))
        at = builder.zext(builder.add(builder.mul(builder.lshr(test, shift), gap), row), node.type)
        right = builder.icmp_unsigned("<", test, builder.load(builder.gep(keys, [at])))
        return builder.add(left, builder.zext(right, row.type))

    return types.uint32(node, keys, types.uint32, types.uint32, types.uint32), emit


@intrinsic
def _pick(_: Any, test: Any, yes: Any, no: Any) -> Any:
    """`yes if test else no`, which LLVM may not turn into a branch."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choice = builder.select(*args)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return yes(types.boolean, yes, yes), emit


@helper
def _by_key(plan: TreePlan, node: Any, keys: Any, row: int) -> Any:
    """The child, from keys that are stored by row and then by channel. `row` is where the row's start."""
    return _child(node, keys, 1, row, plan.shift)


@helper
def _by_channel(plan: TreePlan, node: Any, keyed: Any, row: int) -> Any:
    """The child, from keys by channel and then by row, and the gap between their channels.

    Taking many rows through one tree then reads each channel in order.
    """
    return _child(node, keyed[0], keyed[1], row, plan.shift)


@helper
def _by_value(plan: TreePlan, node: Any, found: Any, row: int) -> Any:
    """The child, from what `_find_columns` has found. Slower than by key, but it saves ranking."""
    columns, fills = found
    test, first_leaf = np.int64(np.uint32(node)), 2 * plan.features << plan.shift
    test = _pick(test < first_leaf, test, first_leaf)
    channel = test >> plan.shift
    value = pointer_at(columns[channel], np.uint32(row), np.float64)[0]
    value = _pick(value == value, value, fills[channel])
    return (np.int64(node) >> 32) + (not value <= plan.cuts[plan.cut_offsets[channel] + test])


@inner
def _find_columns(
    plan: TreePlan, x: Any, sources: Any, first: int, rows: int, spare: Any, found: Any
) -> None:
    """Note for each channel the address of its float64 values for these rows, and what stands for NaN.

    A path reads few of a wide table's columns, so only those that lie in another form are copied, to `spare`.
    """
    (columns, fills), at, read, column = found, rows, -1, spare
    for r in range(rows):
        spare[r] = -np.inf
    columns[2 * plan.features] = address_of(spare)
    for f in range(plan.features - 1):
        if plan.columns[f] != read:
            read = plan.columns[f]
            column = padded_column(x, sources, read, first, rows, advance(spare, at, np.float64), rows)
            at += rows
        values, code = column, plan.codes[f]
        if code >= 0:
            values = advance(spare, at, np.float64)
            at += rows
            for r in range(rows):
                values[r] = column[r] == code
        columns[f] = columns[f + plan.features] = address_of(values)
        fills[f], fills[f + plan.features] = -np.inf, np.nan


def _follower(child_of: Any) -> Any:
    @helper
    def follow(
        plan: TreePlan, current: Any, paths: Any, active: int, rows: Any, steps: int, leaves: Any
    ) -> None:
        """Follow `active` paths from their `current` nodes to their leaves.

        Each pass takes every path one step down and prefetches its next node, so that the cache misses of a
        large forest overlap. Finished paths are dropped after `steps` passes, and then every few. A path
        packs (its index in `leaves`, its row's offset in `rows`) into 64 bits.
        """
        no_unrolling()
        nodes, first_leaf = plan.nodes, 2 * plan.features << plan.shift
        while active:
            for _ in range(steps):
                for i in range(active):
                    current[i] = child = child_of(plan, nodes[current[i]], rows, paths[i])
                    prefetch(nodes, 8 * child)
            kept = 0
            for i in range(active):
                node, path = nodes[current[i]], paths[i]
                leaves[path >> 32] = np.uint32(node) - first_leaf
                child = child_of(plan, node, rows, path)
                prefetch(nodes, 8 * child)
                current[kept], paths[kept] = child, path
                kept += int(np.uint32(node) < first_leaf)
            active, steps = kept, STEPS

    return follow


_follow_keys, _follow_channels, _follow_values = map(_follower, (_by_key, _by_channel, _by_value))


@helper
def _leave_exits(
    plan: TreePlan, tree: int, taken: Any, keyed: Any, rows: int, current: Any, spare: Any
) -> None:
    """Take each row one step down from its exit. For many rows, those nodes are first copied to `spare`."""
    no_unrolling()
    exits, nodes = advance(plan.exits, plan.first_exits[tree], np.uint32), advance(spare, 0, np.uint64)
    count = plan.first_exits[tree + 1] - plan.first_exits[tree]
    if rows < count:
        for r in range(rows):
            current[r] = _by_channel(plan, plan.nodes[exits[taken[r]]], keyed, r)
        return
    for i in range(count):
        nodes[i] = plan.nodes[exits[i]]
        prefetch(plan.nodes, 8 * (np.int64(nodes[i]) >> 32))
    for r in range(rows):
        current[r] = _by_channel(plan, nodes[taken[r]], keyed, r)


@helper
def _add_tail(plan: TreePlan, keyed: Any, rows: int, current: Any, values: Any, sums: Any) -> None:
    """Take the rest of one tree's `tail_steps` and add its leaves, which needs no list of paths."""
    no_unrolling()
    nodes, first_leaf = plan.nodes, 2 * plan.features << plan.shift
    for _ in range(2, plan.tail_steps):
        for r in range(rows):
            current[r] = child = _by_channel(plan, nodes[current[r]], keyed, r)
            prefetch(nodes, 8 * child)
    for r in range(rows):
        leaf = nodes[_by_channel(plan, nodes[current[r]], keyed, r)]
        sums[r] += values[np.uint32(leaf) - first_leaf]


@kernel
def walk(
    x: In2[np.float64],
    sources: In2[np.int64],
    direct: bool,
    entries: In1[np.int32],
    starts: In1[np.int64],
    given_keys: In2[np.uint32],
    packed: In1[np.uint8],
    exits: In2[np.uint8],
    tile: int,
    scratch: Out1[np.float64] | Out1[np.float32],
    out: Out2[np.float64],
) -> None:
    """Walk `tile` rows at a time to their leaves, from the roots or from the sweep's `exits`, and sum them.

    With `direct`, the rows are in `x` or `sources`, and their values are compared with the cuts themselves.
    Otherwise they are in `given_keys`, in `entries`, or in `x`, which is ranked here to save a kernel call.
    """
    no_unrolling()
    plan, entry, (count, width) = unpack(packed), pointer(entries), out.shape
    makes_keys = not direct and not len(given_keys)
    # A key is at `channel * gap + row * stride`.
    gap, stride = (key_gap(tile), 1) if direct or len(exits) else (1, plan.keys)
    gap = given_keys.shape[1] if len(given_keys) else gap
    current = advance(align_to_line(pointer(scratch)), 0, np.uint32)
    paths = advance(current, PATHS, np.int64)
    leaves = advance(paths, PATHS, np.uint32)
    keys = advance(leaves, PATHS, np.uint32)
    sums = align_to_line(advance(keys, key_gap(tile) * plan.keys if makes_keys else 0, scratch.dtype))
    columns = align_to_line(advance(sums, tile * plan.sums + 16, np.int64))
    found = columns, advance(columns, 2 * plan.features + 1, np.float64)
    spare = align_to_line(advance(columns, 4 * plan.features + 2, np.float64))
    if len(x) and makes_keys:
        entry = advance(columns, 0, np.int32)
        rank_rows(plan, x, entry)
    values, highest = advance(plan.values, 0, scratch.dtype), (1 << plan.shift) - 1
    for r in range(tile if makes_keys else 0):
        for c in range(plan.keys):
            keys[c * gap + r * stride] = plan.blank[c]
    for first in range(0, count, tile):
        rows = min(tile, count - first)
        for r in range(rows if makes_keys else 0):
            for e in range(
                entries_before(plan, starts, first + r), entries_before(plan, starts, first + r + 1)
            ):
                c, rank = entry[2 * e], entry[2 * e + 1]
                keys[c * gap + r * stride] = c << plan.shift | max(rank, 0)
                keys[(c + plan.features) * gap + r * stride] = (
                    c + plan.features << plan.shift | rank & highest
                )
        keyed = keys if makes_keys else advance(pointer(given_keys), first, np.uint32), gap
        if direct:
            _find_columns(plan, x, sources, first, rows, spare, found)
        begin(plan, sums, rows, rows)
        together = 1 if len(exits) and plan.tail_steps else PATHS // rows
        for low in range(0, plan.trees, together):
            high = min(low + together, plan.trees)
            active = (high - low) * rows
            if len(exits):
                for t in range(low, high):
                    taken = advance(pointer(exits), t * exits.shape[1] + first, np.uint8)
                    some_paths = advance(current, (t - low) * rows, np.uint32)
                    _leave_exits(plan, t, taken, keyed, rows, some_paths, leaves)
                if plan.tail_steps:
                    some = advance(sums, plan.outputs[low] * rows, scratch.dtype)
                    _add_tail(plan, keyed, rows, current, values, some)
                    continue
                for t in range(high - low):
                    for r in range(rows):
                        paths[t * rows + r] = t * rows + r << 32 | r
                _follow_channels(plan, current, paths, active, keyed, STEPS, leaves)
            else:
                for r in range(rows):
                    for t in range(low, high):
                        i = (t - low) * rows + r
                        current[i], paths[i] = t, i << 32 | r * stride
                if direct:
                    _follow_values(plan, current, paths, active, found, plan.first_steps, leaves)
                else:
                    _follow_keys(plan, current, paths, active, keys, plan.first_steps, leaves)
            t = low
            while t < high:
                stop = min(plan.run_ends[t], high)
                some = advance(sums, plan.outputs[t] * rows * plan.lanes, scratch.dtype)
                add(plan, some, rows, advance(leaves, (t - low) * rows, np.uint32), stop - t, values)
                t = stop
        finish(plan, sums, rows, rows, advance(pointer(out), first * width, np.float64), width)
        # Wide rows have far fewer entries than keys, so reset only the keys that were set.
        for r in range(rows if makes_keys and first + rows < count else 0):
            for e in range(
                entries_before(plan, starts, first + r), entries_before(plan, starts, first + r + 1)
            ):
                for c in (entry[2 * e] + 0, entry[2 * e] + plan.features):
                    keys[c * gap + r * stride] = plan.blank[c]

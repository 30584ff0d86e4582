"""Joins a log of answers to a log of feedback, by key.

Of several records with one key the first counts, and of several items of feedback the latest. Records may
have any layout that includes `key` and `time`.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.data.table import Floats, Indices
from votary.records.keys import Keys, class_hashes
from votary.records.log import Records
from votary.records.retention import EARLY_FEEDBACK

Mask = NDArray[np.bool_]

ROW_BITS = 24
MAX_ROWS = 10_000_000  # in one join; it must be below 2**ROW_BITS


class Joined(NamedTuple):
    records: Records  # one for each key, oldest first
    values: Floats  # each record's latest feedback, or NaN
    repeated: int  # the records left out because an earlier one has their key
    unmatched: int  # the keys in the period's feedback that no record has


def join(records: Records, feedback: Iterable[Records], period: tuple[float, float]) -> Joined:
    """`period` is when the records were made. Feedback counts from `EARLY_FEEDBACK` before its start."""
    recorded = len(records)
    records = _by_time(records)
    keys, rows = _distinct(records["key"])
    if len(keys) < recorded:
        kept = np.zeros(recorded, bool)
        kept[rows] = True
        records, rows = take(records, kept.nonzero()[0]), (kept.cumsum() - 1)[rows]
    values, unmatched = _latest(keys, rows, feedback, period)
    return Joined(records, values, recorded - len(keys), unmatched)


def decode_labels(values: Floats, classes: Sequence[Label] | None) -> tuple[NDArray[Any], Mask]:
    """Joined values as indices in `classes`, or without classes as numbers; and which rows have a label."""
    if not classes:
        return values, ~np.isnan(values)
    hashes = class_hashes(classes)
    order = hashes.argsort()
    labels = order[np.minimum(hashes[order].searchsorted(values), len(order) - 1)]
    return labels, hashes[labels] == values


def take(records: Records, rows: Indices | slice) -> Records:
    """`records[rows]`, but faster: NumPy's `take` copies whole records, and indexing goes field by field."""
    return records[rows] if isinstance(rows, slice) else records.take(rows)


def sort_by_high_bits(hashes: Keys, rows: Indices) -> tuple[Keys, Indices]:
    """The hashes without their low `ROW_BITS`, sorted, and their rows. Equal ones keep the rows' order.

    Packing the row into the low bits lets a plain sort do this, which is several times as fast as argsort.
    """
    low = np.uint64(2**ROW_BITS - 1)
    packed = hashes & ~low | rows.view(np.uint64)
    packed.sort()
    return packed & ~low, (packed & low).view(np.intp)


def run_starts(ordered: NDArray[Any]) -> Mask:
    """Marks the first of each run of equal values."""
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def _by_time(records: Records) -> Records:
    times = np.ascontiguousarray(records["time"])
    return records if (times[1:] >= times[:-1]).all() else records.take(times.argsort(kind="stable"))


def _distinct(keys: Keys, *, last: bool = False) -> tuple[Keys, Indices]:
    """The distinct keys in order, and the first or last row that has each."""
    keys = np.ascontiguousarray(keys)
    _, rows = sort_by_high_bits(keys, np.arange(len(keys)))
    keys = keys[rows]
    if (keys[1:] < keys[:-1]).any():
        order = keys.argsort(kind="stable")  # This is quick, since nearly all are in place.
        keys, rows = keys[order], rows[order]
    chosen = np.roll(run_starts(keys), -1) if last else run_starts(keys)
    return (keys, rows) if chosen.all() else (keys[chosen], rows[chosen])


def _latest(
    keys: Keys, rows: Indices, feedback: Iterable[Records], period: tuple[float, float]
) -> tuple[Floats, int]:
    """Each record's latest feedback, or NaN; and how many ids were sent in the period that no record has."""
    values, times = np.full(len(keys), np.nan), np.full(len(keys), period[0] - EARLY_FEEDBACK)
    unmatched = []
    for block in feedback:
        block = _by_time(block)
        sent, latest = _distinct(block["key"], last=True)
        at, value = block["time"][latest], block["value"][latest]
        place = np.minimum(keys.searchsorted(sent), len(keys) - 1)
        known = keys[place] == sent if len(keys) else np.zeros(len(sent), bool)
        unmatched.append(sent[~known & (at >= period[0]) & (at <= period[1])])
        known[known] = at[known] >= times[place[known]]
        place = place[known]
        values[place], times[place] = value[known], at[known]
    by_row = np.empty_like(values)
    by_row[rows] = values
    return by_row, int(run_starts(np.sort(np.concatenate(unmatched))).sum())

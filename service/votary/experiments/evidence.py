"""Joins an experiment's records to feedback.

The first record of an id counts, and its latest label. A row counts once it is older than `label_delay`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from votary.experiments.logs import EARLIEST_FEEDBACK, class_values
from votary.experiments.metrics import Labelled, Mask
from votary.experiments.plan import Plan, Records
from votary.experiments.statistics import Floats

Indices = NDArray[np.intp]
Keys = NDArray[np.uint64]

ROW_BITS = 24
MOST_ROWS = 10_000_000  # below 2**ROW_BITS


@dataclass
class Observations:
    """Which labelled rows make up each independent observation, in the order of their first predictions."""

    rows: Indices | slice
    of_row: Indices | None  # None when every row is an observation of its own
    first: Indices | slice

    def means(self, values: Floats) -> Floats:
        """Each observation's mean of its rows' values. NaN stands for none, in both."""
        values = values[self.rows]
        if self.of_row is None:
            return values
        absent = np.isnan(values)
        counts = np.bincount(self.of_row, ~absent)
        return np.bincount(self.of_row, np.where(absent, 0, values)) / np.where(counts, counts, np.nan)


@dataclass
class Evidence:
    records: Records  # oldest first
    due: int  # how many of them are old enough to count
    has_label: Mask  # for those
    labelled: Labelled
    observations: Observations
    first_of_unit: Mask
    repeated: int
    defaulted: int
    unmatched: int

    @cached_property
    def awaited_shift(self) -> Floats:
        """How much each class's share is likely to change once every due row has its label.

        Labelled rows show what answers each class gets, so the answers to the others show their mix.
        """
        labelled, classes = self.labelled, len(self.labelled.class_counts)
        answers = self.records["answers"][: self.due, 0].astype(np.intp)
        answers[answers < 0] = classes
        pairs = np.bincount(
            answers[self.has_label] * classes + labelled.labels, None, (classes + 1) * classes
        )
        confusion = pairs.reshape(-1, classes) / np.maximum(labelled.class_counts, 1)
        others = np.bincount(answers[~self.has_label], minlength=classes + 1)
        mix = labelled.class_counts / len(labelled)
        awaited = (mix + np.linalg.lstsq(confusion, others / others.sum() - confusion @ mix, 0.05)[0]).clip(0)
        shift: Floats = (awaited / max(awaited.sum(), 1e-9) - mix) * others.sum() / self.due
        return shift


def join(
    plan: Plan, records: Records, feedback: Iterable[Records], period: tuple[float, float], now: float
) -> Evidence:
    """`period` is when the experiment ran."""
    recorded = len(records)
    records = _by_time(records)
    keys, rows = _distinct(records["key"])
    if len(keys) < recorded:
        kept = np.zeros(recorded, bool)
        kept[rows] = True
        records, rows = _take(records, kept.nonzero()[0]), (kept.cumsum() - 1)[rows]
    values, unmatched = _latest(keys, rows, feedback, period)

    due = len(records)
    if plan.label_delay:
        due = int(records["time"].searchsorted(now - plan.label_delay, side="right"))
    labels, has_label, defaulted = _labels(plan, values[:due])
    first, counts = _windows(records["unit"], plan.unit_window)
    chosen: Indices | slice = slice(due) if has_label.all() else has_label.nonzero()[0]
    labelled = Labelled(plan, _take(records, chosen), labels[chosen])
    first_of_unit = first == np.arange(len(records))
    observations = Observations(slice(None), None, slice(None))
    if not first_of_unit.all():
        observations = _observations(first[chosen], counts[chosen], len(records))
    return Evidence(
        records,
        due,
        has_label,
        labelled,
        observations,
        first_of_unit,
        recorded - len(keys),
        defaulted,
        unmatched,
    )


def _take(records: Records, rows: Indices | slice) -> Records:
    # `take` copies a record whole, where indexing goes field by field.
    return records[rows] if isinstance(rows, slice) else records.take(rows)


def _by_time(records: Records) -> Records:
    times = np.ascontiguousarray(records["time"])
    return records if (times[1:] >= times[:-1]).all() else records.take(times.argsort(kind="stable"))


def _roughly_sorted(hashes: Keys, rows: Indices) -> tuple[Keys, Indices]:
    """The hashes' high bits in order, and their rows, in order among equals.

    With the row in the low bits a plain sort does this, several times as fast as argsort.
    """
    low = np.uint64(2**ROW_BITS - 1)
    packed = hashes & ~low | rows.view(np.uint64)
    packed.sort()
    return packed & ~low, (packed & low).view(np.intp)


def _distinct(keys: Keys, *, last: bool = False) -> tuple[Keys, Indices]:
    """The distinct keys in order, and the first or last row that has each."""
    keys = np.ascontiguousarray(keys)
    _, rows = _roughly_sorted(keys, np.arange(len(keys)))
    keys = keys[rows]
    if (keys[1:] < keys[:-1]).any():
        order = keys.argsort(kind="stable")  # quick, since nearly all are in place
        keys, rows = keys[order], rows[order]
    chosen = np.roll(_starts(keys), -1) if last else _starts(keys)
    return (keys, rows) if chosen.all() else (keys[chosen], rows[chosen])


def _starts(ordered: NDArray[Any]) -> Mask:
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def _latest(
    keys: Keys, rows: Indices, feedback: Iterable[Records], period: tuple[float, float]
) -> tuple[Floats, int]:
    """Each record's latest feedback, or NaN; and how many ids were sent in the period that no record has."""
    values, times = np.full(len(keys), np.nan), np.full(len(keys), period[0] - EARLIEST_FEEDBACK)
    unmatched = []
    for slab in feedback:
        slab = _by_time(slab)
        sent, latest = _distinct(slab["key"], last=True)
        at, value = slab["time"][latest], slab["value"][latest]
        place = np.minimum(keys.searchsorted(sent), len(keys) - 1)
        known = keys[place] == sent if len(keys) else np.zeros(len(sent), bool)
        unmatched.append(sent[~known & (at >= period[0]) & (at <= period[1])])
        known[known] = at[known] >= times[place[known]]
        place = place[known]
        values[place], times[place] = value[known], at[known]
    by_row = np.empty_like(values)
    by_row[rows] = values
    return by_row, int(_starts(np.sort(np.concatenate(unmatched))).sum())


def _labels(plan: Plan, values: Floats) -> tuple[NDArray[Any], Mask, int]:
    """Labels as the metric takes them, which rows have one, and how many got the default."""
    labels: NDArray[Any] = values
    default: Any = plan.default_label
    if plan.classes and plan.metric != "reward":
        written = class_values(plan.classes)
        order = written.argsort()
        labels = order[np.minimum(written[order].searchsorted(values), len(order) - 1)]
        has_label = written[labels] == values
        default = None if default is None else plan.classes.index(default)
    else:
        has_label = ~np.isnan(values)
    if default is None:
        return labels, has_label, 0
    return np.where(has_label, labels, default), np.ones_like(has_label), int((~has_label).sum())


def _windows(units: Keys, window: int) -> tuple[Indices, Mask]:
    """For each row, its unit's first row, and whether it is among the unit's first `window` rows."""
    first, counts = np.arange(len(units)), np.ones(len(units), bool)
    rows = units.nonzero()[0]
    # Two units in a million may share the high bits. They then also share an arm, and count as one.
    ordered, rows = _roughly_sorted(units[rows], rows)
    place = np.arange(len(rows))
    start = np.maximum.accumulate(place * _starts(ordered))
    first[rows], counts[rows] = rows[start], place - start < window
    return first, counts


def _observations(first: Indices, counts: Mask, recorded: int) -> Observations:
    rows = counts.nonzero()[0]
    observed = np.zeros(recorded, bool)
    observed[first[rows]] = True
    of_row = (observed.cumsum() - 1)[first[rows]]
    earliest = np.full(int(observed.sum()), len(first))
    np.minimum.at(earliest, of_row, rows)
    return Observations(rows, of_row, earliest)

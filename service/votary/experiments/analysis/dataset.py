"""The data that a report analyses: an experiment's records with their labels, grouped into observations.

A row is due, and so counts, once it is older than `label_delay`. Rows of one unit are not independent, so
the first `unit_window` of them make up one observation.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats, Indices
from votary.experiments.analysis.labelled import LabelledRecords
from votary.experiments.plan import Plan
from votary.records.join import (
    Joined,
    Mask,
    SentFeedback,
    decode_labels,
    join,
    run_starts,
    sort_by_high_bits,
    take,
)
from votary.records.keys import Keys
from votary.records.log import Records


@dataclass
class Observations:
    """Which labelled rows make up each independent observation, in the order of their first predictions."""

    rows: Indices | slice  # the labelled rows that count
    of_row: Indices | None  # the observation of each of those, or None if each is one by itself
    first: Indices | slice  # each observation's first labelled row

    def means(self, values: Floats) -> Floats:
        """Each observation's mean of its rows' values. NaN marks a missing value, and a mean of none."""
        values = values[self.rows]
        if self.of_row is None:
            return values
        absent = np.isnan(values)
        counts = np.bincount(self.of_row, ~absent)
        return np.bincount(self.of_row, np.where(absent, 0, values)) / np.where(counts, counts, np.nan)


@dataclass
class Dataset:
    joined: Joined
    due: int  # how many of them are old enough to count
    has_label: Mask  # for each due row
    labelled: LabelledRecords
    observations: Observations
    first_of_unit: Mask  # for each record
    defaulted: int

    @property
    def records(self) -> Records:
        """Oldest first."""
        return self.joined.records

    @cached_property
    def expected_label_shift(self) -> Floats:
        """How much each class's share is likely to change once every due row has its label.

        This is black-box shift estimation: the labelled rows give the confusion matrix of the served answers,
        and inverting it turns the answers to the unlabelled rows into their mix of classes.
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
        unlabelled_mix = (
            mix + np.linalg.lstsq(confusion, others / others.sum() - confusion @ mix, 0.05)[0]
        ).clip(0)
        shift: Floats = (unlabelled_mix / max(unlabelled_mix.sum(), 1e-9) - mix) * others.sum() / self.due
        return shift


def make_dataset(
    plan: Plan, records: Records, feedback: SentFeedback, period: tuple[float, float], now: float
) -> Dataset:
    """`period` is when the experiment ran."""
    joined = join(records, feedback, period)
    records, values = joined.records, joined.values
    due = len(records)
    if plan.label_delay:
        due = int(records["time"].searchsorted(now - plan.label_delay, side="right"))
    labels, has_label, defaulted = _labels(plan, values[:due])
    first, in_window = _unit_windows(records["unit"], plan.unit_window)
    chosen: Indices | slice = slice(due) if has_label.all() else has_label.nonzero()[0]
    labelled = LabelledRecords(plan, take(records, chosen), labels[chosen])
    first_of_unit = first == np.arange(len(records))
    observations = Observations(slice(None), None, slice(None))
    if not first_of_unit.all():
        observations = _observations(first[chosen], in_window[chosen], len(records))
    return Dataset(joined, due, has_label, labelled, observations, first_of_unit, defaulted)


def _labels(plan: Plan, values: Floats) -> tuple[NDArray[Any], Mask, int]:
    """The labels with `default_label` filled in, which rows have one, and how many got the default."""
    classes = plan.label_classes
    labels, has_label = decode_labels(values, classes)
    if plan.default_label is None:
        return labels, has_label, 0
    default = classes.index(plan.default_label) if classes else plan.default_label
    return np.where(has_label, labels, default), np.ones_like(has_label), int((~has_label).sum())


def _unit_windows(units: Keys, window: int) -> tuple[Indices, Mask]:
    """For each row, its unit's first row, and whether it is among the unit's first `window` rows."""
    first, in_window = np.arange(len(units)), np.ones(len(units), bool)
    rows = units.nonzero()[0]
    # Very rarely two units' hashes share the high bits. They then also share an arm, and count as one.
    ordered, rows = sort_by_high_bits(units[rows], rows)
    place = np.arange(len(rows))
    start = np.maximum.accumulate(place * run_starts(ordered))
    first[rows], in_window[rows] = rows[start], place - start < window
    return first, in_window


def _observations(first: Indices, in_window: Mask, recorded: int) -> Observations:
    rows = in_window.nonzero()[0]
    observed = np.zeros(recorded, bool)
    observed[first[rows]] = True
    of_row = (observed.cumsum() - 1)[first[rows]]
    earliest = np.full(int(observed.sum()), len(first))
    np.minimum.at(earliest, of_row, rows)
    return Observations(rows, of_row, earliest)

"""Analyses the label queue: which rows wait for a label, and the evidence from those that have one.

A queued row's observation is its difference divided by its chance, and any other row's is 0. So a run of rows
can be judged only with all of its queued rows: people may well skip just those that one arm gets wrong. A
queued row without a label therefore counts as the worst case for each end of the interval. That interval
holds after any number of rows, so the report is free to stop short of the rows that nobody has reached.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ensembles.data.table import Floats, Indices
from votary.experiments.analysis.dataset import Dataset, up_to_last
from votary.experiments.analysis.evidence import Evidence
from votary.experiments.analysis.labelled import unseen_weight
from votary.experiments.analysis.units import Observations
from votary.experiments.label_queue.sampling import possible_differences
from votary.experiments.plan import Plan
from votary.records.join import Mask, take


class Needed(NamedTuple):
    """The queued rows on which one arm's comparison depends, oldest first."""

    rows: Indices  # among the records
    least: Floats  # that the difference between the scores could be
    most: Floats


class Queue:
    def __init__(self, data: Dataset) -> None:
        self._data, self._plan = data, data.plan
        # A unit's later rows would not count, so nobody is asked to label them.
        self._in_window = data.units.windows(np.ones(len(data.records), bool))
        self._asked = (self._in_window & (data.records["chance"] > 0)).nonzero()[0]

    @cached_property
    def unlabelled(self) -> Indices:
        """The records that wait for a label, oldest first. Those that only a retired arm needs do not."""
        plan, rows = self._plan, self._asked[~self._data.has_feedback[self._asked]]
        if not plan.retired:
            return rows
        needed = [
            self._needed(rows, arm).rows
            for arm, name in enumerate(plan.arms)
            if arm and name not in plan.retired
        ]
        return np.unique(np.concatenate([rows[:0], *needed]))

    def skipped(self, arm: int) -> int:
        """How many of the rows that an arm needs have no label, though a later one has."""
        has_label = self._data.has_label[self._needed_by_arm[arm].rows]
        return int(np.count_nonzero(~has_label[: up_to_last(has_label)]))

    def ends(self, arm: int, scores: Floats, control: Floats) -> list[int]:
        """After how many records to judge an arm: where the interval is about narrowest, and before any skip.

        `scores` and `control` have each arm's score for each labelled row.
        """
        data, (rows, least, most) = self._data, self._needed_by_arm[arm]
        has_label, scale = data.has_label[rows], self._plan.width * data.records["chance"][rows]
        ends = np.append(rows, data.due)
        stops = np.append(~has_label, True).nonzero()[0]
        stops = stops[: stops.searchsorted(up_to_last(has_label)) + 1]
        squares = np.square(np.nan_to_num(self._by_record(scores - control)[rows]) / scale)
        unknown = np.where(has_label, 0, most - least) / scale
        # To a fair approximation, each end of the sum's interval is 3 standard deviations and 6 bounds away.
        width = np.append(0, unknown.cumsum() + 6 * np.sqrt(squares.cumsum())) + 12
        counts = np.append(0, self._in_window.cumsum())[ends[stops]]
        narrowest = stops[(counts / width[stops]).argmax()]
        return [int(ends[stop]) for stop in dict.fromkeys([narrowest, stops[0]])]

    def evidence(self, arm: int, end: int, scores: Floats, control: Floats) -> Evidence:
        """From the first `end` records."""
        data, plan, needed = self._data, self._plan, self._needed_by_arm[arm]
        before = slice(needed.rows.searchsorted(end))
        rows, least, most = needed.rows[before], needed.least[before], needed.most[before]
        has_label, weights = data.has_label[rows], 1 / data.records["chance"][rows].astype(np.float64)
        values = np.nan_to_num(self._by_record(scores - control)[rows])
        # A retired arm has no answer for the later rows.
        present = self._was_asked(data.records["answers"][: data.due, arm])
        present[end:] = False
        offset, bound = 0.0, plan.width
        if plan.row_metric.macro_classes:
            labels = self._by_record(data.labelled.labels)[rows].astype(np.intp)
            shares = weights * has_label / max(int((present & self._in_window[: data.due]).sum()), 1)
            by_class, gains, offset = _macro_average(plan, labels, shares, values)
            # The classes' weights are estimates too. These observations are the influence function of the
            # whole ratio, so the interval allows for that.
            values = has_label * by_class[labels] * (values - gains[labels])
            heaviest = max(by_class.max(), unseen_weight(plan, by_class))
            pull = np.abs(by_class * gains).max()
            least, most = heaviest * least - pull, heaviest * most + pull
            bound = abs(offset) + heaviest + pull / plan.least_chance
            present &= by_class.any()

        def observed(of_unlabelled: Floats) -> Floats:
            by_record = np.where(present, offset, np.nan)
            by_record[rows] += weights * np.where(has_label, values, of_unlabelled)
            return self._observations.means(by_record)

        limits = None if has_label.all() else (observed(least), observed(most))
        times = data.records["time"][: data.due][self._observations.first]
        return Evidence(observed(values), bound, times, int(has_label.sum()), limits=limits)

    @cached_property
    def _observations(self) -> Observations:
        return self._data.units.observations(np.ones(self._data.due, bool))

    @cached_property
    def _needed_by_arm(self) -> dict[int, Needed]:
        due = self._asked[: self._asked.searchsorted(self._data.due)]
        return {arm: self._needed(due, arm) for arm in range(1, len(self._plan.arms))}

    def _needed(self, rows: Indices, arm: int) -> Needed:
        plan, records = self._plan, take(self._data.records, rows)
        probabilities = records["probabilities"] if plan.needs_probabilities else None
        least, most = possible_differences(plan, records["answers"], probabilities, arm)
        needed = (
            self._was_asked(records["answers"][:, arm]) if plan.row_metric.macro_classes else least < most
        )
        return Needed(rows[needed], least[needed], most[needed])

    def _was_asked(self, answers: Floats) -> Mask:
        return np.asarray(self._plan.answered(answers) | (answers == self._plan.failed))

    def _by_record(self, of_labelled: Floats) -> Floats:
        """A value for each due record, which is 0 if it has no label."""
        values = np.zeros(self._data.due)
        values[self._data.has_label] = of_labelled
        return values


def _macro_average(
    plan: Plan, labels: Indices, shares: Floats, differences: Floats
) -> tuple[Floats, Floats, float]:
    """Each class's weight and mean difference, and the macro average of those means.

    `shares` has the share of all rows for which each labelled row stands.
    """
    sizes = np.bincount(labels, shares, len(plan.classes or ()))
    seen = np.isin(np.arange(len(sizes)), plan.row_metric.macro_classes) & (sizes > 0)
    sizes, each = np.where(sizes > 0, sizes, 1), seen / max(seen.sum(), 1)
    gains = np.bincount(labels, shares * differences, len(sizes)) / sizes
    return each / sizes, gains, float(each @ gains)

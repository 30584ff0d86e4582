"""Which rows make up each independent observation, and by which shares that was given its arm.

Rows of one unit are not independent, so they form one group, and a group gives one observation. In a split, a
unit counts in the arm and with the shares of its first row, and stops counting once its arm changes.

A canary moves units from control to the challenger at every step. To end only those units' groups would cut
control's shorter than the challenger's, and a trend would then pass for a difference. So there every group
ends with its stage. A unit that had control starts another in a later stage, since whether it has moved is a
new random draw. One that had the challenger is sure to keep it, and so tells nothing more.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensembles.data.table import Floats, Indices
from votary.experiments.plan import Plan
from votary.records.join import Mask, run_starts, sort_by_high_bits
from votary.records.log import Records


@dataclass
class Observations:
    """Which of some rows make up each observation, in the order of their groups' first predictions."""

    rows: Indices | slice  # the rows that count
    of_row: Indices | None  # the observation of each of those, or None if each is one by itself
    first: Indices | slice  # each observation's first row

    def means(self, values: Floats) -> Floats:
        """Each observation's mean of its rows' values. NaN marks a missing value, and a mean of none."""
        values = values[self.rows]
        if self.of_row is None:
            return values
        absent = np.isnan(values)
        counts = np.bincount(self.of_row, ~absent)
        return np.bincount(self.of_row, np.where(absent, 0, values)) / np.where(counts, counts, np.nan)


class Units:
    """The groups among an experiment's records, which must be oldest first."""

    def __init__(self, plan: Plan, records: Records) -> None:
        self._plan, self._count = plan, len(records)
        rows = records["unit"].nonzero()[0]
        if plan.mode == "canary":
            rows = rows[records["stage"][rows].argsort(kind="stable")]
        # Very rarely two units' hashes share the high bits. They then count as one.
        hashes, order = sort_by_high_bits(records["unit"][rows], np.arange(len(rows)))
        self._rows = rows = rows[order]  # those that have a unit, group by group
        new_unit = run_starts(hashes)
        self._starts = new_unit | run_starts(records["stage"][rows]) if plan.mode == "canary" else new_unit
        # For each of those rows, the place among them where its group starts.
        self._start = np.maximum.accumulate(np.arange(len(rows)) * self._starts)

        # For each record: its group's first record, whether it may count, and its group's row in `shares`.
        self._first = np.arange(self._count)
        self._first[rows] = rows[self._start]
        self._eligible = np.ones(self._count, bool)
        self.cohort = np.zeros(self._count, np.intp)
        if plan.stages:
            self.cohort = records["stage"][self._first].astype(np.intp)
            self._eligible = records["arm"] == records["arm"][self._first]
        if plan.mode == "canary":
            returning = ~new_unit[self._start]
            rows, previous = rows[returning], rows[self._start[returning] - 1]
            self._eligible[rows] &= records["arm"][previous] == 0
            self.cohort[rows] += len(plan.stages) * (records["stage"][previous].astype(np.intp) + 1)

    @cached_property
    def shares(self) -> Floats:
        """For each cohort, the chance of each arm.

        The first cohorts are the stages. In a canary they repeat for each stage in which a unit last had
        control.
        """
        shares = np.array(self._plan.shares_by_stage)
        if self._plan.mode == "canary":
            ruled_out = [0, *shares[:, 1]]
            shares = np.concatenate([(shares - [0, share]).clip(0) for share in ruled_out])
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    @cached_property
    def assigned(self) -> Mask:
        """The records with which a group got its arm by chance."""
        return np.asarray(self._eligible & (self._first == np.arange(self._count)))

    def windows(self, among: Mask) -> Mask:
        """Of the records in `among`, the first `unit_window` of each group. It may cover only the oldest."""
        counts = np.zeros(self._count, bool)
        counts[: len(among)] = among
        counts &= self._eligible
        grouped = counts[self._rows]
        earlier = grouped.cumsum() - grouped
        counts[self._rows] = grouped & (earlier - earlier[self._start] < self._plan.unit_window)
        return counts[: len(among)]

    def observations(self, among: Mask) -> Observations:
        """The observations that the records in `among` make up. Its indices count only those records."""
        if self._starts.all() and self._eligible.all():
            return Observations(slice(None), None, slice(None))
        rows = self.windows(among)[among].nonzero()[0]
        first = self._first[: len(among)][among][rows]
        observed = np.zeros(self._count, bool)
        observed[first] = True
        of_row = (observed.cumsum() - 1)[first]
        earliest = np.full(int(observed.sum()), self._count)
        np.minimum.at(earliest, of_row, rows)
        return Observations(rows, of_row, earliest)

"""Decides which prediction each label belongs to, since an id may be scored more than once.

A label belongs to its id's latest prediction that was at least `label_delay` old when the label came. If none
was so old, it belongs to the latest one before it, which counts once the delay has passed.
"""

from typing import NamedTuple

import numpy as np

from ensembles.data.table import Floats, Indices
from votary.records.join import Mask, find_keys, run_starts, sort_keys
from votary.records.keys import Keys
from votary.records.log import Records

# Predictions are timed by a replica's clock, and labels by the database's. So a label that seems to come up
# to this many seconds before its id's first prediction still belongs to it.
CLOCK_SKEW = 60


class Attached(NamedTuple):
    """For each prediction."""

    values: Floats  # its latest label, or NaN
    times: Floats  # when its first label came, or infinity
    unsure: Keys  # the keys whose labels an older prediction would take, if they had one


class Predictions:
    """Predictions, by their keys and times. Results are in the order in which they are given."""

    def __init__(self, keys: Keys, times: Floats) -> None:
        self.keys, self._order = sort_keys(keys)
        self._repeated = _are_repeated(self.keys)
        (again,) = self._repeated.nonzero()
        rows = self._order[again]
        self._order[again] = rows[np.lexsort((times[rows], self.keys[again]))]
        self._times = times[self._order]
        # NumPy orders complex numbers by their real part first, so one search is by key and then by time.
        self._again = again
        self._pairs = np.maximum.accumulate(again * run_starts(self.keys[again])) + 1j * self._times[again]

    def attach(self, labels: Records, delay: float) -> Attached:
        keys, items = sort_keys(labels["key"])
        places, known = find_keys(self.keys, keys)
        if not known.all():
            keys, items, places = keys[known], items[known], places[known]
        sent = labels["time"][items]
        (several,) = self._repeated[places].nonzero()
        first, at = places[several], sent[several]
        old_enough, earlier = self._latest_by(first, at - delay), self._latest_by(first, at)
        places[several] = np.where(old_enough >= 0, old_enough, np.maximum(earlier, first))
        age = sent - self._times[places]
        rows, values, unsure = self._order[places], labels["value"][items], keys[age < delay]
        if not (in_time := age >= -CLOCK_SKEW).all():
            rows, sent, values = rows[in_time], sent[in_time], values[in_time]
        found = Attached(np.full(len(self.keys), np.nan), np.full(len(self.keys), np.inf), unsure)
        found.values[rows], found.times[rows] = values, sent
        # Only the keys with several labels need to be put in order.
        (again,) = _are_repeated(keys if in_time.all() else keys[in_time]).nonzero()
        again = again[sent[again].argsort(kind="stable")]
        found.values[rows[again]] = values[again]
        np.minimum.at(found.times, rows[again], sent[again])
        return found

    def marked(self, marks: Records) -> Mask:
        """The predictions that were made before a mark for their key."""
        marked = np.zeros(len(self.keys), bool)
        if len(marks):
            marks = marks.take(np.lexsort((-marks["time"], marks["key"])))
            places, known = find_keys(marks["key"], self.keys)
            marked[self._order] = known & (self._times <= marks["time"][places] + CLOCK_SKEW)
        return marked

    def superseded(self, has_label: Mask, due: Mask) -> Mask:
        """The unlabelled predictions whose id has a labelled one, or a later one that is due."""
        superseded = np.zeros(len(self.keys), bool)
        rows, first = self._order[self._again], run_starts(self.keys[self._again])
        of_key = first.cumsum() - 1
        some_label = np.bincount(of_key, has_label[rows])[of_key] > 0
        superseded[rows] = ~has_label[rows] & (some_label | np.roll(due[rows] & ~first, -1))
        return superseded

    def _latest_by(self, first: Indices, times: Floats) -> Indices:
        """For the repeated key that starts at each of these places, its last place by that time, or -1."""
        found = self._pairs.searchsorted(first + 1j * times, side="right") - 1
        return np.where((found >= 0) & (self._pairs.real[found] == first), self._again[found], -1)


def _are_repeated(ordered: Keys) -> Mask:
    first = run_starts(ordered)
    return ~(first & np.roll(first, -1))

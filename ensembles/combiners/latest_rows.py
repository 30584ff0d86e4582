"""Chooses the labelled rows to which an adaptive combiner is refitted.

Traffic may be of one class for a while, as at night or when a sorted file is replayed. A fit to such a run
would answer that class for everything, just when the others return. So a run counts only by as many of its
last rows as chance could have put together, which is enough to show a member that breaks meanwhile.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.adaptive import MIN_LABELS
from ensembles.data.table import Floats, Indices

UNLIKELY_RUN, SHORTEST_RUN = 1e-6, 10
ONE_CLASS_LABELS = 100  # A refit needs this many labels, unless it has two classes.
REACH = 25  # It looks back past runs for at most this many times its memory.
GOLDEN = (5**0.5 - 1) / 2  # The fractions of its multiples are spread most evenly.


class Latest(NamedTuple):
    rows: Indices  # none, if they are too few to learn from
    oldest: int  # the first row that was looked at
    is_full: bool  # whether earlier rows would have changed nothing


def in_order(times: Floats) -> Indices:
    """Sorts by time, and mixes the rows of each request, since they have one time and may come sorted.

    Any stretch of a request is then a fair sample of it. The mix is the same at every look.
    """
    order = times.argsort(kind="stable")
    starts = np.diff(times[order], prepend=-np.inf) > 0
    request = starts.cumsum() - 1
    place = np.arange(len(request)) - starts.nonzero()[0][request]
    mixed: Indices = order[(request + place * GOLDEN % 1).argsort()]
    return mixed


def latest_rows(labels: NDArray[Any], memory: int, shares: Floats | None) -> Latest:
    """`labels` are `in_order`. `shares` are the classes' in `data`, and None for a regression."""
    first = max(0, len(labels) - REACH * memory)
    rows = np.arange(first, len(labels))
    if shares is not None and len(rows):
        rows = rows[_ends_of_runs(labels[first:], shares)]
    rows = rows[-memory:]
    oldest, is_full = (int(rows[0]), True) if len(rows) == memory else (first, len(labels) >= REACH * memory)
    is_one_class = shares is not None and len(np.unique(labels[rows])) == 1
    is_enough = len(rows) >= (ONE_CLASS_LABELS if is_one_class else MIN_LABELS)
    return Latest(rows if is_enough else rows[:0], oldest, is_full)


def _ends_of_runs(labels: Indices, shares: Floats) -> NDArray[np.bool_]:
    """A class's share among the rows outside a run speaks for one that has become commoner than in `data`."""
    (ends,) = np.diff(labels, append=-1).nonzero()
    lengths, kinds = np.diff(ends, prepend=-1), labels[ends]
    outside = (np.bincount(labels)[kinds] - lengths + 1) / (len(labels) - lengths + 2)
    share = np.maximum(shares[kinds], outside).clip(max=1 - 1e-12)
    longest = np.maximum(math.log(UNLIKELY_RUN) / np.log(share), SHORTEST_RUN)
    kept: NDArray[np.bool_] = np.repeat(ends, lengths) - np.arange(len(labels)) < np.repeat(longest, lengths)
    return kept

"""Divides a history's rows by version, by period and by segment."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.errors import LimitError
from ensembles.grouped.scores import Groups
from votary.json_types import Json
from votary.records.outcomes.history import History, VersionRows
from votary.records.outcomes.versions import FIRST_VALUE, MISSING, OTHER
from votary.store.cleanup import DAY

MAX_PERIODS = 2000
WEEK, FIRST_MONDAY = 7 * DAY, 4 * DAY  # Unix time began on a Thursday.

Codes = NDArray[np.int32]


class Grouping(NamedTuple):
    names: list[Json]  # for each group, the fields that name it in a reply
    of_row: Codes  # over the rows of all versions, laid end to end


def by_version(history: History) -> Grouping:
    names = [{"version": each.version.number} for each in history.versions]
    return Grouping(names, np.arange(len(names), dtype=np.int32).repeat(list(map(len, history.versions))))


def by_period(history: History, seconds: float) -> Grouping:
    """Periods begin at multiples of their length, so that a day is one of UTC. Empty ones are left out."""
    origin = 0 if seconds % WEEK else FIRST_MONDAY
    times = np.concatenate([each.times for each in history.versions])
    numbers = ((times - origin) / seconds).astype(np.int64)
    first = numbers.min()
    if numbers.max() - first < len(numbers):
        (used,) = np.bincount(numbers := numbers - first).nonzero()
        periods, of_row = (
            used + first,
            np.arange(len(used)).repeat(np.diff(used, append=used[-1] + 1))[numbers],
        )
    else:
        periods, of_row = np.unique(numbers, return_inverse=True)
    if len(periods) > MAX_PERIODS:
        raise LimitError(
            f"That makes {len(periods):,} periods, over the limit of {MAX_PERIODS:,}. "
            "Give a longer `every`, or a shorter `since`.",
            code="too_many_periods",
        )
    names = [{"start": datetime.fromtimestamp(origin + period * seconds, UTC)} for period in periods.tolist()]
    return Grouping(names, of_row.astype(np.int32))


def by_segment(history: History, column: str) -> Grouping:
    """The rows of a version that did not record this column are among the `other` ones."""
    values = sorted({value for each in history.versions for value in each.version.segments.get(column, ())})
    names: list[Json] = [{"value": value} for value in values]
    names += [{"value": None}, {"value": None, "other": True}]
    places, missing, other = (
        {value: place for place, value in enumerate(values)},
        len(values),
        len(values) + 1,
    )

    def codes(rows: VersionRows) -> Codes:
        segments = rows.version.segments
        if column not in segments:
            return np.full(len(rows), other, np.int32)
        table = np.empty(FIRST_VALUE + len(segments[column]), np.int32)
        table[MISSING], table[OTHER], table[FIRST_VALUE:] = (
            missing,
            other,
            [places[v] for v in segments[column]],
        )
        # A value that came after the version's own were read has a code beyond them.
        found = rows.records["segments"][:, list(segments).index(column)]
        return table[np.where(found < len(table), found, OTHER)]

    return Grouping(names, np.concatenate([codes(each) for each in history.versions]))


def numbered(groupings: Sequence[Grouping], rows: int) -> tuple[Groups, list[range]]:
    """The groups under common numbers, and those of each grouping. Group 0 has all rows."""
    columns, numbers, count = [np.zeros(rows, np.int32)], [], 1
    for names, of_row in groupings:
        if len(names) == 1:  # Its only group has all rows too.
            numbers.append(range(1))
            continue
        columns.append(of_row + count)
        numbers.append(range(count, count := count + len(names)))
    return Groups(np.column_stack(columns), count), numbers

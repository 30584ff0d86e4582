"""The data of the scoring path: a request's decoded rows, and a batch of them that a version has scored.

Neither changes once the scorer's listeners have it, so they may keep it and read it from any thread.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from votary.scoring.cuts import even_cuts

if TYPE_CHECKING:
    from ensembles.data.table import Table
    from ensembles.members.outputs import Outputs
    from ensembles.result import Result
    from votary.registry import RunningExperiment, Version


@dataclass(slots=True, eq=False)
class RequestRows:
    """Some rows of one request: all of a small one, a slice of a large one, or one arm's share."""

    table: Table
    positions: Sequence[int]  # within the request
    id: str  # the request's
    unit: str | None
    ids: Sequence[str] | None  # from `id_column`
    units: Sequence[str | None] | None  # from `unit_column`
    id_given: bool = False  # whether the caller chose `id`
    sent_ids: Sequence[str | int] | None = None  # `ids` in the type in which they came
    whole: RequestRows | None = None  # the rows of which these are one arm's share
    warnings: Sequence[Any] = ()  # for a reply that is a table: an Arrow array for each column that has any

    @property
    def identified(self) -> bool:
        """Whether the caller gave these rows ids, and so may send labels for them."""
        return self.id_given or self.ids is not None

    def keys(self) -> list[tuple[str, int]]:
        """For each row, the `id` and `row` by which feedback names it."""
        if self.ids is None:
            return [(self.id, position) for position in self.positions]
        return [(row_id, 0) for row_id in self.ids]

    def take(self, indices: Sequence[int]) -> RequestRows:
        """Some of these rows, for an arm to score. They have no `sent_ids`, which only a reply needs."""

        def pick(values: Any) -> Any:
            return values and [values[index] for index in indices]

        table = self.table[np.array(indices, dtype=np.intp)]
        positions, ids, units = pick(self.positions), pick(self.ids), pick(self.units)
        return RequestRows(table, positions, self.id, self.unit, ids, units, self.id_given, whole=self)

    def slices(self, max_rows: int) -> list[RequestRows]:
        """These rows in even slices of at most `max_rows`."""
        if len(cuts := even_cuts(len(self.positions), max_rows)) == 1:
            return [self]
        lists: dict[str, Any] = {"ids": self.ids, "units": self.units, "sent_ids": self.sent_ids}
        return [
            replace(
                self,
                table=self.table[cut],
                positions=self.positions[cut],
                **{name: values and values[cut] for name, values in lists.items()},
            )
            for cut in cuts
        ]

    def each_unit(self) -> Sequence[str | None]:
        return [self.unit] * len(self.positions) if self.units is None else self.units


@dataclass(slots=True)
class ScoredBatch:
    """One batch that one version answered. Its rows are those of `requests`, in order."""

    version: Version
    experiment: (
        RunningExperiment | None
    )  # the experiment that it counts for; None for explain and `?version=`
    arm: str | None  # None outside a split
    requests: Sequence[RequestRows]
    table: Table
    outputs: Outputs
    result: Result
    seconds: float  # that scoring took
    answered: float | None = None  # when a large request was, so that all its slices have one time
    recorded: bool = False  # whether it was recorded before its reply, as a large request is
    streamed: bool = False  # whether its reply is, so that the request's batches may not all fit in memory
    # Lets a streamed reply begin before the listeners have all its batches, for one that is about to wait.
    begin_reply: Callable[[], None] | None = None

    def without(self, requests: Collection[RequestRows | None]) -> ScoredBatch:
        """The batch that the other requests make up. It may have no rows."""
        keep = [(rows.whole or rows) not in requests for rows in self.requests]
        if all(keep):
            return self
        indices = np.flatnonzero(np.repeat(keep, [len(rows.positions) for rows in self.requests]))
        return replace(
            self,
            requests=list(compress(self.requests, keep)),
            table=self.table[indices],
            outputs=self.outputs[indices],
            result=self.result[indices],
            seconds=self.seconds * len(indices) / max(len(self.table), 1),
        )

    def keys(self) -> list[tuple[str, int]]:
        return [key for rows in self.requests for key in rows.keys()]  # noqa: SIM118

    def units(self) -> list[str | None]:
        return [unit for rows in self.requests for unit in rows.each_unit()]

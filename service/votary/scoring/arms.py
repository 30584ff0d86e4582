"""Scoring some requests' rows as one batch: by the live version, or each row by its arm of a split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from ensembles.data.table import Table
from ensembles.errors import VotaryError
from ensembles.members.outputs import Outputs
from votary.registry import RunningExperiment, Version
from votary.scoring.batches import RequestRows, ScoredBatch

Way = tuple[Version, RunningExperiment | None]
Split = Callable[[RunningExperiment, RequestRows], Sequence[str]]
Prediction = dict[str, Any]


@dataclass(slots=True)
class Answers:
    """`batches` holds one for each arm. `order` then says where each row is among them, end to end."""

    batches: list[ScoredBatch]
    order: list[int] | None = None
    _known: tuple[bool, list[Prediction]] | None = None

    def predictions(self, votes: bool) -> list[Prediction]:
        """Every row's answer as JSON. Requests that are scored together share the work."""
        if self._known is None or self._known[0] != votes:
            found: list[Prediction] = []
            for batch in self.batches:
                rows = batch.result.to_rows(votes=votes)
                for row, more in zip(rows, batch.explanations or (), strict=False):
                    row.update(more)
                if batch.arm:
                    served = {"arm": batch.arm, "version": batch.version.number}
                    rows = [row | served for row in rows]
                found += rows
            self._known = votes, found if self.order is None else [found[place] for place in self.order]
        return self._known[1]


class ArmError(Exception):
    """Carries an arm's failure to where it is known whether a request has failed by it."""

    def __init__(self, arm: str, rows: int, error: Exception) -> None:
        self.arm, self.rows, self.error = arm, rows, error


def answer(way: Way, requests: list[RequestRows], split: Split, explain: bool, features: bool) -> Answers:
    """An error's row is right for the request only if `requests` holds just one."""
    live, running = way
    if running is None or running.mode != "split" or not any(rows.positions for rows in requests):
        return Answers([_score(live, running, None, requests, explain, features)])
    shares: dict[str, tuple[list[RequestRows], list[int]]] = {}
    start = 0
    for rows in requests:
        by_arm: dict[str, list[int]] = {}
        for index, arm in enumerate(split(running, rows)):
            by_arm.setdefault(arm, []).append(index)
        for arm, indices in by_arm.items():
            share, places = shares.setdefault(arm, ([], []))
            share.append(rows if len(by_arm) == 1 else rows.take(indices))
            places += [start + index for index in indices]
        start += len(rows.positions)
    batches = []
    for arm, (share, places) in shares.items():
        try:
            batches.append(_score(running.arms[arm], running, arm, share, explain, features))
        except Exception as error:
            raise ArmError(arm, len(places), error) from None
    return Answers(batches, np.argsort([p for _, places in shares.values() for p in places]).tolist())


def _score(
    version: Version,
    running: RunningExperiment | None,
    arm: str | None,
    requests: list[RequestRows],
    explain: bool,
    features: bool,
) -> ScoredBatch:
    began, ensemble = perf_counter(), version.ensemble
    table = requests[0].table if len(requests) == 1 else Table.concat([rows.table for rows in requests])
    explanations = None
    try:
        if arm:
            table = table.to(ensemble.schema)
        outputs = Outputs(table)
        if explain:
            running = None
            result, explanations = ensemble.explanations(table, outputs, features=features)
        else:
            result = ensemble.score(table, outputs)
    except VotaryError as error:
        if error.row is not None and len(requests) == 1:
            error.row = requests[0].positions[error.row]
        raise
    seconds = perf_counter() - began
    return ScoredBatch(version, running, arm, requests, table, outputs, result, seconds, explanations)

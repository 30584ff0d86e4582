"""Scores the rows of some requests as one batch: by one version or, in a split, each row by its arm."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from ensembles.data.json_columns import Fields, JsonColumn, Values
from ensembles.data.table import Table
from ensembles.errors import InputError, VotaryError
from ensembles.explain.by_member import Explanation
from ensembles.explain.reasons import Check, WantedReasons
from ensembles.members.outputs import Outputs
from ensembles.result import Reasons, Result
from ensembles.result_columns import MatrixColumn, ResultColumn, columns_of, nested_columns, rows_of
from votary.registry import RunningExperiment, Serving, Version
from votary.scoring.batches import RequestRows, ScoredBatch
from votary.scoring.json_text import encode_array, encode_json
from votary.scoring.request import Chunk

AssignArms = Callable[[RunningExperiment, RequestRows], Sequence[str]]

# The work of making rows as objects, in the unit of one vote. Past LONG_WORK, their arrays are quicker.
ROW_WORK, LONG_WORK = 8, 2000
EXPLAINED_WORK = 4  # times that of a prediction


class ScoredRows:
    """The answers to some requests' rows, for their codecs to encode.

    There is one batch for each arm that got rows. Laid end to end, the batches have the i-th row of the
    requests at `order[i]`. What is derived from them is cached, since the requests of a micro-batch share it.
    """

    __slots__ = (
        "_batch_of_row",
        "_flat",
        "_json",
        "_matrices",
        "batches",
        "explanations",
        "order",
        "reasons",
        "serving",
    )

    def __init__(
        self,
        serving: Serving,
        batches: list[ScoredBatch],
        explanations: list[Explanation] | None,
        order: list[int] | None = None,
    ) -> None:
        """For explain, `explanations` has one for each batch."""
        self.serving, self.batches, self.explanations, self.order = serving, batches, explanations, order
        # By arm. They are not in the batches, whose results the listeners join with other requests'.
        self.reasons: dict[str | None, Reasons] | None = None
        self._json: dict[bool, list[dict[str, Any]]] = {}
        self._flat: dict[ResultColumn, dict[str, list[Any]]] = {}
        self._matrices: dict[MatrixColumn, list[Any]] = {}
        self._batch_of_row: list[ScoredBatch] | None = None

    def result_of(self, batch: ScoredBatch) -> Result:
        """A batch's result in control's classes: an arm may lack some, or write 1 as 1.0 or as true.

        An explained result keeps the arm's classes, since its members' probabilities are in those.
        """
        result = replace(batch.result, reasons=self.reasons[batch.arm]) if self.reasons else batch.result
        if batch.arm and self.explanations is None:
            return result.with_classes(self.serving.live.ensemble.classes)
        return result

    def add_reasons(self, wanted: WantedReasons, check: Check) -> None:
        """Give each row the reasons of the version that answered it."""
        self.reasons = {}
        for batch in self.batches:
            try:
                self.reasons[batch.arm] = batch.version.ensemble.find_reasons(
                    batch.table, batch.result, wanted, check
                )
            except VotaryError as error:
                _renumber(error, batch.requests)
                raise

    def json_rows(self, votes: bool) -> list[dict[str, Any]]:
        """Each row's prediction as a JSON object, with any explanation."""
        if votes not in self._json:
            joined: list[dict[str, Any]] = []
            for number, batch in enumerate(self.batches):
                rows = rows_of(self.result_of(batch), votes)
                if self.explanations:
                    for row, explanation in zip(
                        rows, Fields(self.explanations[number]).cells(), strict=False
                    ):
                        row.update(explanation)
                if batch.arm:
                    served = _served_by(batch)
                    for row in rows:
                        row.update(served)
                joined += rows
            self._json[votes] = self._in_request_order(joined)
        return self._json[votes]

    def is_long(self, rows: int | None = None) -> bool:
        """Whether `json_array` is quicker than `json_rows`. It serves only a request with all the `rows`."""
        count = sum(len(batch.result) for batch in self.batches)
        work = ROW_WORK * count + sum(batch.result.votes.size for batch in self.batches)
        work *= EXPLAINED_WORK if self.explanations else 1
        return count > 1 and rows in (None, count) and work >= LONG_WORK

    def json_array(self, votes: bool, ids: Sequence[str | int] | None = None) -> Chunk:
        """`json_rows` encoded as one array, with any `ids` in front of their rows."""
        if not self.is_long():
            return encode_json(with_ids(self.json_rows(votes), ids))
        if ids and self.order:
            ids = [ids[row] for row in np.argsort(self.order).tolist()]
        parts, start = [], 0
        for number, batch in enumerate(self.batches):
            count = len(batch.result)
            fields: dict[str, JsonColumn] = {"id": Values(list(ids[start : start + count]))} if ids else {}
            fields |= nested_columns(self.result_of(batch), votes)
            if self.explanations:
                fields |= self.explanations[number]
            if batch.arm:
                fields |= {name: Values([value]) for name, value in _served_by(batch).items()}
            parts.append((Fields(fields), count))
            start += count
        return encode_array(parts, self.order)

    def flat_values(self, column: ResultColumn) -> dict[str, list[Any]]:
        """The values of each of a column's flat columns, by name. They are None where an arm lacks it."""
        if column not in self._flat:
            by_batch = [_flat_values(column, self.result_of(batch)) for batch in self.batches]
            self._flat[column] = by_batch[0] if len(by_batch) == 1 else self._merged(by_batch)
        return self._flat[column]

    def matrix_values(self, column: MatrixColumn) -> list[Any]:
        """All of a column's values, row after row. Only for rows that one version answered."""
        if column not in self._matrices:
            (batch,) = self.batches
            self._matrices[column] = column.matrix(batch.result).to_list()
        return self._matrices[column]

    def batch_of_each_row(self) -> list[ScoredBatch]:
        if self._batch_of_row is None:
            joined = [batch for batch in self.batches for _ in range(len(batch.result))]
            self._batch_of_row = self._in_request_order(joined)
        return self._batch_of_row

    def _merged(self, by_batch: list[dict[str, list[Any]]]) -> dict[str, list[Any]]:
        merged = {}
        for name in set().union(*by_batch):
            joined: list[Any] = []
            for batch, values in zip(self.batches, by_batch, strict=True):
                joined += values.get(name) or [None] * len(batch.result)
            merged[name] = self._in_request_order(joined)
        return merged

    def _in_request_order(self, values: list[Any]) -> list[Any]:
        return values if self.order is None else [values[place] for place in self.order]


def with_ids(rows: list[dict[str, Any]], ids: Sequence[str | int] | None) -> list[dict[str, Any]]:
    return [{"id": name} | row for name, row in zip(ids, rows, strict=True)] if ids else rows


def _served_by(batch: ScoredBatch) -> dict[str, Any]:
    return {"arm": batch.arm, **batch.version.named}


def _flat_values(column: ResultColumn, result: Result) -> dict[str, list[Any]]:
    return {flat.name: flat.to_list() for flat in column.flat(result)} if column in columns_of(result) else {}


class ArmError(Exception):
    """An arm's failure. The scorer counts it against the arm once it knows which request has failed.

    It is the arm's `own` unless the caller is at fault, with a row that control refuses too. `culprit` is the
    row that the error names, or else the arm's first.
    """

    def __init__(self, arm: str, rows: int, error: Exception, own: bool, culprit: RequestRows) -> None:
        self.arm, self.rows, self.error, self.own, self.culprit = arm, rows, error, own, culprit


def running_split(serving: Serving) -> RunningExperiment | None:
    """The experiment, if its arms answer requests. Shadow arms only score rows after the reply is sent."""
    experiment = serving.experiment
    return experiment if experiment and experiment.mode != "shadow" else None


def score_rows(
    serving: Serving,
    requests: list[RequestRows],
    assign: AssignArms,
    explain: bool,
    features: bool,
    check: Check = lambda: None,
) -> ScoredRows:
    """Score the requests' rows. An error's `row` is a position in the request only if there is just one.

    `check` may raise, to stop the search for `features`.
    """
    explanations: list[Explanation] | None = [] if explain else None
    split = serving.experiment and running_split(serving)
    if split is None or not any(rows.positions for rows in requests):
        batch = _score(serving.live, serving.experiment, None, requests, explanations, features, check)
        return ScoredRows(serving, [batch], explanations)
    # For each arm: its rows of each request, and their places among all the rows.
    shares: dict[str, tuple[list[RequestRows], list[int]]] = {}
    start = 0
    for rows in requests:
        by_arm: dict[str, list[int]] = {}
        for index, arm in enumerate(assign(split, rows)):
            by_arm.setdefault(arm, []).append(index)
        for arm, indices in by_arm.items():
            share, places = shares.setdefault(arm, ([], []))
            share.append(rows if len(by_arm) == 1 else rows.take(indices))
            places += [start + index for index in indices]
        start += len(rows.positions)
    batches = []
    for arm, (share, places) in shares.items():
        try:
            batches.append(_score(split.arms[arm], split, arm, share, explanations, features, check))
        except Exception as error:
            first, row = share[0], error.row if isinstance(error, VotaryError) else None
            own = not isinstance(error, InputError) or (
                len(requests) == 1 and _only_arm_refuses(split, arm, first.table)
            )
            at = first.positions.index(row) if row is not None and len(share) == 1 else 0
            raise ArmError(arm, len(places), error, own, first.take([at])) from None
    if len(batches) == 1:
        return ScoredRows(serving, batches, explanations)
    order = np.argsort([place for _, places in shares.values() for place in places])
    return ScoredRows(serving, batches, explanations, order.tolist())


def _only_arm_refuses(split: RunningExperiment, arm: str, table: Table) -> bool:
    """Whether control answers rows that this arm has refused. Only `auto` needs to know."""
    control = split.arms["control"]
    if split.arms[arm] is control or not split.plan.get("auto"):
        return False
    try:
        control.ensemble.answer(table, Outputs(table))
    except VotaryError:
        return False
    return True


def _score(
    version: Version,
    running: RunningExperiment | None,
    arm: str | None,
    requests: list[RequestRows],
    explanations: list[Explanation] | None,
    features: bool,
    check: Check,
) -> ScoredBatch:
    """If there is a list of `explanations`, the rows are explained, and theirs is added to it."""
    began, ensemble = perf_counter(), version.ensemble
    table = requests[0].table if len(requests) == 1 else Table.concat([rows.table for rows in requests])
    try:
        if arm:
            table = table.to(ensemble.schema)
        outputs = Outputs(table)
        if explanations is not None:
            running = None  # explanations do not count for an experiment
            result, explanation = ensemble.explanations(table, outputs, features=features, check=check)
            explanations.append(explanation)
        else:
            result = ensemble.answer(table, outputs)
    except VotaryError as error:
        _renumber(error, requests)
        raise
    return ScoredBatch(version, running, arm, requests, table, outputs, result, perf_counter() - began)


def _renumber(error: VotaryError, requests: Sequence[RequestRows]) -> None:
    """Make the error's row a position in the request, if there is just one."""
    if error.row is not None and len(requests) == 1:
        error.row = requests[0].positions[error.row]

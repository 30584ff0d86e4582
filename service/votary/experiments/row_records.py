"""Makes an experiment's records: what every arm and every member answered for each row, and no input."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.members.outputs import Outputs
from ensembles.result import Result
from votary.experiments.bodies import CONTROL
from votary.experiments.label_queue.ids import RowId, sent_ids
from votary.experiments.label_queue.sampling import draw_chances
from votary.experiments.plan import ABSTAINED, Plan, plan_of
from votary.experiments.shadows import Shadows
from votary.experiments.tallies import Tallies
from votary.records.backlog import QueuedBatch, row_times
from votary.records.keys import digests, row_keys
from votary.records.log import Records
from votary.registry import RunningExperiment, Version


class Failure(NamedTuple):
    """The row that stands for a request on which an arm of a split failed."""

    arm: str
    key: tuple[str, int]
    unit: str | None
    time: float


def make_records(
    running: RunningExperiment,
    queued: list[QueuedBatch],
    shadows: Shadows,
    tallies: Tallies,
    ids: dict[int, RowId],
) -> Records:
    """The records of batches that one arm served. Runs any shadow arms, and adds arms' times to `tallies`.

    Adds the id of each row that enters the label queue to `ids`, by its key.

    A row that a shadow arm has neither answered nor failed is left out, since arms are compared row by row.
    """
    plan, batches = plan_of(running), [each.batch for each in queued]
    served = batches[0].arm or CONTROL
    result = Result.concat([batch.result for batch in batches])
    outputs = Outputs.concat([batch.outputs for batch in batches])

    keys = [key for batch in batches for key in batch.keys()]  # noqa: SIM118
    records = _unanswered(plan, keys, [unit for batch in batches for unit in batch.units()])
    records["time"] = row_times(queued)
    records["arm"] = plan.arms.index(served)
    _write_answers(plan, records, 0, running.arms[served], outputs, result)
    tallies[served, "seconds"] += sum(batch.seconds for batch in batches)
    tallies[served, "timed"] += len(records)
    tallies[served, "requests"] += sum(len(batch.requests) for batch in batches)

    if plan.mode == "shadow":
        settled = np.ones(len(records), dtype=bool)
        for column, arm in enumerate(plan.arms[1:], 1):
            if arm in plan.retired:
                continue
            records["answers"][:, column] = plan.failed
            started = time.perf_counter()
            found = shadows.run(running.arms[arm], outputs)
            tallies[arm, "seconds"] += time.perf_counter() - started
            tallies[arm, "timed"] += len(records)
            for rows, part, answers in found.answered:
                _write_answers(plan, records[rows], column, running.arms[arm], part, answers)
            settled &= found.settled(len(records))
        if plan.labels == "queue":
            records["chance"], sent = draw_chances(plan, records), sent_ids(batches)
            for row in records["chance"].nonzero()[0].tolist():
                ids.setdefault(int(records["key"][row]), sent[row])
        if not settled.all():
            return records[settled]
    return records


def failure_records(plan: Plan, failures: Sequence[Failure]) -> Records:
    records = _unanswered(plan, [each.key for each in failures], [each.unit for each in failures])
    records["time"] = [each.time for each in failures]
    records["arm"] = [plan.arms.index(each.arm) for each in failures]
    records["answers"][:, 0] = plan.failed
    return records


def _unanswered(plan: Plan, keys: Sequence[tuple[str, int]], units: Sequence[str | None]) -> Records:
    records = plan.blank(len(keys))
    records["key"] = row_keys([row_id for row_id, _ in keys], [row for _, row in keys])
    if with_unit := [row for row, unit in enumerate(units) if unit]:
        records["unit"][with_unit] = digests(filter(None, units), plan.salt)
    if plan.stages:
        records["stage"] = len(plan.stages) - 1
    return records


def _write_answers(
    plan: Plan, records: Records, column: int, arm: Version, outputs: Outputs, result: Result
) -> None:
    """Write an arm's answers, and those of its members where no earlier arm has."""
    answers = records["answers"]
    indices = _class_indices(plan, result.classes)
    answers[:, column] = result.predictions if plan.is_regression else indices[result.predictions]
    if plan.needs_probabilities and result.probabilities is not None:
        records["probabilities"][:, column] = _widen(plan, result.probabilities, indices)

    ran, all_votes = np.broadcast_to(result.ran, result.votes.shape), arm.ensemble.votes_as_answers(result)
    for index, member in enumerate(arm.ensemble.members):
        at = plan.member_columns.get(member.key)
        if at is None or (plan.needs_probabilities and member.gives != "probabilities"):
            continue
        rows = (ran[:, index] & ~plan.answered(answers[:, at])).nonzero()[0]
        if not len(rows):
            continue
        votes = all_votes[rows, index]
        answers[rows, at] = votes if plan.is_regression else indices[votes]
        if plan.needs_probabilities:
            given = outputs.of(member, rows).values
            records["probabilities"][rows, at] = _widen(plan, given, _class_indices(plan, member.classes))


def _class_indices(plan: Plan, classes: Sequence[Label] | None) -> NDArray[np.intp]:
    """Each class's index in the plan. An extra last entry maps an abstention's -1 to `ABSTAINED`."""
    return np.array([*(plan.class_labels.find(label) for label in classes or ()), ABSTAINED], np.intp)


def _widen(plan: Plan, probabilities: NDArray[np.float64], indices: NDArray[np.intp]) -> NDArray[np.float32]:
    """Probabilities with one column for each of the plan's classes, and 0 for those that the model lacks."""
    widened = np.zeros((len(probabilities), len(plan.classes or ())), np.float32)
    widened[:, indices[:-1]] = probabilities
    return widened

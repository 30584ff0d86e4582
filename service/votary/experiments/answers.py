"""Gathered batches to records: what every arm and every member answered for each row, and no input."""

import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.members.outputs import Outputs
from ensembles.result import Result
from votary.experiments.backlog import Entry
from votary.experiments.logs import Sums, row_keys
from votary.experiments.plan import ABSTAINED, Plan, Records, plan_of
from votary.experiments.shadows import Shadows
from votary.experiments.shapes import CONTROL
from votary.experiments.statistics import digests
from votary.registry import RunningExperiment, Version


def make_records(running: RunningExperiment, entries: list[Entry], shadows: Shadows, sums: Sums) -> Records:
    """For batches that one arm served. Adds the time that each arm took to `sums`."""
    plan, batches = plan_of(running), [entry.batch for entry in entries]
    served = batches[0].arm or CONTROL
    result = Result.concat([batch.result for batch in batches])
    outputs = Outputs.concat([batch.outputs for batch in batches])

    records = plan.blank(len(result))
    records["key"] = row_keys(*zip(*(key for batch in batches for key in batch.keys()), strict=True))  # noqa: SIM118
    units = [unit for batch in batches for unit in batch.units()]
    if named := [row for row, unit in enumerate(units) if unit]:
        records["unit"][named] = digests(filter(None, units), plan.salt)
    records["time"] = np.repeat([entry.time for entry in entries], [len(batch.table) for batch in batches])
    records["arm"] = plan.arms.index(served)
    _note(plan, records, 0, running.arms[served], outputs, result)
    sums[served, "seconds"] += sum(batch.seconds for batch in batches)
    sums[served, "timed"] += len(records)

    if plan.mode == "shadow":
        for column, arm in enumerate(plan.arms[1:], 1):
            records["answers"][:, column] = plan.failed
            started = time.perf_counter()
            answered = shadows.run(running.arms[arm], outputs)
            sums[arm, "seconds"] += time.perf_counter() - started
            sums[arm, "timed"] += len(records)
            for rows, part, answers in answered:
                _note(plan, records[rows], column, running.arms[arm], part, answers)
    return records


def _note(plan: Plan, records: Records, column: int, arm: Version, outputs: Outputs, result: Result) -> None:
    """Write an arm's answers, and those of its members where no earlier arm has."""
    answers = records["answers"]
    places = _places(plan, result.classes)
    answers[:, column] = places[result.predictions] if plan.classes else result.predictions
    if plan.needs_probabilities and result.probabilities is not None:
        records["probabilities"][:, column] = _spread(plan, result.probabilities, places)

    ran = np.broadcast_to(result.ran, result.votes.shape)
    for index, member in enumerate(arm.ensemble.members):
        at = plan.member_columns.get(member.key)
        if at is None or (plan.needs_probabilities and member.gives != "probabilities"):
            continue
        rows = (ran[:, index] & ~plan.answered(answers[:, at])).nonzero()[0]
        if not len(rows):
            continue
        votes = result.votes[rows, index]
        answers[rows, at] = places[votes] if plan.classes else votes
        if plan.needs_probabilities:
            given = outputs.of(member, rows).values
            records["probabilities"][rows, at] = _spread(plan, given, _places(plan, member.classes))


def _places(plan: Plan, classes: Sequence[Label] | None) -> NDArray[np.intp]:
    """Where each of these classes is among the plan's. The last entry serves an abstention's -1."""
    return np.array([*(plan.labels.find(label) for label in classes or ()), ABSTAINED], np.intp)


def _spread(plan: Plan, probabilities: NDArray[np.float64], places: NDArray[np.intp]) -> NDArray[np.float32]:
    spread = np.zeros((len(probabilities), len(plan.classes or ())), np.float32)
    spread[:, places[:-1]] = probabilities
    return spread

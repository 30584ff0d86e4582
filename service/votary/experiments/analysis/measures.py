"""The part of an arm's report that needs no verdict: its counts and its own scores."""

from dataclasses import dataclass

import numpy as np

from ensembles.data.table import Floats
from ensembles.result import label_text
from votary.experiments.analysis.dataset import Dataset
from votary.experiments.tallies import Tallies
from votary.replies import ArmReport


@dataclass
class Measured:
    index: int  # among the plan's arms
    report: ArmReport
    unclipped: Floats  # its score for each labelled row, or NaN where it was not asked
    scores: Floats  # the same, within `range`
    unrecorded_errors: int  # the rows of its failed requests that have no record


def measure(data: Dataset, index: int, version: int, tallies: Tallies) -> Measured:
    plan, records, labelled = data.plan, data.records, data.labelled
    name, column = plan.arms[index], plan.arm_column(index)
    answers, scores = np.ascontiguousarray(records["answers"][:, column]), labelled.arm_scores(index)
    if plan.mode != "shadow":
        answers = answers[records["arm"] == index]
    answered, scored = plan.answered(answers), ~np.isnan(scores)
    served, failed = int(answered.sum()), int(np.count_nonzero(answers == plan.failed))
    # In a split, a failed request leaves one record, and the tally counts all of its rows.
    errors, timed = max(failed, int(tallies[name, "errors"])), tallies[name, "timed"]
    low, high = plan.range
    arm = ArmReport(
        version=version,
        rows=served + errors,
        labelled=int(scored.sum()),
        errors=errors,
        score=None if plan.labels == "queue" else labelled.mean(scores),
        latency_ms=1000 * tallies[name, "seconds"] / timed if timed else None,
    )
    if not plan.row_metric.is_bounded:
        arm.clipped = int(((scores < low) | (scores > high)).sum())
    if plan.label_classes and plan.labels != "queue":
        right = labelled.records["answers"][:, column] == labelled.labels
        recalls = labelled.by_class(np.where(scored, right, np.nan)).tolist()
        arm.recall = {
            label_text(label): None if np.isnan(recall) else recall
            for label, recall in zip(plan.label_classes, recalls, strict=True)
        }
    if served and len(plan.classes or ()) == 2:
        arm.positive_rate = int((answers == 1).sum()) / served
    if served and index and plan.mode == "shadow":
        control = records["answers"][:, 0]
        differs = (
            ~np.isclose(answers, control, rtol=1e-9, atol=0) if plan.is_regression else answers != control
        )
        arm.disagreement = int((differs & answered).sum()) / served
    return Measured(index, arm, scores, scores.clip(low, high) if arm.clipped else scores, errors - failed)

"""Which rows enter the label queue. This is importance sampling by what a label could change.

A row's chance is the largest difference that any label could make between an arm's score and control's, as a
share of the metric's range. A difference divided by its row's chance is then unbiased, and still within that
range. Where the arms agree, the chance is 0.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats
from ensembles.metrics import SMALLEST_PROBABILITY, ModelPredictions
from votary.experiments.plan import Plan
from votary.records.keys import Keys, digests
from votary.records.log import Records


def draw_chances(plan: Plan, records: Records) -> NDArray[np.float32]:
    """The `chance` field of these records: a row's chance if it is drawn for the queue, and else 0."""
    probabilities = records["probabilities"] if plan.needs_probabilities else None
    chance = chances(plan, records["answers"], probabilities).astype(np.float32)
    return np.where(_uniform(records["key"], plan.salt) < chance, chance, np.float32(0))


def chances(plan: Plan, answers: NDArray[Any], probabilities: NDArray[Any] | None) -> Floats:
    """Each row's chance to be queued. The arrays have a column for each arm, as in a record."""
    largest = np.zeros(len(answers))
    for arm in range(1, len(plan.arms)):
        least, most = possible_differences(plan, answers, probabilities, arm)
        largest = np.maximum(largest, np.maximum(-least, most))
        if plan.metric == "log_loss" and probabilities is not None:
            largest = np.fmax(largest, _unclipped_spread(probabilities[:, arm], probabilities[:, 0]))
    return (largest / plan.width).clip(plan.least_chance if plan.row_metric.macro_classes else 0, 1)


def possible_differences(
    plan: Plan, answers: NDArray[Any], probabilities: NDArray[Any] | None, arm: int
) -> tuple[Floats, Floats]:
    """For each row, bounds on an arm's clipped score minus control's under any label. They include 0."""
    least, most = np.zeros(len(answers)), np.zeros(len(answers))
    rows = plan.answered(answers[:, arm]).nonzero()[0]
    own, control = (
        ModelPredictions(answers[rows, each], None if probabilities is None else probabilities[rows, each])
        for each in (arm, 0)
    )
    for labels in _telling_labels(plan, own, control):
        scores = [plan.row_metric.row_scores(each, labels).clip(*plan.range) for each in (own, control)]
        difference = scores[0] - scores[1]
        least[rows], most[rows] = np.fmin(least[rows], difference), np.fmax(most[rows], difference)
    failed = answers[:, arm] == plan.failed
    if plan.row_metric.higher_is_better:
        least[failed] = -plan.width
    else:
        most[failed] = plan.width
    return least, most


def _unclipped_spread(own: NDArray[Any], control: NDArray[Any]) -> Floats:
    """For each row, about the root mean square of the unclipped difference in log loss.

    Clipping hides the gap between a probability of 0.001 and one of 0. Rows with such a gap must be labelled
    too, or the check of a verdict against the unclipped difference would seldom see it.
    """
    own, control = (each.astype(np.float64).clip(SMALLEST_PROBABILITY, 1) for each in (own, control))
    return np.asarray(np.sqrt((np.maximum(own, control) * np.log(own / control) ** 2).sum(axis=1)))


def _telling_labels(plan: Plan, own: ModelPredictions, control: ModelPredictions) -> list[NDArray[Any]]:
    """Labels for each row, among which are those that most favour either arm."""
    if plan.is_regression:
        # The gap is widest where one arm's error is just clipped, and the other is on the nearer side.
        reach = max(plan.range[1], 0) ** (0.5 if plan.metric == "mse" else 1)
        step = np.copysign(
            np.maximum(reach, np.abs(own.answers - control.answers)), own.answers - control.answers
        )
        return [control.answers + step, own.answers - step]
    if own.values is None or control.values is None:
        return [own.answers.clip(0), control.answers.clip(0)]  # An abstention is negative.
    values = [own.values.astype(np.float64), control.values.astype(np.float64)]
    if plan.metric == "log_loss":
        values = [(-np.log(each.clip(SMALLEST_PROBABILITY, 1))).clip(*plan.range) for each in values]
    gaps = values[0] - values[1]
    return [gaps.argmax(axis=1), gaps.argmin(axis=1)]


def _uniform(keys: Keys, salt: str) -> Floats:
    """A number in [0, 1) for each key, the same on every worker. The hash is the last step of SplitMix64."""
    mixed = keys ^ digests(["label queue"], salt)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(multiplier)
    return np.asarray((mixed >> np.uint64(11)) / 2.0**53)

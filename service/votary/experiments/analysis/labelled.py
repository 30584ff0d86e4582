"""Scores an experiment's labelled records by its metric."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats
from ensembles.metrics import ModelPredictions, class_means
from votary.experiments.plan import Plan
from votary.records.log import Records

UNSEEN_SHARE = 0.01  # what a class without a label is taken to make up, where there is no `data` to say


def unseen_weight(plan: Plan, sizes: NDArray[Any]) -> float:
    """In a macro average, the most that a row may weigh whose class has had no label yet.

    An interval must allow for such a row, or a rare class would have no say until its first label came.
    """
    classes = list(plan.row_metric.macro_classes)
    shares = np.array(plan.class_shares or [UNSEEN_SHARE] * len(sizes))[classes]
    unseen = shares[(sizes[classes] == 0) & (shares > 0)]
    return float(1 / (unseen.min(initial=np.inf) * len(classes)))


@dataclass
class LabelledRecords:
    """Records, each with its label: a class's index, or a number."""

    plan: Plan
    records: Records
    labels: NDArray[Any]

    def __len__(self) -> int:
        return len(self.records)

    @cached_property
    def class_counts(self) -> NDArray[np.intp]:
        return np.bincount(self.labels, minlength=len(self.plan.classes or ()))

    @cached_property
    def weights(self) -> Floats | None:
        """Each row's weight, if the metric is a macro average."""
        return self.plan.row_metric.row_weights(self.labels)

    @cached_property
    def heaviest(self) -> float:
        if self.weights is None:
            return 1.0
        return max(float(self.weights.max(initial=1)), unseen_weight(self.plan, self.class_counts))

    def scores(self, column: int) -> Floats:
        """Each row's score for the arm or member in this column, or NaN where that gave no answer."""
        plan = self.plan
        answers = np.ascontiguousarray(self.records["answers"][:, column])
        probabilities = self.records["probabilities"][:, column] if plan.needs_probabilities else None
        scores = plan.row_metric.row_scores(ModelPredictions(answers, probabilities), self.labels)
        answered = plan.answered(answers)
        return scores if answered.all() else np.where(answered, scores, np.nan)

    def arm_scores(self, arm: int) -> Floats:
        """Each row's score for an arm: the worst in `range` if it failed, and NaN if it was not asked."""
        plan, column = self.plan, self.plan.arm_column(arm)
        scores = np.where(self.records["answers"][:, column] == plan.failed, plan.worst, self.scores(column))
        return scores if plan.mode == "shadow" else np.where(self.records["arm"] == arm, scores, np.nan)

    def mean(self, scores: Floats) -> float | None:
        """The metric, over the rows that have a score."""
        return self.plan.row_metric.mean(scores, self.labels)

    def by_class(self, scores: Floats) -> Floats:
        """For each class the mean of its rows' scores, or NaN if none has one."""
        return class_means(scores, self.labels, self.class_counts)

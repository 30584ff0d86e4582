"""Each metric as a number for every labelled row, in the metric's own units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from votary.experiments.plan import Plan, Records
from votary.experiments.shapes import Cost
from votary.experiments.statistics import Floats

Mask = NDArray[np.bool_]
SMALLEST_PROBABILITY = np.finfo(np.float64).eps


@dataclass
class Labelled:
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
        """For balanced accuracy, what makes each class among the labels count the same. Their mean is 1."""
        if self.plan.metric != "balanced_accuracy":
            return None
        counts = self.class_counts
        by_class: Floats = len(self) / np.maximum(counts * np.count_nonzero(counts), 1)
        return by_class.take(self.labels)

    def scores(self, column: int) -> Floats:
        """How one column of answers did on each row, or NaN where it has none."""
        answers = np.ascontiguousarray(self.records["answers"][:, column])
        scores = np.asarray(self._scores(column, answers), np.float64)
        answered = self.plan.answered(answers)
        return scores if answered.all() else np.where(answered, scores, np.nan)

    def mean(self, scores: Floats) -> float | None:
        """The metric, over the rows that have a score."""
        scored = ~np.isnan(scores)
        if not scored.any():
            return None
        if self.plan.metric == "balanced_accuracy":
            return float(np.nanmean(self.by_class(scores)))
        return float((scores if scored.all() else scores[scored]).mean())

    def by_class(self, scores: Floats) -> Floats:
        """For each class the mean of its rows' scores, or NaN if none has one."""
        counts, absent = self.class_counts, np.isnan(scores)
        if absent.any():
            counts, scores = np.bincount(self.labels, ~absent, len(counts)), np.where(absent, 0, scores)
        return np.bincount(self.labels, scores, len(counts)) / np.where(counts, counts, np.nan)

    def _scores(self, column: int, answers: NDArray[Any]) -> Any:
        labels = self.labels
        match self.plan.metric:
            case "accuracy" | "balanced_accuracy":
                return np.equal(answers, labels)
            case Cost(cost=cost):
                return np.array(list(cost.values()))[labels] * np.not_equal(answers, labels)
            case "mae":
                return np.abs(answers - labels)
            case "mse":
                return np.square(np.clip(answers - labels, -1e100, 1e100))
            case "reward":
                return labels
        probabilities = self.records["probabilities"][:, column]
        true: Floats = probabilities[np.arange(len(self)), labels].astype(np.float64)
        if self.plan.metric == "log_loss":
            return -np.log(np.maximum(true, SMALLEST_PROBABILITY))
        if probabilities.shape[1] == 2:
            return np.square(1 - true)
        squares = np.einsum("ij,ij->i", probabilities, probabilities, dtype=np.float64)
        return squares - 2 * true + 1

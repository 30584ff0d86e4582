"""Metrics that know their own uncertainty.

Each gives a score and every row's influence on it, so the error of a score, or of the difference between two
scores on the same rows, is the standard error of a mean.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ensembles.builds.scores import Guesses, auc_parts, log_losses
from ensembles.combiners.fit_data import FitData
from ensembles.data.table import Floats
from ensembles.errors import VotaryError, quoted, suggestion


class Estimate(NamedTuple):
    score: float
    influence: Floats

    @property
    def error(self) -> float:
        return float(self.influence.std(ddof=1) / len(self.influence) ** 0.5)

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.score - other.score, self.influence - other.influence)


@dataclass(frozen=True)
class Metric:
    name: str
    sign: int  # 1 where higher is better
    estimate: Callable[
        [Guesses, FitData], Estimate | None
    ]  # None where it needs probabilities that are absent

    on_labels: bool = False  # whether it reads the answers, rather than the probabilities


def _mean(values: Floats) -> Estimate:
    return Estimate(float(values.mean()), values - values.mean())


def _accuracy(guesses: Guesses, fit_data: FitData) -> Estimate:
    return _mean((guesses.answers == fit_data.truth) * 1.0)


def _balanced_accuracy(guesses: Guesses, fit_data: FitData) -> Estimate:
    _, own, counts = np.unique(fit_data.truth, return_inverse=True, return_counts=True)
    right = guesses.answers == fit_data.truth
    recalls = np.bincount(own, right) / counts
    return Estimate(float(recalls.mean()), (right - recalls[own]) * len(own) / (counts[own] * len(counts)))


def _auc(guesses: Guesses, fit_data: FitData) -> Estimate | None:
    parts = None if guesses.values is None else auc_parts(guesses.values, fit_data.truth)
    return parts and Estimate(*parts)


def _log_loss(guesses: Guesses, fit_data: FitData) -> Estimate | None:
    if guesses.values is None or not guesses.calibrated:
        return None
    return _mean(log_losses(guesses.values, fit_data.truth))


def _brier(guesses: Guesses, fit_data: FitData) -> Estimate | None:
    if guesses.values is None or not guesses.calibrated:
        return None
    return _mean(
        np.square(guesses.values - fit_data.ideal).sum(axis=1) / (2 if fit_data.roster.width == 2 else 1)
    )


def _rmse(guesses: Guesses, fit_data: FitData) -> Estimate:
    squared = _mean(np.square(guesses.answers - fit_data.truth))
    root = squared.score**0.5
    return Estimate(root, squared.influence / (2 * root or 1))


def _mae(guesses: Guesses, fit_data: FitData) -> Estimate:
    return _mean(np.abs(guesses.answers - fit_data.truth))


# The first of each is the default.
FOR_CLASSES = (
    Metric("accuracy", 1, _accuracy, on_labels=True),
    Metric("balanced_accuracy", 1, _balanced_accuracy, on_labels=True),
    Metric("auc", 1, _auc),
    Metric("log_loss", -1, _log_loss),
    Metric("brier", -1, _brier),
)
FOR_NUMBERS = (Metric("rmse", -1, _rmse), Metric("mae", -1, _mae))


def metric_for(name: str | None, fit_data: FitData) -> Metric:
    metrics = {metric.name: metric for metric in (FOR_CLASSES if fit_data.roster.classes else FOR_NUMBERS)}
    chosen = next(iter(metrics)) if name is None else name.lower().replace("-", "_")
    if chosen not in metrics:
        task = "classifiers" if fit_data.roster.classes else "regressors"
        raise VotaryError(
            f"{quoted(name)} is not a metric for {task}. {suggestion(chosen, metrics)}", code="unknown_metric"
        )
    return metrics[chosen]

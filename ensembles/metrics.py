"""Every metric, defined once for the scores on `data`, `votary compare` and experiments.

Metrics take plain arrays, so it does not matter whether the answers are out of fold or were recorded from
live traffic. A class is given by its index, both in answers and in labels. An abstention is a negative
answer, and so counts as wrong. The values are those of scikit-learn's functions of the same names.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label, Labels, spelled
from ensembles.data.table import Floats
from ensembles.errors import VotaryError, listed, quoted, suggestion

Array = NDArray[Any]

SMALLEST_PROBABILITY = np.finfo(np.float64).eps  # keeps the log loss finite
LARGEST_ERROR = 1e100  # keeps its square finite
LARGEST_COST = 1e12
Z95 = 1.96  # the standard errors on each side of a 95% interval


class ModelPredictions(NamedTuple):
    """What one model said about some rows."""

    answers: Array  # classes or numbers
    values: Array | None = None  # rows by classes, higher for a likelier class; None in a regression
    are_probabilities: bool = True  # False if `values` are decision scores or votes, which only rank


class Estimate(NamedTuple):
    """A score with its influence function: to first order, its error is the mean of `influence`.

    That gives a standard error for any metric, and for the difference of two scores on the same rows.
    """

    score: float
    influence: Floats

    @property
    def standard_error(self) -> float:
        return float(self.influence.std(ddof=1) / len(self.influence) ** 0.5)

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.score - other.score, self.influence - other.influence)


@dataclass(frozen=True)
class Metric(ABC):
    name: str
    title: str  # as a sentence calls it
    higher_is_better: bool
    reads: Literal["answers", "ranks", "probabilities"]

    @property
    def sign(self) -> int:
        """The factor that turns a score into one for which higher is better."""
        return 1 if self.higher_is_better else -1

    def estimate(self, predictions: ModelPredictions, labels: Array) -> Estimate | None:
        """None if these rows cannot give the metric, as with AUC on one class or log loss on votes."""
        if self.reads == "probabilities" and not predictions.are_probabilities:
            return None
        found = self._estimate(predictions, labels)
        return found if found and math.isfinite(found.score) else None

    def score(self, predictions: ModelPredictions, labels: Array) -> float | None:
        found = self.estimate(predictions, labels)
        return found.score if found else None

    @abstractmethod
    def _estimate(self, predictions: ModelPredictions, labels: Array) -> Estimate | None: ...


@dataclass(frozen=True)
class SampleMetric(Metric):
    """A metric that is a function of all the rows together, such as AUC."""

    function: Callable[[ModelPredictions, Array], Estimate | None]

    def _estimate(self, predictions: ModelPredictions, labels: Array) -> Estimate | None:
        return self.function(predictions, labels)


@dataclass(frozen=True)
class RowMetric(Metric):
    """A metric that is the mean of one score for each row. An experiment's interval needs this form."""

    per_row: Callable[[ModelPredictions, Array], Array]
    bounds: tuple[float, float] = (0, math.inf)  # of one row's score
    macro_classes: tuple[int, ...] = ()  # if given, the metric is the macro average over these classes

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.bounds[1])

    def error(self, score: float) -> float:
        """How far a score is from a perfect one."""
        return self.bounds[1] - score if self.higher_is_better else score - self.bounds[0]

    def row_scores(self, predictions: ModelPredictions, labels: Array) -> Floats:
        return np.asarray(self.per_row(predictions, labels), np.float64)

    def row_weights(self, labels: Array) -> Floats | None:
        """Weights with a mean of 1, by which a mean over rows is the macro average. None if all are 1."""
        if not self.macro_classes:
            return None
        counts = self._class_counts(labels)
        counted = np.isin(np.arange(len(counts)), self.macro_classes) & (counts > 0)
        by_class: Floats = counted * len(labels) / np.maximum(counts * counted.sum(), 1)
        return by_class.take(labels)

    def mean(self, scores: Floats, labels: Array) -> float | None:
        """The metric from `row_scores`, leaving out the rows whose score is NaN."""
        if self.macro_classes:
            scores = class_means(scores, labels, self._class_counts(labels))[list(self.macro_classes)]
        absent = np.isnan(scores)
        if absent.all():
            return None
        return float((scores[~absent] if absent.any() else scores).mean())

    def _estimate(self, predictions: ModelPredictions, labels: Array) -> Estimate | None:
        scores, weights = self.row_scores(predictions, labels), self.row_weights(labels)
        if weights is None:
            return _mean(scores)
        score = self.mean(scores, labels)
        if score is None:
            return None
        by_class = class_means(scores, labels, self._class_counts(labels))
        return Estimate(score, (scores - by_class[labels]) * weights)

    def _class_counts(self, labels: Array) -> NDArray[np.intp]:
        return np.bincount(labels, minlength=max(self.macro_classes) + 1)


def metrics_for(
    classes: Sequence[Label] | None, positive: int = 1, costs: Sequence[float] | None = None
) -> dict[str, Metric]:
    """The metrics of a classification, or with no classes of a regression, by name. The default is first.

    With two classes, precision, average precision and recall are those of the class whose index is
    `positive`. `costs`, the cost of missing each class, adds the metric `cost`.
    """
    metrics: list[Metric]
    if not classes:
        metrics = [
            SampleMetric("rmse", "root mean squared error", False, "answers", _rmse),
            RowMetric("mae", "mean absolute error", False, "answers", _absolute_errors),
            RowMetric("mse", "mean squared error", False, "answers", _squared_errors),
            SampleMetric("r2", "R²", True, "answers", _r2),
        ]
    else:
        every_class, worst_brier = tuple(range(len(classes))), 2 if len(classes) > 2 else 1
        metrics = [
            RowMetric("accuracy", "accuracy", True, "answers", _hits, (0, 1)),
            RowMetric("balanced_accuracy", "balanced accuracy", True, "answers", _hits, (0, 1), every_class),
            SampleMetric("auc", "AUC", True, "ranks", partial(_one_vs_rest, _auc, 1)),
            SampleMetric(
                "average_precision",
                "average precision",
                True,
                "ranks",
                partial(_one_vs_rest, _average_precision, positive),
            ),
            RowMetric("log_loss", "log loss", False, "probabilities", _log_losses),
            RowMetric("brier", "Brier score", False, "probabilities", _brier_losses, (0, worst_brier)),
        ]
        if len(classes) == 2:
            metrics += [
                SampleMetric("precision", "precision", True, "answers", partial(_precision, positive)),
                RowMetric(
                    "recall",
                    f"recall of {quoted(classes[positive])}",
                    True,
                    "answers",
                    _hits,
                    (0, 1),
                    (positive,),
                ),
            ]
        if costs is not None:
            metrics.append(cost_metric(costs))
    return {metric.name: metric for metric in metrics}


def metric_named(wanted: object, metrics: Mapping[str, Metric], classes: Sequence[Label] | None) -> Metric:
    """The one of a task's `metrics` that a user names."""
    name = wanted.lower().replace("-", "_") if isinstance(wanted, str) else ""
    if name == "cost" and classes and name not in metrics:
        raise VotaryError(
            "The metric `cost` needs the cost of missing each class. Add `costs` to the definition.",
            code="unknown_metric",
        )
    if name not in metrics:
        task = "regressors"
        if classes:
            task = "classifiers" if len(classes) == 2 else f"classifiers of {len(classes)} classes"
        raise VotaryError(
            f"{quoted(wanted)} is not a metric for {task}. {suggestion(name, metrics)}", code="unknown_metric"
        )
    return metrics[name]


def every_metric() -> dict[str, Metric]:
    """The metrics of all tasks, for listing their names. Two classes have all that any number has."""
    return metrics_for((False, True), costs=(1, 1)) | metrics_for(None)


def cost_metric(costs: Sequence[float]) -> RowMetric:
    """The mean cost, from the cost of missing each class."""
    table = np.array(costs, np.float64)

    def row_costs(predictions: ModelPredictions, labels: Array) -> Array:
        found: Array = table[labels] * np.not_equal(predictions.answers, labels)
        return found

    return RowMetric("cost", "cost", False, "answers", row_costs, (0, max(costs)))


def class_costs(written: object, classes: Sequence[Label], code: str) -> list[float]:
    """A user's table of costs by class, checked and in the order of `classes`. Errors get this `code`."""
    table = written if isinstance(written, Mapping) else {}
    costs = {class_index(name, classes, "`cost`", code): cost for name, cost in table.items()}
    are_numbers = all(type(cost) in (int, float) and 0 <= cost <= LARGEST_COST for cost in costs.values())
    if not (len(table) == len(costs) == len(classes) and are_numbers and any(costs.values())):
        raise VotaryError(
            f"`cost` needs one number for each of {listed(classes)}, from 0 to {LARGEST_COST:g} and "
            "not all 0.",
            code=code,
        )
    return [float(costs[index]) for index in range(len(classes))]


def described_costs(description: Mapping[str, Any]) -> list[float] | None:
    """The `costs` of a version's definition, in the order of its classes."""
    written = description.get("costs")
    return class_costs(written, description["classes"], "bad_definition") if written else None


def class_index(written: object, classes: Sequence[Label], option: str, code: str) -> int:
    """The index of the class that a user names in `option`. The error gets this `code`."""
    index = Labels(classes).find(written)
    if index is None:
        raise VotaryError(
            f"{quoted(written)} in {option} is not a class. {suggestion(spelled(written), classes)}",
            code=code,
        )
    return index


def class_means(scores: Floats, labels: Array, counts: NDArray[np.intp]) -> Floats:
    """Each class's mean score, leaving out NaN; NaN if it has none. `counts` has each class's rows."""
    absent = np.isnan(scores)
    if absent.any():
        counts, scores = np.bincount(labels, ~absent, len(counts)), np.where(absent, 0, scores)
    return np.bincount(labels, scores, len(counts)) / np.where(counts, counts, np.nan)


def percentile_ranks(values: Floats, among: Floats) -> Floats:
    """For each value, the share of `among` that is below it. A tie counts half."""
    among = np.sort(among)
    return (among.searchsorted(values, "left") + among.searchsorted(values, "right")) / (2.0 * len(among))


def _mean(scores: Floats) -> Estimate:
    mean = scores.mean()
    return Estimate(float(mean), scores - mean)


def _hits(predictions: ModelPredictions, labels: Array) -> Array:
    hits: Array = np.equal(predictions.answers, labels)
    return hits


def _absolute_errors(predictions: ModelPredictions, labels: Array) -> Array:
    errors: Array = np.abs(predictions.answers - labels)
    return errors


def _squared_errors(predictions: ModelPredictions, labels: Array) -> Array:
    errors: Array = np.square(np.clip(predictions.answers - labels, -LARGEST_ERROR, LARGEST_ERROR))
    return errors


def _label_probabilities(predictions: ModelPredictions, labels: Array) -> Floats:
    assert predictions.values is not None
    return np.asarray(predictions.values[np.arange(len(labels)), labels], np.float64)


def _log_losses(predictions: ModelPredictions, labels: Array) -> Array:
    losses: Array = -np.log(_label_probabilities(predictions, labels).clip(SMALLEST_PROBABILITY, 1))
    return losses


def _brier_losses(predictions: ModelPredictions, labels: Array) -> Array:
    """The squared distance from the one-hot label. As in scikit-learn, it is halved for two classes."""
    probabilities, of_label = predictions.values, _label_probabilities(predictions, labels)
    assert probabilities is not None
    if probabilities.shape[1] == 2:
        return np.square(1 - of_label)
    # Expanding the square saves making the one-hot matrix.
    losses: Array = np.einsum("ij,ij->i", probabilities, probabilities, dtype=np.float64) - 2 * of_label + 1
    return losses


def _rmse(predictions: ModelPredictions, labels: Array) -> Estimate:
    mse = _mean(_squared_errors(predictions, labels))
    root = mse.score**0.5
    return Estimate(root, mse.influence / (2 * root or 1))


def _r2(predictions: ModelPredictions, labels: Array) -> Estimate | None:
    mse, variance = _mean(_squared_errors(predictions, labels)), _mean(np.square(labels - labels.mean()))
    if not variance.score:
        return None
    unexplained = mse.score / variance.score
    return Estimate(1 - unexplained, (unexplained * variance.influence - mse.influence) / variance.score)


def _precision(positive: int, predictions: ModelPredictions, labels: Array) -> Estimate | None:
    answered, actual = predictions.answers == positive, labels == positive
    if not answered.any():
        return None
    precision = float(actual[answered].mean())
    return Estimate(precision, (actual - precision) * answered / answered.mean())


class _Ranking(NamedTuple):
    """Rows ranked by their value for one class. Rows with equal values share a level, lowest first."""

    in_class: NDArray[np.bool_]
    level: NDArray[np.intp]  # by row
    positives: NDArray[np.intp]  # by level: the rows of the class
    negatives: NDArray[np.intp]  # by level: the other rows

    @classmethod
    def of(cls, values: Array, in_class: NDArray[np.bool_]) -> "_Ranking":
        _, level, rows = np.unique(values, return_inverse=True, return_counts=True)
        positives = np.bincount(level[in_class], minlength=len(rows))
        return cls(in_class, level, positives, rows - positives)

    def by_row(self, of_positives: Floats, of_negatives: Floats) -> Floats:
        return np.concatenate((of_negatives, of_positives))[self.level + len(of_negatives) * self.in_class]


def _one_vs_rest(
    of_class: Callable[[_Ranking], Estimate], positive: int, predictions: ModelPredictions, labels: Array
) -> Estimate | None:
    """A ranking metric: that of `positive` for two classes, and the macro average for more."""
    values, present = predictions.values, np.bincount(labels).nonzero()[0]
    assert values is not None
    if len(present) < 2:
        return None
    ranked = [positive] if values.shape[1] == 2 else present
    score, influence = 0.0, np.zeros(len(labels))
    for index in ranked:
        found = of_class(_Ranking.of(values[:, index], labels == index))
        score += found.score
        influence += found.influence
    return Estimate(score / len(ranked), influence / len(ranked))


def _auc(ranking: _Ranking) -> Estimate:
    """The influence comes from DeLong's placement values."""
    _, level, positives, negatives = ranking
    share = positives.sum() / len(level)
    negatives_below = (negatives.cumsum() - negatives / 2) / negatives.sum()
    positives_above = 1 - (positives.cumsum() - positives / 2) / positives.sum()
    area = float((positives * negatives_below).sum() / positives.sum())
    return Estimate(
        area, ranking.by_row((negatives_below - area) / share, (positives_above - area) / (1 - share))
    )


def _average_precision(ranking: _Ranking) -> Estimate:
    """The mean, over the rows of the class, of the precision among the rows that rank at least as high."""
    _, level, positives, negatives = ranking
    share = positives.sum() / len(level)
    at_least = (positives + negatives)[::-1].cumsum()[::-1]
    precision = positives[::-1].cumsum()[::-1] / at_least
    average = float((positives * precision).sum() / positives.sum())
    # A row changes the precision at its own level and at each lower one. A positive also adds its own term.
    reach = positives / at_least
    lowered = (reach * precision).cumsum()
    return Estimate(average, ranking.by_row(precision - average + reach.cumsum() - lowered, -lowered) / share)

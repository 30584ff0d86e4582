"""Each group's scores, with their standard errors and 95% intervals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats
from ensembles.grouped import kernels as k
from ensembles.metrics import Z95, Metric, ModelPredictions, RowMetric

Array = NDArray[Any]

# A row that is ranked wrongly hurts both its own class and the one that it is taken for. So the errors of the
# classes' scores go together, and their mean varies up to about this many times as much as if they did not.
SHARED_ERRORS = 2


@dataclass(frozen=True)
class Groups:
    of_row: NDArray[np.int32]  # rows by groupings. No two groupings use the same number.
    count: int

    def __getitem__(self, rows: Array) -> "Groups":
        return Groups(self.of_row.take(rows, axis=0), self.count)

    def moments(self, values: Array, strata: Array | None = None, width: int = 1) -> "Moments":
        out = np.zeros((self.count, width, 3))
        strata = np.zeros(len(values), np.intp) if strata is None else np.ascontiguousarray(strata, np.intp)
        k.add_moments(np.ascontiguousarray(values, np.float64), strata, self.of_row, out)
        return Moments(*np.moveaxis(out, 2, 0))


@dataclass(frozen=True)
class Estimates:
    """One for each group. A score is NaN where the group's rows cannot give it."""

    scores: Floats
    variances: Floats
    support: Floats  # the rows behind the score, or those of its rarest class
    bounds: tuple[float, float] = (0, 1)

    @cached_property
    def intervals(self) -> Floats:
        """Groups by two. A bounded score gets Wilson's interval, which is not empty for a perfect one."""
        low, high = self.bounds
        with np.errstate(all="ignore"):
            if not math.isfinite(high - low):
                half = np.where(self.support > 1, Z95 * self.variances**0.5, np.nan)
                return np.column_stack([self.scores - half, self.scores + half]).clip(low, high)
            share = ((self.scores - low) / (high - low)).clip(0, 1)
            rows = share * (1 - share) * (high - low) ** 2 / self.variances
            prior = Z95**2 / np.where((rows > 0) & (rows < np.inf), rows, self.support)
            middle, half = share + prior / 2, (prior * share * (1 - share) + prior**2 / 4) ** 0.5
            shares = np.column_stack([middle - half, middle + half]) / (1 + prior[:, None])
            intervals: Floats = low + (high - low) * shares.clip(0, 1)
            return intervals


@dataclass(frozen=True)
class Moments:
    """Each is groups by strata."""

    counts: Floats
    sums: Floats
    squares: Floats

    def mean(self, strata: Any = slice(None), bounds: tuple[float, float] = (0, 1)) -> Estimates:
        """The mean over the rows of some strata."""
        count, total, squares = (
            each[:, strata].sum(axis=1) for each in (self.counts, self.sums, self.squares)
        )
        with np.errstate(all="ignore"):
            mean = total / count
            return Estimates(mean, (squares / count - mean**2).clip(0) / count, count, bounds)

    def macro_mean(self, strata: list[int]) -> Estimates:
        """The mean of the means of those of these strata that have rows, for values from 0 to 1."""
        counts, sums = self.counts[:, strata], self.sums[:, strata]
        present = (counts > 0).sum(axis=1)
        means = sums / np.maximum(counts, 1)
        # A few rows that all agree do not show that their class has no errors.
        spread = np.maximum(self.squares[:, strata] / np.maximum(counts, 1) - means**2, 1 / (counts + 4))
        variances = np.where(counts > 0, spread / np.maximum(counts, 1), 0).sum(axis=1)
        support = np.where(counts > 0, counts, np.inf).min(axis=1)
        return Estimates(means.sum(axis=1) / present, variances / present**2, support)


def grouped_scores(
    metrics: Mapping[str, Metric],
    predictions: ModelPredictions,
    labels: Array,
    groups: Groups,
    positive: int = 1,
    only_ranks: Array | None = None,
) -> dict[str, Estimates]:
    """`metrics` are from `metrics_for`. `only_ranks` marks rows whose `values` are no probabilities."""
    classes = 0 if predictions.values is None else predictions.values.shape[1]
    found: dict[str, Estimates] = {}
    by_function: dict[object, Moments] = {}
    with np.errstate(all="ignore"):
        for name, metric in metrics.items():
            if not isinstance(metric, RowMetric):
                continue
            if metric.per_row not in by_function:
                scores = metric.row_scores(predictions, labels)
                if metric.reads == "probabilities" and only_ranks is not None:
                    scores = np.where(only_ranks, np.nan, scores)
                by_function[metric.per_row] = groups.moments(
                    scores, labels if classes else None, classes or 1
                )
            moments, macro = by_function[metric.per_row], list(metric.macro_classes)
            found[name] = (
                moments.macro_mean(macro)
                if len(macro) > 1
                else moments.mean(macro or slice(None), metric.bounds)
            )
        if predictions.values is None:
            mse = metrics["mse"]
            assert isinstance(mse, RowMetric)
            found["rmse"] = _root(found["mse"])
            found["r2"] = _r2(mse.row_scores(predictions, labels), found["mse"].scores, labels, groups)
        else:
            found |= _rankings(predictions.values, labels, groups, moments.counts, positive)
            if positive != 1:  # AUC always ranks by the second column, whose rounding may tie other rows.
                found["auc"] = _rankings(predictions.values, labels, groups, moments.counts, 1)["auc"]
        if "precision" in metrics:
            found["precision"] = groups.moments(labels == positive, predictions.answers == positive, 2).mean(
                [1]
            )
    return {name: found[name] for name in metrics}


def _root(mse: Estimates) -> Estimates:
    return replace(
        mse, scores=mse.scores**0.5, variances=np.where(mse.scores, mse.variances / (4 * mse.scores), 0)
    )


def _r2(squared_errors: Floats, mse: Floats, labels: Floats, groups: Groups) -> Estimates:
    """Each grouping has its own means, about which the labels vary."""
    overall = groups.moments(labels).mean()
    scores, variances = np.full(groups.count, np.nan), np.full(groups.count, np.nan)
    for of_row in groups.of_row.T:
        grouping = Groups(np.ascontiguousarray(of_row)[:, None], groups.count)
        deviations = np.square(labels - overall.scores.take(of_row))
        spread = grouping.moments(deviations).mean().scores
        influence = grouping.moments((mse / spread).take(of_row) * deviations - squared_errors).mean()
        varies = spread > np.square(1e-12 * overall.scores)  # by more than the rounding of their mean
        scores[varies], variances[varies] = (
            (1 - mse / spread)[varies],
            (influence.variances / spread**2)[varies],
        )
    return Estimates(scores, variances, overall.support, (-math.inf, 1))


def _rankings(
    values: Floats, labels: Array, groups: Groups, counts: Floats, positive: int
) -> dict[str, Estimates]:
    """AUC and average precision. With over two classes, the means over those that a group has labels for."""
    rows, present = counts.sum(axis=1), (counts > 0).sum(axis=1)
    ranked = [positive] if values.shape[1] == 2 else np.flatnonzero(counts.any(axis=0)).tolist()
    sums = np.zeros((4, groups.count))
    for index in ranked:
        p, n = counts[:, index], rows - counts[:, index]
        state = np.zeros((groups.count, k.RANK_STATE))
        state[:, k.POSITIVES], state[:, k.NEGATIVES] = p, n
        column = np.ascontiguousarray(values[:, index])
        order = column.argsort()
        k.rank(column.take(order), (labels == index).take(order), groups[order].of_row, state)
        area, precision = state[:, k.PLACED] / (p * n), state[:, k.PRECISION] / p
        area_variance = (state[:, k.PLACED_2] / (p * n**2) - area**2) / p
        area_variance += (state[:, k.NEGATIVES_PLACED_2] / (n * p**2) - area**2) / n
        variance = (state[:, k.INFLUENCE_2] - 2 * precision * state[:, k.INFLUENCE] + p * precision**2) / p**2
        sums += np.where(p > 0, [area, area_variance, precision, variance], 0)
    classes = np.where(present < 2, np.nan, 1 if values.shape[1] == 2 else present)
    shared = 1 if values.shape[1] == 2 else SHARED_ERRORS
    support = np.where(counts > 0, counts, np.inf).min(axis=1)
    return {
        name: Estimates(total / classes, (shared * variance / classes**2).round(15).clip(0), support)
        for name, total, variance in (("auc", *sums[:2]), ("average_precision", *sums[2:]))
    }

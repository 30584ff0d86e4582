"""`coverage`: a set of classes, or an interval, that holds the truth at least so often.

The method is split conformal prediction. Each labelled row gets a score that says how far the answer would
have to be widened to hold its truth. A new row is as likely to take any rank among those scores, so
widening by the ⌈(n + 1)·level⌉-th smallest is enough with at least that probability.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats, Indices
from ensembles.decisions import kernels
from ensembles.decisions.threshold import TIE
from ensembles.flaws import require, require_shape, require_within
from ensembles.result import Result
from ensembles.stored import stored

ROUNDING = 1e-9  # keeps a product such as 10 × 0.9 from being rounded up to the next whole number
LEAST_SCALE = 0.1  # of the mean absolute residual
PULL = 30  # toward an interval around the blend, in rows whose votes are as far from it as their truth


@stored("sets")
@dataclass(frozen=True, eq=False)
class Sets:
    least: Floats  # by class, the probability from which it is in the set

    @classmethod
    def fit(cls, probabilities: Floats, labels: Indices, level: float, *, by_class: bool) -> Self:
        scores, width = -probabilities[np.arange(len(labels)), labels], probabilities.shape[1]
        if by_class:
            least = np.array([-_quantile(scores[labels == k], level) for k in range(width)])
        else:
            least = np.full(width, -_quantile(scores, level))
        return cls((least - TIE).clip(0, 1 - TIE))

    def apply(self, probabilities: Floats, answers: Indices) -> NDArray[np.bool_]:
        """Rows by classes: whether the class is in the row's set."""
        sets = np.empty(probabilities.shape, np.bool_)
        kernels.gather_sets(probabilities, answers, self.least, sets)
        return sets

    def audit(self, width: int) -> None:
        require_shape(self.least, (width,), "the bounds of its sets")
        require_within(self.least, 0, 1, "the bounds of its sets")


@stored("intervals")
@dataclass(frozen=True, eq=False)
class Intervals:
    """Half an interval's width is linear in the members' spread and in the size of the blend.

    Its middle leans from the blend toward the members that were nearer the truth. Around the blend itself,
    it would have to be as wide on the side where a poor member has pulled the blend as on the other.
    """

    terms: Floats  # the constant, and the factors of the spread and of the size
    least: float
    leans: Floats  # by member, the factor of its vote's distance from the blend

    @classmethod
    def fit(cls, combined: Result, labels: Floats, settled: Floats, folds: Indices, level: float) -> Self:
        """`settled` is 0 for a row that any interval covers, infinite if none can, and otherwise NaN."""
        blend, is_open = combined.predictions, np.isnan(settled)
        predictors, errors = _predictors(blend, combined.votes, combined.ran), labels - blend
        distances = np.where(combined.ran, combined.votes - blend[:, None], 0)

        def learned(rows: NDArray[np.bool_]) -> tuple[Floats, Floats, Floats, float]:
            leans = _leans(distances[rows & is_open], errors[rows & is_open])
            residuals = np.where(is_open, np.abs(errors - distances @ leans), settled)
            return leans, residuals, *_scale(predictors[rows], residuals[rows])

        scores = np.empty(len(labels))
        for fold in np.unique(folds):  # A row's own residual would flatter the scale that it is held against.
            unseen = folds == fold
            _, residuals, terms, least = learned(~unseen)
            scores[unseen] = residuals[unseen] / (predictors[unseen] @ terms).clip(min=least)
        leans, _, terms, least = learned(np.ones(len(labels), np.bool_))
        factor = _quantile(scores, level) * (1 + TIE)
        return cls(factor * terms, factor * least, leans)

    def widened(self, checked: Result, served: Floats) -> Self:
        """These intervals, as wide on average for the `served` votes as they were for the `checked` ones."""
        before, after = (
            _predictors(checked.predictions, votes, checked.ran)[:, 1].mean()
            for votes in (checked.votes, served)
        )
        return replace(self, terms=self.terms + np.array([self.terms[1] * max(before - after, 0), 0, 0]))

    def apply(self, blend: Floats, votes: Floats, ran: NDArray[np.bool_]) -> Floats:
        """Each row's lower and upper end, on the combiner's scale."""
        ends, ran = np.empty((len(blend), 2)), ran if ran.ndim == 2 else ran[None]
        kernels.surround(blend, votes, ran, self.terms, self.least, self.leans, ends)
        return ends

    def audit(self, members: int) -> None:
        require_shape(self.terms, (3,), "the terms of its intervals")
        require_within(self.terms, 0, np.inf, "the terms of its intervals")
        require(0 <= self.least < np.inf, "the least width of its intervals is out of range")
        require_shape(self.leans, (members,), "the members' factors in its intervals")
        require(bool(np.isfinite(self.leans).all()), "a member's factor in its intervals is not finite")


def rank(rows: int, level: float) -> int:
    """How many of this many rows must be covered."""
    return max(1, math.ceil((rows + 1) * level - ROUNDING))


def rows_needed(level: float) -> int:
    """The fewest rows whose `rank` is not beyond them."""
    return max(1, math.ceil((level - ROUNDING) / (1 - level)))


def _quantile(scores: Floats, level: float) -> float:
    """A fold of `data` can have fewer rows than the level needs. It then takes its largest finite score."""
    finite = np.sort(scores[np.isfinite(scores)])
    return float(finite[min(rank(len(scores), level), len(finite)) - 1]) if len(finite) else 0.0


def _scale(predictors: Floats, residuals: Floats) -> tuple[Floats, float]:
    """The terms that give a row's expected residual, by non-negative least squares, and a floor for it."""
    from scipy.optimize import nnls

    finite = np.isfinite(residuals)
    predictors, residuals = predictors[finite], residuals[finite]
    if not residuals.any():
        return np.zeros(3), 1.0
    mean, sizes = float(residuals.mean()), predictors.max(axis=0)
    sizes[sizes == 0] = 1
    # A slight ridge keeps the solver stable where a predictor is constant, as a lone member's spread is.
    matrix, wanted = np.vstack([predictors / sizes, 1e-4 * np.eye(3)]), np.append(residuals / mean, [0, 0, 0])
    return nnls(matrix, wanted)[0] * mean / sizes, LEAST_SCALE * mean


def _predictors(blend: Floats, votes: Floats, ran: NDArray[np.bool_]) -> Floats:
    """For each row, what `Intervals.terms` are multiplied by."""
    spreads = np.empty(len(votes))
    kernels.find_spreads(np.ascontiguousarray(votes), np.ascontiguousarray(np.atleast_2d(ran)), spreads)
    return np.column_stack([np.ones(len(blend)), spreads, np.abs(blend)])


def _leans(distances: Floats, errors: Floats) -> Floats:
    """A ridge regression of the blend's errors on the votes' distances from it."""
    members = distances.shape[1]
    if not errors.any():
        return np.zeros(members)
    pull = np.sqrt(PULL * (errors**2).mean()) * np.eye(members)
    return np.linalg.lstsq(np.vstack([distances, pull]), np.append(errors, np.zeros(members)), rcond=None)[0]

"""Finds the traces that training rows leave in the answers of fold models.

Each row of a training table was seen by all the models but one, and that one tends to answer it worst. Models
that differ by chance also have a worst one for each row, so every test here looks for more than that.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.fit_data import sample_rows
from ensembles.data.table import Floats, Indices, Table
from ensembles.members.folds import Folded

MAX_ROWS = 20_000
MAX_CELLS = 10_000_000  # rows by models by classes
BINS = 20

# A fold column is borne out if its models are the worst by this many standard errors, the more where
# more is expected.
BORNE_OUT, SURELY_BORNE_OUT = 2.5, 5.0
# One that is not is wrong if a right one would reach this many, and this share of the loss is at stake.
EXPECTED, MATERIAL = 4.5, 0.02
PLAIN = 4.0  # the standard errors of any other evidence
# The least rows with one wrong model, and their least ratio to those with several: against a column that is
# not borne out, against any column, and where no column is named.
FAINT_LONE, STRAY_LONE, PLAIN_LONE = (8, 4), (20, 20), (12, 8)


@dataclass(frozen=True)
class FoldTraces:
    rows: Indices  # of the table
    answers: Floats  # models by rows by classes: probabilities, one-hot votes, or one number
    truth: Floats  # rows by classes, in the same form
    total: int  # the rows of the table

    @classmethod
    def of(cls, member: Folded, table: Table, labels: NDArray[Any]) -> "FoldTraces":
        """`table` has the member's inputs, and `labels` are numbers or indices in its classes."""
        classes, count = np.arange(len(member.classes or [None])), len(member.models)
        total = len(table)
        rows = sample_rows(total, min(MAX_ROWS, MAX_CELLS // (count * len(classes))))
        table, labels = table[rows], labels[rows, None]
        shared: dict[Any, Any] = {}
        outputs = [member.output_of(k, table, shared) for k in range(count)]
        if member.gives in ("scores", "labels"):
            answers = np.array([output.votes for output in outputs])[:, :, None] == classes
        else:
            answers = np.array([output.values for output in outputs])
        return cls(rows, answers * 1.0, labels if member.is_regression else (labels == classes) * 1.0, total)

    def show_training(self) -> bool:
        """Whether these rows are plainly the models' training table."""
        return self._errs_alone(*PLAIN_LONE) or self._pull > PLAIN

    def bear_out(self, folds: Indices, errors: float = PLAIN) -> bool:
        """Whether the model that the column names for a row is the worst there, beyond chance."""
        named = self._excess[folds[self.rows], np.arange(len(self.rows))]
        return bool(named.mean() > errors * self._error)

    def move_forward(self, folds: Indices) -> bool:
        """Whether each model seems to have been trained on one more fold than the one before, as in time.

        The next model then gains more on this one's fold than on the later folds, which neither has seen.
        """
        folds, total, variance = folds[self.rows], 0.0, 0.0
        for k, gains in enumerate(self._losses[:-1] - self._losses[1:]):
            own, later = gains[folds == k], gains[folds > k]
            if min(len(own), len(later)) > 1 and (noise := own.var() / len(own) + later.var() / len(later)):
                total, variance = total + (own.mean() - later.mean()) / np.sqrt(noise), variance + 1
        return bool(total > PLAIN * np.sqrt(variance))

    def chance_of_excess(self, folds: Indices, but: Indices | None) -> float:
        """At most how often a random column would name models that are so much the worst (Chernoff's bound).

        Rows for which `but` names the same model do not count.
        """
        from scipy.special import logsumexp

        folds = folds[self.rows]
        rows = np.arange(len(folds)) if but is None else (folds != but[self.rows]).nonzero()[0]
        excess, variances = self._tempered
        total, variance = excess[folds[rows], rows].sum(), variances[rows].sum()
        if total <= PLAIN * np.sqrt(variance):
            return 1
        rates = total / variance * np.array([0.25, 0.5, 1])
        cumulants = [
            (logsumexp(rate * excess[:, rows], axis=0) - np.log(len(excess))).sum() for rate in rates
        ]
        return float(np.exp(min(0, *(cumulants - rates * total))))

    def chance_of_balance(self, folds: Indices) -> float:
        """About how often a random column would leave each model's errors on its training rows so balanced.

        They add up to 0 for a linear model with an intercept, and nearly so for many boosters.
        """
        from scipy.special import chdtr

        if (found := self._residuals) is None:
            return 1
        residuals, squares, grain = found
        folds, rows, count = folds[self.rows], np.arange(len(self.rows)), len(residuals)
        sums, squares = (
            each.sum(axis=1) - np.bincount(folds, each[folds, rows], count) for each in (residuals, squares)
        )
        if squares.min() <= 1e-12 * len(rows) * self.truth.var():
            return 1
        return float(chdtr(count - 1, (sums**2 / squares * count + grain**2).sum()))

    def true_order(self, folds: Indices) -> Indices | None:
        """For each model, the fold that it left out, if that is clearly another than the column says."""
        from scipy.optimize import linear_sum_assignment
        from scipy.special import gammaln

        count = len(self.answers)
        excess = self._excess_by_fold(folds)
        order: Indices = linear_sum_assignment(excess, maximize=True)[1]
        moved = (order != np.arange(count)).nonzero()[0]
        if not len(moved) or excess[moved, moved].sum() / np.sqrt(len(moved)) > 1:
            return None
        # Folds that are groups differ from each other, so a model may also do badly on one that it saw.
        others = excess[np.arange(count) != order[:, None]]
        found = excess[moved, order[moved]].sum() / np.sqrt(len(moved)) / max(1, others.std())
        # The best of all orders is this good by chance less than once in a thousand times.
        orders = gammaln(count + 1) - gammaln(count - len(moved) + 1)
        return order if found > np.sqrt(2 * orders + 12) else None

    def contradict(self, folds: Indices, freedom: float) -> bool:
        """Whether the models have learned their rows, and not those that the column gives them.

        `freedom` is a low estimate of a model's degrees of freedom for each of its training rows.
        """
        if self._errs_alone(*STRAY_LONE, but=folds[self.rows]):
            return True
        if self.move_forward(folds):
            return False
        expected = self._expected_excess(freedom)
        if expected > max(EXPECTED * self._error, MATERIAL * self._losses.mean()):
            return not self.bear_out(folds, np.clip(expected / self._error / 3, BORNE_OUT, SURELY_BORNE_OUT))
        has_traces = self._errs_alone(*FAINT_LONE) or self._pull > PLAIN
        return has_traces and not self.bear_out(folds, BORNE_OUT)

    def _expected_excess(self, freedom: float) -> float:
        """About how much worse the model that left a row out should be there (Efron's optimism).

        Models that differ only by their rows show it by their variance. Those that also differ by their seeds
        have more variance than optimism, so their degrees of freedom bound it too.
        """
        variances = (self.answers - self.answers.mean(axis=1, keepdims=True)).var(axis=0).sum(axis=1)
        if not variances.any():
            return 0
        by_variance = 2 * (len(self.answers) - 1) * variances.mean()
        by_freedom = 2 * freedom * np.average(self._losses.mean(axis=0), weights=variances)
        return float(min(by_variance, by_freedom, 0.7 * self._excess.max(axis=0).mean()))

    @cached_property
    def _losses(self) -> Floats:
        """Models by rows: the squared error, which for probabilities is the Brier score."""
        losses: Floats = ((self.answers - self.truth) ** 2).sum(axis=2)
        return losses

    @cached_property
    def _excess(self) -> Floats:
        """The losses, beyond what the row's difficulty and the model's own quality explain."""
        excess: Floats = self._losses - self._losses.mean(axis=0)
        excess -= excess.mean(axis=1, keepdims=True)
        return excess

    @cached_property
    def _tempered(self) -> tuple[Floats, Floats]:
        """The excess, scaled so that a few hard rows do not drown the rest, and its variance by row."""
        excess = self._losses - self._losses.mean(axis=0)
        excess /= np.sqrt(excess.std(axis=0) + 1e-12 * self._losses.mean() + 1e-300)
        excess -= excess.mean(axis=1, keepdims=True)
        return excess, excess.var(axis=0)

    @cached_property
    def _residuals(self) -> tuple[Floats, Floats, float] | None:
        """Models by rows: the errors for the commonest class, and their squares within the classes.

        Last comes the grain, below which sums of few distinct values are equal by chance. It is None if the
        rows are only a sample.
        """
        if len(self.rows) < self.total:
            return None
        column = self.truth.sum(axis=0).argmax()
        residuals = self.truth[:, column] - self.answers[:, :, column]
        within = residuals
        if self.truth.shape[1] > 1:
            within = residuals - (residuals @ self.truth / self.truth.sum(axis=0).clip(min=1)) @ self.truth.T
        return residuals, within**2, 1 / min(len(np.unique(each)) for each in residuals)

    @cached_property
    def _error(self) -> float:
        """The standard error of the mean excess, under a column that is drawn at random."""
        return float(np.sqrt(self._excess.var(axis=0).mean() / len(self.rows)))

    def _excess_by_fold(self, folds: Indices) -> Floats:
        """Models by folds: in standard errors, how much worse than the other models it is on that fold."""
        excess = self._excess
        is_in = folds[self.rows, None] == np.arange(len(excess))
        errors = np.sqrt(excess.var(axis=0) @ is_in)
        return np.asarray(excess @ is_in / np.where(errors > 0, errors, 1))

    def _errs_alone(self, rows: int, ratio: int, but: Indices | None = None) -> bool:
        """Whether many rows have one wrong model, and `ratio` times fewer have several.

        Rows that no model has seen are hard for several at once. `but` names a model for each row whose lone
        error does not count.
        """
        if self.truth.shape[1] == 1:
            wrong = self._losses > np.median(self._losses.max(axis=0))
        else:
            wrong = self.answers.argmax(axis=2) != self.truth.argmax(axis=1)
        counts = wrong.sum(axis=0)
        lone = wrong & (counts == 1)
        if but is not None:
            lone &= np.arange(len(wrong))[:, None] != but
        # One model that is simply bad also errs alone, so the worst is left out of the count.
        alone = np.sort(lone.sum(axis=1))[:-1].mean() * len(wrong)
        return bool(alone >= max(rows, ratio * (counts > 1).sum()))

    @cached_property
    def _pull(self) -> float:
        """In standard errors, how far the truth lies on the side away from the model that stands out.

        The models that saw a row were pulled toward its label. For a row that none saw, a model that stands
        out is at worst noise, and says nothing of the label once the median answer is known.
        """
        answers, truth = self.answers[:, :, 0], self.truth[:, 0]
        if self.truth.shape[1] > 1:
            rows, likeliest = np.arange(len(truth)), self.answers.mean(axis=0).argmax(axis=1)
            answers, truth = self.answers[:, rows, likeliest], self.truth[rows, likeliest]
        median = np.median(answers, axis=0)
        if self.truth.shape[1] == 1:
            truth = truth - median
        bins = np.unique(np.sort(median).searchsorted(median) * BINS // len(median), return_inverse=True)[1]
        side, residual = (
            each - (np.bincount(bins, each) / np.bincount(bins))[bins]
            for each in (np.sign((median - answers.mean(axis=0)).round(12)), truth)
        )
        # Models that were trained for longer differ from the rest in the same way, so it must hold for most.
        odd, count = np.abs(answers - median).argmax(axis=0), len(answers)
        sums, squares = (np.bincount(odd, (side * residual) ** power, count) for power in (1, 2))
        by_model = np.sort(sums / np.sqrt(np.where(squares > 0, squares, 1)))
        return float(min(by_model[:-1].mean(), np.median(by_model)) * np.sqrt(count))

"""Models that are made of other models, and the small models that finish their answers.

These are the building blocks for scikit-learn's meta-estimators: voting, stacking, bagging, calibration and
tuned thresholds. They sit inside one member, and are unrelated to the combiners that join members.
"""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.bounds import AnswerBounds, Bounds
from ensembles.engine.flow import Csr, Flow, Matrix, Votes
from ensembles.engine.step import Model
from ensembles.engine.steps.conversions import ExpandOneHot, join_csr
from ensembles.flaws import require, require_shape
from ensembles.stored import stored


class _MetaEstimator(Model):
    """A model that passes its input unchanged to its inner models, and so inherits their thresholds."""

    def _inner(self) -> tuple[Any, ...]:
        return tuple(self.components())

    def thresholds(self) -> dict[int, Matrix]:
        found: dict[int, list[Matrix]] = {}
        for component in self._inner():
            for column, values in component.thresholds().items():
                found.setdefault(column, []).append(values)
        return {column: np.concatenate(values) for column, values in found.items()}


def _votes(model: Model, x: Any) -> Votes:
    values, votes = model.run(x)
    return values.argmax(axis=1) if votes is None else votes


@stored("engine.stacked")
@dataclass(frozen=True, eq=False)
class Stacked(_MetaEstimator):
    """Runs `final` on the values of `models`, side by side, followed by the input if `passthrough`."""

    models: tuple[Model, ...]
    skips: tuple[int, ...]  # how many leading columns of each model's values to drop
    final: Model
    passthrough: bool = False

    def _inner(self) -> tuple[Any, ...]:
        return self.models

    def _joined(self, x: Any) -> Matrix | Csr:
        if self.skips == (0,) and not self.passthrough:
            return self.models[0].run(x)[0]
        parts = [model.run(x)[0][:, skip:] for model, skip in zip(self.models, self.skips, strict=True)]
        if self.passthrough and not isinstance(x, Csr):
            parts.append(x)
        joined = np.ascontiguousarray(np.concatenate(parts, axis=1))
        if self.passthrough and isinstance(x, Csr):
            return join_csr(
                [cast(Csr, ExpandOneHot.of(Flow.numbers(joined.shape[1]), csr=True).run(joined)), x]
            )
        return joined

    def run(self, x: Any) -> tuple[Matrix, Votes | None]:
        return self.final.run(self._joined(x))

    def ambiguous(self, x: Any) -> NDArray[np.bool_]:
        inner = [model.ambiguous(x) for model in self.models]
        return np.asarray(np.any([*inner, self.final.ambiguous(self._joined(x))], axis=0))

    def audit(self, given: Bounds) -> AnswerBounds:
        require(0 < len(self.models) == len(self.skips), "a stacked model lacks models")
        widths = [model.audit(given).values.width for model in self.models]
        kept = [width - skip for width, skip in zip(widths, self.skips, strict=True)]
        require(min(*kept, *self.skips) >= 0, "a stacked model skips columns that it lacks")
        if not self.passthrough:
            return self.final.audit(given.to("dense", sum(kept)))
        return self.final.audit(given.joined([given.to(given.form, sum(kept)), given]))


def stack(model: Model, final: Model, skip: int = 0) -> Stacked:
    """A model that runs `final` on the values of `model`, without their first `skip` columns."""
    return Stacked((model,), (skip,), final)


@stored("engine.blend")
@dataclass(frozen=True, eq=False)
class WeightedSum(_MetaEstimator):
    """The weighted sum of the models' values, added in order and divided by `divisor`."""

    models: tuple[Model, ...]
    weights: tuple[float, ...]
    divisor: float

    def run(self, x: Any) -> tuple[Matrix, None]:
        total = self.models[0].run(x)[0] * self.weights[0]
        for model, weight in zip(self.models[1:], self.weights[1:], strict=True):
            values = model.run(x)[0]
            total += values if weight == 1 else values * weight
        total /= self.divisor
        return total, None

    def audit(self, given: Bounds) -> AnswerBounds:
        require(len(self.models) == len(self.weights), "a weighted sum lacks weights")
        widths = {model.audit(given).values.width for model in self.models}
        require(len(widths) == 1, "the models of a weighted sum differ in their outputs")
        return AnswerBounds(given.to("dense", widths.pop()))


def weighted_mean(models: list[Model], weights: Any = None) -> WeightedSum:
    each = np.ones(len(models)) if weights is None else np.asarray(weights, dtype=np.float64)
    return WeightedSum(tuple(models), tuple(each.tolist()), float(each.sum()))


@stored("engine.ballot")
@dataclass(frozen=True, eq=False)
class VoteLookup(_MetaEstimator):
    """Turns a model's vote into values: the row of `table` for the class that it votes for."""

    model: Model
    table: Matrix

    def run(self, x: Any) -> tuple[Matrix, None]:
        return self.table.take(_votes(self.model, x), axis=0), None

    def audit(self, given: Bounds) -> AnswerBounds:
        require_shape(self.table, (None, None), "the values of votes")
        require(self.model.audit(given).classes <= len(self.table), "a vote has no values")
        return AnswerBounds(given.to("dense", self.table.shape[1]))


@stored("engine.overruled")
@dataclass(frozen=True, eq=False)
class SeparateVotes(_MetaEstimator):
    """Takes the values from `model` and the votes from `voter`."""

    model: Model
    voter: Model

    def run(self, x: Any) -> tuple[Matrix, Votes]:
        return self.model.run(x)[0], _votes(self.voter, x)

    def audit(self, given: Bounds) -> AnswerBounds:
        return AnswerBounds(self.model.audit(given).values, self.voter.audit(given).classes)


@stored("engine.cut")
@dataclass(frozen=True, eq=False)
class DecisionThreshold(Model):
    """Passes its values through, and votes for `positive` where `sign * x[:, column] >= threshold`."""

    column: int
    sign: float
    threshold: float
    positive: int  # the index of the positive class, 0 or 1

    def run(self, x: Matrix) -> tuple[Matrix, Votes]:
        reached = self.sign * x[:, self.column] >= self.threshold
        return x, (reached if self.positive else ~reached).astype(np.int64)

    def audit(self, given: Bounds) -> AnswerBounds:
        given.require("a decision threshold", "dense")
        require(-given.width <= self.column < given.width, "a decision threshold has no column")
        return AnswerBounds(given.to("dense", given.width), 2)


@stored("engine.median")
@dataclass(frozen=True, eq=False)
class WeightedMedian(Model):
    """The weighted median of each row: its smallest value at which half of the weight is reached."""

    weights: Matrix

    def run(self, x: Matrix) -> tuple[Matrix, None]:
        order, rows = x.argsort(axis=1), np.arange(len(x))
        reached = self.weights.take(order).cumsum(axis=1)
        middle = (reached >= reached[:, -1:] / 2).argmax(axis=1)
        return x[rows, order[rows, middle]].reshape(-1, 1), None

    @property
    def cost(self) -> float:
        return 10.0 * len(self.weights)

    def audit(self, given: Bounds) -> AnswerBounds:
        require_shape(self.weights, (None,), "a median's weights")
        given.require("a median", "dense", width=len(self.weights))
        return AnswerBounds(given.to("dense", 1))


@stored("engine.constant")
@dataclass(frozen=True, eq=False)
class Constant(Model):
    """The same values for every row."""

    values: Matrix

    def run(self, x: Any) -> tuple[Matrix, None]:
        return self.values.reshape(1, -1).repeat(x.shape[0], axis=0), None

    @property
    def cost(self) -> float:
        return 1.0

    def audit(self, given: Bounds) -> AnswerBounds:
        return AnswerBounds(given.to("dense", self.values.size))

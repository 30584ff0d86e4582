"""Models made of other models, as scikit-learn's wrappers and ensembles are."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.flow import Csr, Flow, Matrix, Votes
from ensembles.engine.forms import Expand, join_csr
from ensembles.engine.step import Model
from ensembles.stored import stored


class _Outer(Model):
    """A model that hands its own rows to those inside it."""

    def _inner(self) -> tuple[Any, ...]:
        return tuple(self.parts())

    def thresholds(self) -> dict[int, Matrix]:
        found: dict[int, list[Matrix]] = {}
        for part in self._inner():
            for column, values in part.thresholds().items():
                found.setdefault(column, []).append(values)
        return {column: np.concatenate(values) for column, values in found.items()}


def _votes(model: Model, x: Any) -> Votes:
    values, votes = model.run(x)
    return values.argmax(axis=1) if votes is None else votes


@stored("engine.stacked")
@dataclass(frozen=True, eq=False)
class Stacked(_Outer):
    """`final` is given the values of `models`, less their first `skips` columns, then maybe the rows."""

    models: tuple[Model, ...]
    skips: tuple[int, ...]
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
            return join_csr([cast(Csr, Expand.of(Flow.numbers(joined.shape[1]), csr=True).run(joined)), x])
        return joined

    def run(self, x: Any) -> tuple[Matrix, Votes | None]:
        return self.final.run(self._joined(x))

    def unsettled(self, x: Any) -> NDArray[np.bool_]:
        inner = [model.unsettled(x) for model in self.models]
        return np.asarray(np.any([*inner, self.final.unsettled(self._joined(x))], axis=0))


def then(model: Model, final: Model, skip: int = 0) -> Stacked:
    return Stacked((model,), (skip,), final)


@stored("engine.blend")
@dataclass(frozen=True, eq=False)
class Blend(_Outer):
    """The weighted sum of the models' values, in their order, over `divisor`."""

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


def mean(models: list[Model], weights: Any = None) -> Blend:
    each = np.ones(len(models)) if weights is None else np.asarray(weights, dtype=np.float64)
    return Blend(tuple(models), tuple(each.tolist()), float(each.sum()))


@stored("engine.ballot")
@dataclass(frozen=True, eq=False)
class Ballot(_Outer):
    """Gives the row of `table` for the class that the model votes for."""

    model: Model
    table: Matrix

    def run(self, x: Any) -> tuple[Matrix, None]:
        return self.table.take(_votes(self.model, x), axis=0), None


@stored("engine.overruled")
@dataclass(frozen=True, eq=False)
class Overruled(_Outer):
    """One model's values with another's votes."""

    model: Model
    voter: Model

    def run(self, x: Any) -> tuple[Matrix, Votes]:
        return self.model.run(x)[0], _votes(self.voter, x)


@stored("engine.cut")
@dataclass(frozen=True, eq=False)
class Cut(Model):
    """Hands its values on, and votes for `positive` where `sign` times one of them reaches the threshold."""

    column: int
    sign: float
    threshold: float
    positive: int

    def run(self, x: Matrix) -> tuple[Matrix, Votes]:
        reached = self.sign * x[:, self.column] >= self.threshold
        return x, (reached if self.positive else ~reached).astype(np.int64)


@stored("engine.median")
@dataclass(frozen=True, eq=False)
class Median(Model):
    """The least of a row's values at which half of the weight is reached."""

    weights: Matrix

    def run(self, x: Matrix) -> tuple[Matrix, None]:
        order, rows = x.argsort(axis=1), np.arange(len(x))
        reached = self.weights.take(order).cumsum(axis=1)
        middle = (reached >= reached[:, -1:] / 2).argmax(axis=1)
        return x[rows, order[rows, middle]].reshape(-1, 1), None

    @property
    def cost(self) -> float:
        return 10.0 * len(self.weights)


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

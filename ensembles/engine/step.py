"""The interface of what importers make: a `Step` transforms rows, and a `Model` predicts from them.

Each is a `@stored` frozen dataclass whose fields depend on no library and no kernel. Whatever else a kernel
needs is derived in a `cached_property`, through `cache.layout` if it is large. For a row that the original
would refuse, `run` raises `InputError(..., row=, column=)`, with the row's index in `x` and the `origin` of
its column.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import fields
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.bounds import AnswerBounds, Bounds
from ensembles.engine.flow import Matrix, Unsupported, Votes

Method: TypeAlias = Literal["predict_proba", "decision_function", "predict"]


class Component:
    """The base of steps and models. By default, each method recurses into the components in its fields."""

    def components(self) -> Iterator["Component"]:
        for field in fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            yield from (
                v for v in (value if isinstance(value, tuple) else (value,)) if isinstance(v, Component)
            )

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds per row in a large batch. It is estimated from sizes, so it repeats."""
        return sum(component.cost for component in self.components())

    def warm(self) -> None:
        """Load the kernels and layouts that a run on one row, and one on a few hundred, would not load."""
        for component in self.components():
            component.warm()

    def thresholds(self) -> dict[int, Matrix]:
        """By column of `x`, the values at which the result jumps. A build tests on and beside them."""
        return {}


class Step(Component, ABC):
    @abstractmethod
    def run(self, x: Any) -> Any:
        """Transform the rows. Input and result are each a matrix, `Csr` or `TextMatrix`, as the Flows say."""

    @abstractmethod
    def audit(self, given: Bounds) -> Bounds:
        """Raise `Flaw` unless `run` is safe on any rows within these bounds, and give those of its result."""

    def trace_thresholds(self, thresholds: dict[int, Matrix]) -> dict[int, Matrix]:
        """This step's thresholds, plus the next step's, mapped back to this step's input where possible."""
        return self.thresholds()


class Model(Component, ABC):
    @abstractmethod
    def run(self, x: Any) -> tuple[Matrix, Votes | None]:
        """The values of the method that the model was imported for, and its votes.

        The values are always a float64 matrix. It has one column for each class, or a single column for a
        regressor and for a binary decision function. The votes are the labels of `predict`, as indices in
        `classes_`. They are None for a regressor, and where they equal the argmax of the values. For a
        classifier that was imported for `predict`, only the votes are meaningful.
        """

    @abstractmethod
    def audit(self, given: Bounds) -> AnswerBounds:
        """As `Step.audit`."""

    @property
    def tolerance(self) -> float:
        """How far the values may be from the original's: 1e-6, or 1e-5 if the original sums in float32."""
        return max(
            (component.tolerance for component in self.components() if isinstance(component, Model)),
            default=1e-6,
        )

    def ambiguous(self, x: Any) -> NDArray[np.bool_]:
        """Which rows have more than one right answer, as when k-NN's neighbours are equally distant.

        A build does not compare these rows with the original. A model must override this method if it passes
        its inner models anything other than `x` itself.
        """
        rows = np.zeros(x.shape[0], dtype=bool)
        for component in self.components():
            if isinstance(component, Model):
                rows |= component.ambiguous(x)
        return rows


def require_consistent(condition: object) -> None:
    """Kernels check no bounds, so a step checks its arrays' shapes with this before it calls one."""
    if not condition:
        raise Unsupported("its fitted arrays do not fit each other or its input")

"""The two things that an importer makes: a `Step` transforms rows, and a `Model` answers them.

Each is a `@stored` frozen dataclass in a neutral form. What a kernel needs beyond that form is derived in a
`cached_property`, through `cache.layout` if it is large. A row that the original would refuse raises
`InputError(..., row=, column=)`, with the row's place in `x` and the `origin` of its column.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import fields
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.flow import Matrix, Votes

Method: TypeAlias = Literal["predict_proba", "decision_function", "predict"]


class Part:
    """What steps and models have in common. The defaults cover the parts in a dataclass's fields."""

    def parts(self) -> Iterator["Part"]:
        for field in fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            yield from (v for v in (value if isinstance(value, tuple) else (value,)) if isinstance(v, Part))

    @property
    def cost(self) -> float:
        """Counted, never timed: roughly nanoseconds for a row in a large batch."""
        return sum(part.cost for part in self.parts())

    def warm(self) -> None:
        """Prepare whatever running one row, and then a few hundred, would leave for a later request."""
        for part in self.parts():
            part.warm()

    def thresholds(self) -> dict[int, Matrix]:
        """For columns of `x`, the values at which the result jumps. A build probes on and beside them."""
        return {}


class Step(Part, ABC):
    @abstractmethod
    def run(self, x: Any) -> Any:
        """The next step's rows. Each is a matrix, `Csr` or `Texts`, as its Flow says."""

    def before(self, thresholds: dict[int, Matrix]) -> dict[int, Matrix]:
        """Its own thresholds, and those of the next step as far as they can be traced back to its input."""
        return self.thresholds()


class Model(Part, ABC):
    @abstractmethod
    def run(self, x: Any) -> tuple[Matrix, Votes | None]:
        """What the method that it was imported for gives, and the votes.

        The values are always a float64 matrix: one column for each class, or a single one for a regressor's
        numbers and for two classes' decision scores. Votes are what `predict` gives, as indices in
        `classes_`; None for a regressor, and where they are the first argmax of the values. Of a classifier
        that was imported for `predict`, only the votes count.
        """

    @property
    def tolerance(self) -> float:
        """How far values may be from the original's: 1e-5 where that adds in float32."""
        return max((part.tolerance for part in self.parts() if isinstance(part, Model)), default=1e-6)

    def unsettled(self, x: Any) -> NDArray[np.bool_]:
        """The rows whose answer the original leaves to chance, as among equally distant neighbours.

        A model that hands its inner models anything but `x` itself overrides this.
        """
        rows = np.zeros(x.shape[0], dtype=bool)
        for part in self.parts():
            if isinstance(part, Model):
                rows |= part.unsettled(x)
        return rows

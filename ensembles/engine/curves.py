"""Functions of one value that calibrators, target transforms and naive Bayes need."""

from dataclasses import dataclass

import numpy as np

from ensembles.engine.flow import Csr, Matrix
from ensembles.engine.step import Step
from ensembles.stored import stored


@stored("engine.interpolate")
@dataclass(frozen=True, eq=False)
class Interpolate(Step):
    """For each column, straight lines between its points, and level ones beyond them."""

    inputs: tuple[Matrix, ...]
    outputs: tuple[Matrix, ...]

    def run(self, x: Matrix) -> Matrix:
        out = np.empty(x.shape)
        for j, points in enumerate(zip(self.inputs, self.outputs, strict=True)):
            out[:, j] = np.interp(x[:, j], *points)
        return out

    @property
    def cost(self) -> float:
        return 20.0 * len(self.inputs)


@stored("engine.inverse_power")
@dataclass(frozen=True, eq=False)
class InversePower(Step):
    """Undoes Box-Cox's or else Yeo-Johnson's transform."""

    exponent: float
    box_cox: bool

    @np.errstate(all="ignore")
    def run(self, x: Matrix) -> Matrix:
        sizes = x if self.box_cox else np.abs(x)
        exponents = np.where(self.box_cox | (x >= 0), self.exponent, 2 - self.exponent)
        logs = np.where(np.abs(exponents) < np.spacing(1.0), sizes, np.log1p(sizes * exponents) / exponents)
        return np.asarray(np.exp(logs) if self.box_cox else np.copysign(np.expm1(logs), x))

    @property
    def cost(self) -> float:
        return 20.0


@stored("engine.sparse_above")
@dataclass(frozen=True, eq=False)
class SparseAbove(Step):
    """Each entry of a `Csr` becomes 1 if it is above the threshold, else 0."""

    threshold: float

    def run(self, x: Csr) -> Csr:
        return x._replace(values=(x.values > self.threshold).astype(np.float64))

"""Steps that work on the stored entries of a `Csr`, so that a sparse matrix stays sparse."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Csr, Matrix
from ensembles.engine.step import Step
from ensembles.flaws import require, require_float_type, require_shape
from ensembles.stored import stored


@stored("engine.sparse_scale")
@dataclass(frozen=True, eq=False)
class SparseScale(Step):
    """Multiplies each column of a `Csr` by its factor, and clips the result to [-limit, limit]."""

    factors: Matrix
    limit: float
    dtype: str

    @np.errstate(all="ignore")
    def run(self, x: Csr) -> Csr:
        values = (x.values * self.factors.take(x.columns)).astype(self.dtype, copy=False)
        return x._replace(values=values.astype(np.float64, copy=False).clip(-self.limit, self.limit))

    @property
    def cost(self) -> float:
        return 30.0

    def audit(self, given: Bounds) -> Bounds:
        given.require("a scaler", "csr")
        require_shape(self.factors, (given.width,), "a scaler's factors")
        require_float_type(self.dtype)
        return given


@stored("engine.sparse_select")
@dataclass(frozen=True, eq=False)
class SparseSelect(Step):
    """Keeps some columns of a `Csr`, in their order. `places` holds each column's new index, or -1."""

    places: NDArray[np.int32]
    width: int

    def run(self, x: Csr) -> Csr:
        places = self.places.take(x.columns)
        (kept,) = (places >= 0).nonzero()
        return Csr(kept.searchsorted(x.starts), places.take(kept), x.values.take(kept), self.width)

    @property
    def cost(self) -> float:
        return 30.0

    def audit(self, given: Bounds) -> Bounds:
        given.require("a selector", "csr")
        require_shape(self.places, (given.width,), "a selector's places")
        # The trees size their scratch space for rows that hold each column at most once.
        kept = self.places[self.places >= 0]
        in_order = len(kept) == self.width and (kept == np.arange(len(kept))).all()
        require(in_order, "a selector's places are out of order")
        return given.to("csr", self.width)


@stored("engine.sparse_above")
@dataclass(frozen=True, eq=False)
class SparseBinarize(Step):
    """Each entry of a `Csr` becomes 1 if it is above the threshold, else 0."""

    threshold: float

    def run(self, x: Csr) -> Csr:
        return x._replace(values=(x.values > self.threshold).astype(np.float64))

    def audit(self, given: Bounds) -> Bounds:
        given.require("a binarizer", "csr")
        return given

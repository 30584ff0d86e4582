"""Converts rows between the engine's matrices and the libraries' arrays, frames and sparse matrices.

A partly compiled Pipeline needs this where its compiled and native steps meet. So does the compiler, to give
both sides the same rows.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Csr, Flow, Matrix, Unsupported
from ensembles.engine.steps.conversions import Densify, ExpandOneHot
from ensembles.flaws import require, require_float_type
from ensembles.stored import stored


def flow_of(given: Any) -> Flow:
    """The flow that describes a native step's output, which must be a matrix of numbers."""
    names = tuple(getattr(given, "columns", ()))
    types = set(given.dtypes) if names else {given.dtype}
    if given.ndim != 2 or not all(isinstance(each, np.dtype) and each.kind in "biuf" for each in types):
        raise Unsupported("it is not given a matrix of numbers")
    dtype = "float32" if np.result_type(*types) == np.float32 else "float64"
    flow = Flow.numbers(given.shape[1], dtype, csr=hasattr(given, "tocsr"))
    return flow.replace(names=names) if names and all(isinstance(name, str) for name in names) else flow


@stored("engine.handover")
@dataclass(frozen=True, eq=False)
class NativeFormat:
    """The type of matrix that a native step takes or gives. The first fields are those of a `Flow`."""

    width: int
    dtype: str
    sparse: bool
    names: tuple[str, ...] | None
    expand: ExpandOneHot | None  # expands codes or makes CSR, if the engine's matrix needs either

    @classmethod
    def of(cls, flow: Flow) -> "NativeFormat":
        differs = not flow.csr and (flow.sparse or flow.has("code"))
        expand = ExpandOneHot.of(flow, csr=flow.sparse) if differs else None
        return cls(flow.width, flow.dtype, flow.sparse, flow.names, expand)

    def from_native(self, given: Any) -> Matrix | Csr:
        """Convert a native step's output, after checking that it has the columns that the build saw."""
        names = tuple(getattr(given, "columns", ()))
        if (given.shape[1:], hasattr(given, "tocsr")) != ((self.width,), self.sparse) or (
            self.names and names != self.names
        ):
            raise ValueError(f"its steps gave other columns than the {self.width} that it was built with")
        return from_native_matrix(given)

    def to_native(self, x: Matrix | Csr) -> Any:
        """Convert rows for a native step. The result is a copy, since that step may work in place."""
        if self.expand and not isinstance(x, Csr):
            x = self.expand.run(x)
        if isinstance(x, Csr):
            if self.sparse:
                from scipy.sparse import csr_matrix

                return csr_matrix((x.values, x.columns, x.starts), x.shape, self.dtype, copy=True)
            x = Densify().run(x)
        if self.names is None:
            return x.astype(self.dtype)
        import pandas as pd

        return pd.DataFrame(x.astype(self.dtype), columns=list(self.names), copy=False)

    def audit(self, given: Bounds) -> None:
        """`given` bounds the rows that `to_native` takes."""
        if self.expand and given.form != "csr":
            given = self.expand.audit(given)
        if not self.sparse and given.form == "csr":
            given = Densify().audit(given)
        given.require("a native step", "dense", "csr", width=self.width)
        require(self.names is None or len(self.names) == self.width, "a native step's columns lack names")
        require_float_type(self.dtype)


def from_native_matrix(given: Any) -> Matrix | Csr:
    """Convert an array, a frame of numbers or a SciPy sparse matrix to the engine's matrix or `Csr`."""
    if not hasattr(given, "tocsr"):
        return np.ascontiguousarray(given, dtype=np.float64)
    rows = given.tocsr().astype(np.float64)
    rows.sum_duplicates()
    return Csr(rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data, rows.shape[1])

"""Rows crossing the cut between compiled steps and the original's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.engine.flow import Csr, Flow, Matrix, Unsupported
from ensembles.engine.forms import Densify, Expand
from ensembles.stored import stored


def flow_of(given: Any) -> Flow:
    """The flow of what an original step gave, if that is a matrix of numbers."""
    names = tuple(getattr(given, "columns", ()))
    types = set(given.dtypes) if names else {given.dtype}
    if given.ndim != 2 or not all(isinstance(each, np.dtype) and each.kind in "biuf" for each in types):
        raise Unsupported("it is not given a matrix of numbers")
    dtype = "float32" if np.result_type(*types) == np.float32 else "float64"
    flow = Flow.numbers(given.shape[1], dtype, csr=hasattr(given, "tocsr"))
    return flow.but(names=names) if names and all(isinstance(name, str) for name in names) else flow


@stored("engine.handover")
@dataclass(frozen=True, eq=False)
class Handover:
    """The original's matrix, as a `Flow` describes it, and the step that writes ours out that way."""

    width: int
    dtype: str
    sparse: bool
    names: tuple[str, ...] | None
    expand: Expand | None

    @classmethod
    def of(cls, flow: Flow) -> "Handover":
        differs = not flow.csr and (flow.sparse or flow.has("code"))
        expand = Expand.of(flow, csr=flow.sparse) if differs else None
        return cls(flow.width, flow.dtype, flow.sparse, flow.names, expand)

    def take(self, given: Any) -> Matrix | Csr:
        """What an original step gave, as the rows of `flow_of(given)`."""
        names = tuple(getattr(given, "columns", ()))
        if (given.shape[1:], hasattr(given, "tocsr")) != ((self.width,), self.sparse) or (
            self.names and names != self.names
        ):
            raise ValueError(f"its steps gave other columns than the {self.width} that it was built with")
        return as_rows(given)

    def give(self, x: Matrix | Csr) -> Any:
        """Our rows as the original is handed them: a copy, since a step may work in place."""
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


def as_rows(given: Any) -> Matrix | Csr:
    """An array, a frame of numbers or a SciPy matrix in our form."""
    if not hasattr(given, "tocsr"):
        return np.ascontiguousarray(given, dtype=np.float64)
    rows = given.tocsr().astype(np.float64)
    rows.sum_duplicates()
    return Csr(rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data, rows.shape[1])

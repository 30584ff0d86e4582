"""Rows crossing the cut between compiled steps and the original's. Only a member with native steps gets here."""

from typing import Any

import numpy as np

from ensembles.engine.flow import Csr, Flow, Matrix, Unsupported
from ensembles.engine.forms import Densify, Expand


def flow_of(given: Any) -> Flow:
    """The flow of what an original step gave, if that is a matrix of numbers."""
    types = set(given.dtypes) if hasattr(given, "columns") else {given.dtype}
    if given.ndim != 2 or not all(isinstance(each, np.dtype) and each.kind in "biuf" for each in types):
        raise Unsupported("it is not given a matrix of numbers")
    dtype = "float32" if np.result_type(*types) == np.float32 else "float64"
    names = tuple(given.columns) if hasattr(given, "columns") else None
    named = names is not None and all(isinstance(name, str) for name in names)
    return Flow.numbers(given.shape[1], dtype, csr=hasattr(given, "tocsr")).but(
        names=names if named else None
    )


def from_original(given: Any, flow: Flow) -> Matrix | Csr:
    """What an original step gave, as the rows of a flow that has no codes."""
    if hasattr(given, "columns") and flow.names is not None and tuple(given.columns) != flow.names:
        raise ValueError("Its steps gave other columns than when it was built")
    if given.shape[1:] != (flow.width,) or hasattr(given, "tocsr") != flow.csr:
        raise ValueError(f"Its steps gave another matrix than the {flow.width} columns it was built with")
    if not flow.csr:
        return np.ascontiguousarray(given, dtype=np.float64)
    rows = given.tocsr().astype(np.float64)
    rows.sum_duplicates()
    return Csr(rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data, flow.width)


def to_original(x: Matrix | Csr, flow: Flow) -> Any:
    """These rows as the original would be handed them."""
    if not isinstance(x, Csr) and (flow.sparse or flow.has("code")):
        x = Expand.of(flow, csr=flow.sparse).run(x)
    if isinstance(x, Csr):
        if flow.sparse:
            from scipy.sparse import csr_matrix

            return csr_matrix((x.values.astype(flow.dtype), x.columns.copy(), x.starts.copy()), x.shape)
        x = Densify().run(x)
    # A copy, since other members share these rows and a step may work in place.
    matrix = x.astype(flow.dtype)
    if flow.names is None:
        return matrix[:, 0] if flow.flat else matrix
    import pandas as pd

    return pd.DataFrame(matrix, columns=list(flow.names), copy=False)

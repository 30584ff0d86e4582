"""Helpers for k-NN and support vector machines, which both compare a row with stored points."""

from typing import Any

from scipy import sparse

from ensembles.engine.flow import Flow, Matrix
from ensembles.engine.importers.linear import as_float64
from ensembles.engine.steps.points import SparsePoints


def stays_sparse(flow: Flow) -> bool:
    """Whether the rows are so sparse that an inverted index is faster than dense products."""
    return flow.csr or (flow.sparse and flow.width > 30 * len(flow.columns))


def stored_points(matrix: Any, flow: Flow) -> Matrix | SparsePoints:
    return SparsePoints.of(sparse.csr_array(matrix)) if flow.csr else as_float64(matrix)

"""k-nearest-neighbour classifiers and regressors."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics._pairwise_distances_reduction import ArgKmin
from sklearn.preprocessing import Normalizer

from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.importers import import_step, takes
from ensembles.engine.importers.linear import as_float64, require_one_target
from ensembles.engine.importers.points import stays_sparse, stored_points
from ensembles.engine.step import Method, Model
from ensembles.engine.steps.compose import chain, piped
from ensembles.engine.steps.conversions import as_csr, as_dense
from ensembles.engine.steps.input_check import InputCheck
from ensembles.engine.steps.native_format import from_native_matrix
from ensembles.engine.steps.neighbours import MAX_TIED, Neighbours
from ensembles.engine.steps.points import SparsePoints
from ensembles.engine.steps.search_order import SearchOrder

MAX_TRIED = 10_000  # training rows that are searched for ties

_METRICS: dict[Any, Any] = {
    **dict.fromkeys(("euclidean", "l2"), "euclidean"),
    **dict.fromkeys(("manhattan", "cityblock", "l1"), "manhattan"),
    "cosine": "cosine",
}


@takes("codes", "csr")
def neighbours(fitted: Any, flow: Flow, method: Method) -> Model:
    metric = _METRICS.get(fitted.effective_metric_)
    if metric is None or any(
        value is not None for key, value in fitted.effective_metric_params_.items() if key != "p"
    ):
        raise Unsupported("its metric is not plain Euclidean, Manhattan or cosine distance")
    if callable(fitted.weights):
        raise Unsupported("its weights are a function")
    if fitted.n_neighbors > fitted.n_samples_fit_:
        raise Unsupported("it asks for more neighbours than it has rows")
    targets = as_float64(fitted._y).reshape(fitted.n_samples_fit_, -1)
    require_one_target(targets.shape[1])
    matrix = fitted._fit_X
    dtype = "float32" if np.float32 in (matrix.dtype, fitted._y.dtype) else flow.dtype
    check = InputCheck.of(flow)
    steps, flow = (as_csr if stays_sparse(flow) and metric != "manhattan" else as_dense)(flow)
    if metric == "cosine":
        normaliser = Normalizer().fit(matrix[:1])
        step, flow = import_step(normaliser, flow)
        steps, matrix = (*steps, step), normaliser.transform(matrix)
    points = stored_points(matrix, flow)
    if metric == "cosine":
        # A row of zeros has cosine 0 with every other row, like a unit vector in a direction of its own.
        if isinstance(points, SparsePoints):
            points.norms[:] = 1.0
        elif not points.any(axis=1).all():
            raise Unsupported("one of its rows is all zeros, which has no cosine")
    classes = len(getattr(fitted, "classes_", ()))
    k, by_distance = int(fitted.n_neighbors), fitted.weights == "distance"
    model = Neighbours(points, targets.ravel(), classes, k, metric, by_distance, dtype)
    # Votary's own gates have no original whose choice they must repeat.
    if not getattr(fitted, "takes_any_tie_", False):
        model = replace(model, ties=_search_order(fitted, model))
        if not model.ties and _has_ties(model, matrix):
            raise Unsupported("it has equally distant neighbours, and only scikit-learn knows which it takes")
    return piped(chain(check, *steps), model)


def _search_order(fitted: Any, model: Neighbours) -> SearchOrder | None:
    """None for the searches that cannot be repeated."""
    points = model.points
    if isinstance(points, SparsePoints) or model.metric == "cosine" or fitted._fit_method == "ball_tree":
        return None
    if fitted._fit_method == "brute":
        corners = np.array([[points.min(axis=0)], [points.max(axis=0)]])
        # scikit-learn's heap takes only some matrices: none of integers or booleans, for example.
        has_heap = ArgKmin.is_usable_for(fitted._fit_X, fitted._fit_X, fitted.effective_metric_)
        return SearchOrder(np.arange(len(points)), np.array([[0, len(points)]]), corners, not has_heap)
    _, order, nodes, corners = map(np.asarray, fitted._tree.get_arrays())
    spans = np.column_stack([nodes["idx_start"], nodes["idx_end"]])
    return SearchOrder(order.astype(np.int64), spans.astype(np.int64), corners.astype(np.float64))


def _has_ties(model: Neighbours, matrix: Any) -> bool:
    """Whether a tie decides the answer for some training rows, when each is left out of its neighbours."""
    if model.k + 1 >= len(model.points):
        return False
    sample = slice(None, None, 1 + len(model.points) // MAX_TRIED)
    is_sparse = isinstance(model.points, SparsePoints)
    rows = sparse.csr_matrix(matrix)[sample] if is_sparse else as_float64(matrix[sample])
    distances, found = model.nearest(from_native_matrix(rows), model.k + MAX_TIED)
    tied = np.isclose(distances, distances[:, [model.k]], 1e-12, 0)
    differs = model.targets[found] != model.targets[found[:, [model.k]]]
    return bool((tied[:, model.k + 1] & (tied & differs).any(axis=1)).any())

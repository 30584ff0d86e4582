"""k-nearest-neighbour classifiers and regressors."""

from typing import Any

import numpy as np
from sklearn.preprocessing import Normalizer

from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.importers import import_step, takes
from ensembles.engine.importers.linear import as_float64, require_one_target
from ensembles.engine.importers.points import stays_sparse, stored_points
from ensembles.engine.step import Method, Model
from ensembles.engine.steps.compose import chain, piped
from ensembles.engine.steps.conversions import as_csr, as_dense
from ensembles.engine.steps.input_check import InputCheck
from ensembles.engine.steps.neighbours import Neighbours
from ensembles.engine.steps.points import SparsePoints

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
    return piped(
        chain(check, *steps), Neighbours(points, targets.ravel(), classes, k, metric, by_distance, dtype)
    )

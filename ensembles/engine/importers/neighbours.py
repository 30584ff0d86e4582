"""k-NN and support vector machines, which both compare a row with stored points."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import Normalizer

from ensembles.engine.compose import after, chain
from ensembles.engine.flow import Flow, Matrix, Unsupported
from ensembles.engine.forms import as_csr, as_dense
from ensembles.engine.importers import import_step, takes
from ensembles.engine.importers.linear import require_one_target, written_out
from ensembles.engine.link import Link
from ensembles.engine.machines import Duels, Machine, pair_weights
from ensembles.engine.neighbours import Neighbours
from ensembles.engine.network import linear
from ensembles.engine.points import SparsePoints
from ensembles.engine.refusals import Check
from ensembles.engine.step import Method, Model, Step

_METRICS: dict[Any, Any] = {
    **dict.fromkeys(("euclidean", "l2"), "euclidean"),
    **dict.fromkeys(("manhattan", "cityblock", "l1"), "manhattan"),
    "cosine": "cosine",
}


def _stays_sparse(flow: Flow) -> bool:
    """Whether the rows are so empty that an index by column beats multiplying all their zeros."""
    return flow.csr or (flow.sparse and flow.width > 30 * len(flow.columns))


def _points(matrix: Any, flow: Flow) -> Matrix | SparsePoints:
    return SparsePoints.of(sparse.csr_array(matrix)) if flow.csr else written_out(matrix)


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
    targets = written_out(fitted._y).reshape(fitted.n_samples_fit_, -1)
    require_one_target(targets.shape[1])
    matrix = fitted._fit_X
    dtype = "float32" if np.float32 in (matrix.dtype, fitted._y.dtype) else flow.dtype
    check = Check.of(flow)
    steps, flow = (as_csr if _stays_sparse(flow) and metric != "manhattan" else as_dense)(flow)
    if metric == "cosine":
        normaliser = Normalizer().fit(matrix[:1])
        step, flow = import_step(normaliser, flow)
        steps, matrix = (*steps, step), normaliser.transform(matrix)
    points = _points(matrix, flow)
    if metric == "cosine":
        # A row of zeros is at right angles to all others, as if it had length 1 in a direction of its own.
        if isinstance(points, SparsePoints):
            points.norms[:] = 1.0
        elif not points.any(axis=1).all():
            raise Unsupported("one of its rows is all zeros, which has no cosine")
    classes = len(getattr(fitted, "classes_", ()))
    k, by_distance = int(fitted.n_neighbors), fitted.weights == "distance"
    return after(
        chain(check, *steps), Neighbours(points, targets.ravel(), classes, k, metric, by_distance, dtype)
    )


def _pair_scores(fitted: Any, flow: Flow, sign: float) -> Step:
    weights, bias = sign * written_out(fitted._dual_coef_), sign * written_out(fitted._intercept_)
    vectors = fitted.support_vectors_
    counts = np.array(fitted._n_support if len(bias) > 1 else [vectors.shape[0]], dtype=np.int64)
    if fitted.kernel == "linear":
        planes = np.zeros((len(bias), flow.width))
        for pair, start, side in pair_weights(weights, counts):
            planes[pair] += side @ vectors[start : start + len(side)]
        return linear(flow, planes.T, bias)
    check = Check.of(flow)
    steps, flow = (as_csr if _stays_sparse(flow) else as_dense)(flow)
    options = fitted.kernel, float(fitted._gamma), float(fitted.coef0), int(fitted.degree)
    return chain(check, *steps, Machine(_points(vectors, flow), counts, weights, bias, *options))


@takes("codes", "csr")
def machine(fitted: Any, flow: Flow, method: Method) -> Model:
    if fitted.kernel not in ("linear", "rbf", "poly", "sigmoid"):
        raise Unsupported("its kernel is precomputed or a function")
    if not fitted.support_vectors_.shape[0]:
        raise Unsupported("it has no support vectors")
    classes = len(getattr(fitted, "classes_", ()))
    if not classes:
        return after(_pair_scores(fitted, flow, 1), Link())
    if classes == 2 and method != "predict_proba":
        # The score that scikit-learn shows is that of the second class, and LIBSVM's that of the first.
        return after(_pair_scores(fitted, flow, -1), Link(rule=">="))
    break_ties = bool(fitted.break_ties) and classes > 2
    if method == "predict_proba":
        duels = Duels(
            classes, break_ties, chances=Link("sigmoid", scale=-fitted._probA, shift=-fitted._probB)
        )
    else:
        duels = Duels(classes, break_ties, "pairs" if fitted.decision_function_shape == "ovo" else "wins")
    return after(_pair_scores(fitted, flow, 1), duels)

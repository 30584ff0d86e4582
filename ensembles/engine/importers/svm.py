"""Support vector machines fitted by LIBSVM: SVC, NuSVC, SVR and NuSVR."""

from typing import Any

import numpy as np

from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.importers.linear import as_float64
from ensembles.engine.importers.points import stays_sparse, stored_points
from ensembles.engine.step import Method, Model, Step
from ensembles.engine.steps.compose import chain, piped
from ensembles.engine.steps.conversions import as_csr, as_dense
from ensembles.engine.steps.input_check import InputCheck
from ensembles.engine.steps.links import Link
from ensembles.engine.steps.network import linear
from ensembles.engine.steps.svm import KernelSvm, OneVsOne, pair_weights


def _pair_scores(fitted: Any, flow: Flow, sign: float) -> Step:
    """The step that gives each pair's decision value. A linear kernel collapses to one weight matrix."""
    weights, bias = sign * as_float64(fitted._dual_coef_), sign * as_float64(fitted._intercept_)
    vectors = fitted.support_vectors_
    counts = np.array(fitted._n_support if len(bias) > 1 else [vectors.shape[0]], dtype=np.int64)
    if fitted.kernel == "linear":
        planes = np.zeros((len(bias), flow.width))
        for pair, start, side in pair_weights(weights, counts):
            planes[pair] += side @ vectors[start : start + len(side)]
        return linear(flow, planes.T, bias)
    check = InputCheck.of(flow)
    steps, flow = (as_csr if stays_sparse(flow) else as_dense)(flow)
    options = fitted.kernel, float(fitted._gamma), float(fitted.coef0), int(fitted.degree)
    return chain(check, *steps, KernelSvm(stored_points(vectors, flow), counts, weights, bias, *options))


@takes("codes", "csr")
def model(fitted: Any, flow: Flow, method: Method) -> Model:
    if fitted.kernel not in ("linear", "rbf", "poly", "sigmoid"):
        raise Unsupported("its kernel is precomputed or a function")
    if not fitted.support_vectors_.shape[0]:
        raise Unsupported("it has no support vectors")
    classes = len(getattr(fitted, "classes_", ()))
    if not classes:
        return piped(_pair_scores(fitted, flow, 1), Link())
    if classes == 2 and method != "predict_proba":
        # The score that scikit-learn shows is that of the second class, and LIBSVM's that of the first.
        return piped(_pair_scores(fitted, flow, -1), Link(rule=">="))
    break_ties = bool(fitted.break_ties) and classes > 2
    if method == "predict_proba":
        one_vs_one = OneVsOne(
            classes, break_ties, chances=Link("sigmoid", scale=-fitted._probA, shift=-fitted._probB)
        )
    else:
        one_vs_one = OneVsOne(
            classes, break_ties, "pairs" if fitted.decision_function_shape == "ovo" else "wins"
        )
    return piped(_pair_scores(fitted, flow, 1), one_vs_one)

"""Naive Bayes and quadratic discriminant analysis: each class's log-likelihood, then a softmax."""

from typing import Any

import numpy as np

from ensembles.engine.compose import after, checked
from ensembles.engine.flow import Flow, Matrix, Unsupported
from ensembles.engine.gaussians import Gaussians
from ensembles.engine.importers import takes
from ensembles.engine.importers.linear import precision, scores_link, written_out
from ensembles.engine.network import linear
from ensembles.engine.step import Method, Model


def _log(priors: Any) -> Matrix:
    with np.errstate(divide="ignore"):
        return np.log(written_out(priors))


def _link(fitted: Any, method: Method, dtype: str = "float64") -> Model:
    if len(fitted.classes_) < 2:
        raise Unsupported("it knows only one class")
    return scores_link(method, "softmax", dtype)


def gaussian(fitted: Any, flow: Flow, method: Method) -> Model:
    variances = written_out(fitted.var_)
    if not variances.all():
        raise Unsupported("one of its variances is zero")
    bias = _log(fitted.class_prior_) - 0.5 * np.log(2 * np.pi * variances).sum(axis=1)
    step = Gaussians(written_out(fitted.theta_), variances**-0.5, bias)
    return checked(after(step, _link(fitted, method, precision(flow, fitted.var_))), flow)


def quadratic(fitted: Any, flow: Flow, method: Method) -> Model:
    whiteners = np.zeros((len(fitted.classes_), flow.width, flow.width))
    for whitener, rotation, scaling in zip(whiteners, fitted.rotations_, fitted.scalings_, strict=True):
        whitener[:, : len(scaling)] = rotation * scaling**-0.5
    bias = _log(fitted.priors_) - 0.5 * np.array([np.log(scaling).sum() for scaling in fitted.scalings_])
    model = _link(fitted, method, precision(flow, fitted.means_))
    if method == "decision_function" and len(bias) == 2:
        model = after(linear(Flow.numbers(2), [[-1.0], [1.0]]), model)
    return checked(after(Gaussians(written_out(fitted.means_), whiteners, bias), model), flow)


@takes("codes", "csr")
def counts(fitted: Any, flow: Flow, method: Method) -> Model:
    prior = 0.0 if type(fitted).__name__ == "ComplementNB" else fitted.class_log_prior_
    return after(linear(flow, fitted.feature_log_prob_.T, prior), _link(fitted, method))

"""Naive Bayes and quadratic discriminant analysis: each class's log-likelihood, then a softmax."""

from typing import Any

import numpy as np

from ensembles.engine.flow import Flow, FlowColumn, Matrix, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.importers.column_tools import columnwise_step, finite_exprs, rounded
from ensembles.engine.importers.linear import as_float64, precision, scores_link
from ensembles.engine.kernels import columnwise as op
from ensembles.engine.step import Method, Model
from ensembles.engine.steps.columnwise import Columnwise, identity_exprs
from ensembles.engine.steps.compose import chain, checked, piped
from ensembles.engine.steps.conversions import as_dense
from ensembles.engine.steps.gaussians import Gaussians
from ensembles.engine.steps.input_check import InputCheck
from ensembles.engine.steps.network import linear
from ensembles.engine.steps.sparse import SparseBinarize


def _log(priors: Any) -> Matrix:
    with np.errstate(divide="ignore"):
        return np.log(as_float64(priors))


def _link(fitted: Any, method: Method, dtype: str = "float64") -> Model:
    if len(fitted.classes_) < 2:
        raise Unsupported("it knows only one class")
    return scores_link(method, "softmax", dtype)


def gaussian(fitted: Any, flow: Flow, method: Method) -> Model:
    variances = as_float64(fitted.var_)
    if not variances.all():
        raise Unsupported("one of its variances is zero")
    bias = _log(fitted.class_prior_) - 0.5 * np.log(2 * np.pi * variances).sum(axis=1)
    step = Gaussians(as_float64(fitted.theta_), variances**-0.5, bias)
    return checked(piped(step, _link(fitted, method, precision(flow, fitted.var_))), flow)


def qda(fitted: Any, flow: Flow, method: Method) -> Model:
    whiteners = np.zeros((len(fitted.classes_), flow.width, flow.width))
    for whitener, rotation, scaling in zip(whiteners, fitted.rotations_, fitted.scalings_, strict=True):
        whitener[:, : len(scaling)] = rotation * scaling**-0.5
    bias = _log(fitted.priors_) - 0.5 * np.array([np.log(scaling).sum() for scaling in fitted.scalings_])
    model = _link(fitted, method, precision(flow, fitted.means_))
    if method == "decision_function" and len(bias) == 2:
        model = piped(linear(Flow.numbers(2), [[-1.0], [1.0]]), model)
    return checked(piped(Gaussians(as_float64(fitted.means_), whiteners, bias), model), flow)


@takes("codes", "csr")
def multinomial(fitted: Any, flow: Flow, method: Method) -> Model:
    """MultinomialNB and ComplementNB, whose log-likelihoods are linear in the counts."""
    prior = 0.0 if type(fitted).__name__ == "ComplementNB" else fitted.class_log_prior_
    return piped(linear(flow, fitted.feature_log_prob_.T, prior), _link(fitted, method))


@takes("codes", "csr")
def bernoulli(fitted: Any, flow: Flow, method: Method) -> Model:
    absent = np.log(1 - np.exp(fitted.feature_log_prob_))
    weights, bias = (fitted.feature_log_prob_ - absent).T, fitted.class_log_prior_ + absent.sum(axis=1)
    step = chain()
    if fitted.binarize is not None and flow.csr:
        step = chain(InputCheck.of(flow), SparseBinarize(rounded(fitted.binarize, flow.dtype)))
    elif fitted.binarize is not None:
        # A threshold in [0, 1) leaves one-hot columns unchanged, so only then can they stay codes.
        steps, flow = ((), flow) if 0 <= fitted.binarize < 1 else as_dense(flow)
        exprs = [
            expr if column.kind == "code" else expr.then(op.ABOVE, rounded(fitted.binarize, flow.dtype))
            for expr, column in zip(finite_exprs(flow), flow.columns, strict=True)
        ]
        step = chain(*steps, Columnwise.of(exprs))
    return piped(chain(step, linear(flow, weights, bias)), _link(fitted, method))


def categorical(fitted: Any, flow: Flow, method: Method) -> Model:
    """Each number is truncated to an integer, and used as a code to look up a row of log-probabilities."""
    counts = [table.shape[1] for table in fitted.feature_log_prob_]
    exprs = [
        expr.then(op.REFUSE, np.nextafter(-1, 0), np.nextafter(count, 0), True).then(op.BIN, *range(1, count))
        for expr, count in zip(identity_exprs(flow), counts, strict=True)
    ]
    step, coded = columnwise_step(exprs, [FlowColumn("code", count) for count in counts])
    network = linear(coded, np.hstack(fitted.feature_log_prob_).T, fitted.class_log_prior_)
    return piped(chain(step, network), _link(fitted, method))

"""Naive Bayes and quadratic discriminant analysis: each class's log-likelihood, then a softmax."""

from typing import Any

import numpy as np

from ensembles.engine.columns import Columns, lanes_of
from ensembles.engine.compose import after, chain, checked
from ensembles.engine.curves import SparseAbove
from ensembles.engine.flow import Column, Flow, Matrix, Unsupported
from ensembles.engine.forms import as_dense
from ensembles.engine.gaussians import Gaussians
from ensembles.engine.importers import takes
from ensembles.engine.importers.lanes import finite_lanes, made, rounded
from ensembles.engine.importers.linear import precision, scores_link, written_out
from ensembles.engine.kernels import columns as op
from ensembles.engine.network import linear
from ensembles.engine.refusals import Check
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


@takes("codes", "csr")
def bernoulli(fitted: Any, flow: Flow, method: Method) -> Model:
    absent = np.log(1 - np.exp(fitted.feature_log_prob_))
    weights, bias = (fitted.feature_log_prob_ - absent).T, fitted.class_log_prior_ + absent.sum(axis=1)
    step = chain()
    if fitted.binarize is not None and flow.csr:
        step = chain(Check.of(flow), SparseAbove(rounded(fitted.binarize, flow.dtype)))
    elif fitted.binarize is not None:
        # Any other threshold changes a one-hot column too.
        steps, flow = ((), flow) if 0 <= fitted.binarize < 1 else as_dense(flow)
        lanes = [
            lane if column.kind == "code" else lane.then(op.ABOVE, rounded(fitted.binarize, flow.dtype))
            for lane, column in zip(finite_lanes(flow), flow.columns, strict=True)
        ]
        step = chain(*steps, Columns.of(lanes))
    return after(chain(step, linear(flow, weights, bias)), _link(fitted, method))


def categorical(fitted: Any, flow: Flow, method: Method) -> Model:
    """Each number, cut to a whole one, is a code that looks up a row of log-probabilities."""
    counts = [table.shape[1] for table in fitted.feature_log_prob_]
    lanes = [
        lane.then(op.REFUSE, np.nextafter(-1, 0), np.nextafter(count, 0), True).then(op.BIN, *range(1, count))
        for lane, count in zip(lanes_of(flow), counts, strict=True)
    ]
    step, coded = made(lanes, [Column("code", count) for count in counts])
    network = linear(coded, np.hstack(fitted.feature_log_prob_).T, fitted.class_log_prior_)
    return after(chain(step, network), _link(fitted, method))

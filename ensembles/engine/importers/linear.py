"""Linear models and multi-layer perceptrons: a `Network`, then a `Link`."""

from typing import Any, Literal

import numpy as np
from scipy import sparse

from ensembles.engine.flow import Flow, Matrix, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.step import Method, Model
from ensembles.engine.steps.compose import piped
from ensembles.engine.steps.links import Link, LinkKind
from ensembles.engine.steps.network import Network, linear


def as_float64(array: Any) -> Matrix:
    """A dense, C-ordered float64 copy of an array, a list or a sparse matrix."""
    return np.array(array.toarray() if sparse.issparse(array) else array, dtype=np.float64, order="C")


def precision(flow: Flow, numbers: Any) -> str:
    """The type that the original computes in when it multiplies these rows by its fitted `numbers`."""
    return np.result_type(flow.dtype, numbers.dtype).name


def require_one_target(count: int) -> None:
    if count != 1:
        raise Unsupported("it predicts several targets")


def scores_link(method: Method, kind: LinkKind, dtype: str, rule: Literal[">", ">="] = ">") -> Link:
    """The link of a classifier that votes by its scores, and turns them into probabilities with `kind`."""
    return Link(kind if method == "predict_proba" else "identity", rule, dtype=dtype)


@takes("codes", "csr")
def classifier(fitted: Any, flow: Flow, method: Method) -> Model:
    weights = np.atleast_2d(as_float64(fitted.coef_)).T
    if hasattr(fitted, "_label_binarizer") and fitted._label_binarizer.y_type_.startswith("multilabel"):
        raise Unsupported("it predicts several targets")
    kind: LinkKind = "softmax" if weights.shape[1] > 1 else "logistic"
    if type(fitted).__name__ == "SGDClassifier":
        kind = "huber" if fitted.loss == "modified_huber" else "logistic"
    link = scores_link(method, kind, precision(flow, fitted.coef_))
    return piped(linear(flow, weights, fitted.intercept_), link)


@takes("codes", "csr")
def regressor(fitted: Any, flow: Flow, method: Method) -> Model:
    weights = np.atleast_2d(as_float64(fitted.coef_)).T
    require_one_target(weights.shape[1])
    # Partial least squares centres its input first.
    bias = fitted.intercept_ - getattr(fitted, "_x_mean", np.zeros(len(weights))) @ weights
    logged = hasattr(fitted, "_base_loss") and type(fitted._base_loss.link).__name__ == "LogLink"
    link = Link("exp" if logged else "identity", dtype=precision(flow, fitted.coef_))
    return piped(linear(flow, weights, bias), link)


@takes("codes", "csr")
def mlp(fitted: Any, flow: Flow, method: Method) -> Model:
    activations = [fitted.activation] * (len(fitted.coefs_) - 1) + ["identity"]
    kind, dtype = fitted.out_activation_, precision(flow, fitted.coefs_[0])
    network = Network.of(flow, fitted.coefs_, fitted.intercepts_, activations, dtype)
    if kind != "softmax":
        require_one_target(fitted.n_outputs_)
    # A classifier votes by its probabilities, so the link needs no rule.
    return piped(network, Link(kind, dtype=dtype))

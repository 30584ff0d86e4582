"""Meta-estimators that wrap one model (searches, thresholds, transformed targets), and dummy models."""

from typing import Any

import numpy as np
from sklearn.preprocessing import FunctionTransformer

from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.importers import import_model, import_step, takes, type_name
from ensembles.engine.importers.linear import as_float64, require_one_target
from ensembles.engine.importers.scalers import QUANTILE_MARGIN
from ensembles.engine.step import Method, Model, Step
from ensembles.engine.steps.compose import chain, piped
from ensembles.engine.steps.functions import Function, Interpolate, InversePower
from ensembles.engine.steps.links import Link
from ensembles.engine.steps.meta_estimators import Constant, DecisionThreshold, SeparateVotes, stack
from ensembles.engine.steps.network import linear

_TARGET = Flow.numbers(1)
_SCALERS = ("sklearn.StandardScaler", "sklearn.MinMaxScaler", "sklearn.RobustScaler", "sklearn.MaxAbsScaler")


def first_method(fitted: Any, *methods: Method) -> Method:
    """The first of these methods that `fitted` has."""
    for method in methods:
        if hasattr(fitted, method):
            return method
    raise Unsupported(f"{type(fitted).__name__} has no {methods[0]}")


@takes("codes", "csr", "raw")
def search(fitted: Any, flow: Flow, method: Method) -> Model:
    return import_model(fitted.best_estimator_, flow, method)


@takes("codes", "csr", "raw")
def frozen(fitted: Any, flow: Flow, method: Method) -> Model:
    return import_model(fitted.estimator, flow, method)


@takes("codes", "csr", "raw")
def frozen_step(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    return import_step(fitted.estimator, flow)


@takes("codes", "csr")
def ransac(fitted: Any, flow: Flow, method: Method) -> Model:
    return import_model(fitted.estimator_, flow.replace(names=None), method)


def with_threshold(
    inner: Any, flow: Flow, method: Method, scores: Method, threshold: float, positive: int = 1
) -> Model:
    """A binary classifier that votes for `positive` once its `scores` for that class reach the threshold."""
    column, sign = (positive, 1.0) if scores == "predict_proba" else (0, 1.0 if positive else -1.0)
    voter = stack(
        import_model(inner, flow, scores), DecisionThreshold(column, sign, float(threshold), positive)
    )
    return voter if method in (scores, "predict") else SeparateVotes(import_model(inner, flow, method), voter)


@takes("codes", "csr", "raw")
def thresholded(fitted: Any, flow: Flow, method: Method) -> Model:
    inner = getattr(fitted, "estimator_", fitted.estimator)
    wanted = fitted.response_method
    scores = first_method(inner, "predict_proba", "decision_function") if wanted == "auto" else wanted
    if hasattr(fitted, "best_threshold_"):
        threshold, label = fitted.best_threshold_, fitted._curve_scorer._get_pos_label()
    else:
        usual = 0.5 if scores == "predict_proba" else 0.0
        threshold, label = usual if fitted.threshold == "auto" else fitted.threshold, fitted.pos_label
    positive = 1 if label is None else fitted.classes_.tolist().index(label)
    return with_threshold(inner, flow, method, scores, threshold, positive)


def _undo_quantiles(fitted: Any) -> Step:
    ranks, quantiles = as_float64(fitted.references_), as_float64(fitted.quantiles_[:, 0])
    if fitted.output_distribution != "normal":
        return Interpolate((ranks,), (quantiles,))
    # Within the margin of either end, the answer jumps to that end.
    kept = np.array([QUANTILE_MARGIN, *ranks[1:-1], 1 - QUANTILE_MARGIN])
    inputs = np.array([np.nextafter(kept[0], 0), *kept, np.nextafter(kept[-1], 1)])
    outputs = np.array([quantiles[0], *np.interp(kept, ranks, quantiles), quantiles[-1]])
    return chain(Function("ndtr", "float64", 1), Interpolate((inputs,), (outputs,)))


def _undo(fitted: Any) -> Step:
    """The step that does a transformer's `inverse_transform` to one column."""
    name = type_name(fitted)
    if name == "sklearn.FunctionTransformer":
        inverse = FunctionTransformer(
            fitted.inverse_func, kw_args=fitted.inv_kw_args, validate=fitted.validate
        )
        return import_step(inverse, _TARGET)[0]
    if name in _SCALERS:
        zero, one = fitted.inverse_transform(np.array([[0.0], [1.0]]))
        return linear(_TARGET, [one - zero], zero)
    if name == "sklearn.PowerTransformer":
        power = InversePower(float(fitted.lambdas_[0]), fitted.method == "box-cox")
        return chain(_undo(fitted._scaler), power) if fitted.standardize else power
    if name == "sklearn.QuantileTransformer":
        return _undo_quantiles(fitted)
    if name == "sklearn.Pipeline":
        return chain(*(_undo(step) for _, step in reversed(fitted.steps)))
    raise Unsupported(f"the inverse of {type(fitted).__name__} has no compiled form")


@takes("codes", "csr", "raw")
def transformed_target(fitted: Any, flow: Flow, method: Method) -> Model:
    return stack(import_model(fitted.regressor_, flow, method), piped(_undo(fitted.transformer_), Link()))


@takes("codes", "csr", "raw")
def dummy(fitted: Any, flow: Flow, method: Method) -> Model:
    require_one_target(fitted.n_outputs_)
    if fitted.strategy in ("stratified", "uniform"):
        raise Unsupported("it answers at random")
    return Constant(as_float64(getattr(fitted, first_method(fitted, "predict_proba", "predict"))([[0]])))

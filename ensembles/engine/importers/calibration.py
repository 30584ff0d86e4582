"""CalibratedClassifierCV: each fold's model and its calibrators, averaged over the folds."""

from typing import Any

import numpy as np
from sklearn import calibration

from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.importers import import_model, takes
from ensembles.engine.importers.linear import as_float64
from ensembles.engine.importers.wrappers import first_method
from ensembles.engine.kernels import columnwise as op
from ensembles.engine.step import Method, Model, Step
from ensembles.engine.steps.columnwise import Columnwise, identity_exprs
from ensembles.engine.steps.compose import chain, piped
from ensembles.engine.steps.functions import Function, Interpolate
from ensembles.engine.steps.links import Link
from ensembles.engine.steps.meta_estimators import stack, weighted_mean

# scikit-learn 1.10 names the methods that it prefers, and calibrates the logits of probabilities.
_PREFERRED = getattr(calibration, "_CLASSIFIER_RESPONSE_METHODS", None)


def _logits(function: str, width: int, model: Model) -> Step:
    """Take the log or the logit of probabilities, after moving them off 0 and 1 as the original does."""
    dtype = "float32" if model.tolerance > 1e-6 else "float64"
    least = float(np.finfo(dtype).eps)
    exprs = identity_exprs(Flow.numbers(width))
    if not _PREFERRED:
        return chain(
            Columnwise.of([expr.then(op.ADD, 1e-12) for expr in exprs]), Function(function, "float64", width)
        )
    clip = Columnwise.of([expr.then(op.CLIP, least, 1 - least) for expr in exprs])
    return chain(clip, Function(function, dtype, width))


def _temperature_scaling(beta: float, classes: int, scores: Method, model: Model) -> Model:
    if scores == "decision_function" and classes == 2:
        return Link("logistic", scale=np.array([2 * beta]))
    softmax = Link("softmax", scale=np.full(classes, beta))
    if scores == "decision_function":
        return softmax
    return piped(_logits("log", classes, model), softmax)


def _fold(fold: Any, flow: Flow) -> Model:
    classes, calibrators = len(fold.classes), fold.calibrators
    if len(fold.estimator.classes_) != classes:
        raise Unsupported("one of its folds lacks a class")
    scores = first_method(fold.estimator, *(_PREFERRED or ("decision_function", "predict_proba")))
    model = import_model(fold.estimator, flow, scores)
    if fold.method == "temperature":
        return stack(model, _temperature_scaling(float(calibrators[0].beta_), classes, scores, model))
    final: Model
    if fold.method == "sigmoid":
        slopes, offsets = (
            as_float64([getattr(calibrator, name) for calibrator in calibrators]) for name in ("a_", "b_")
        )
        final = Link("logistic", scale=-slopes, shift=-offsets)
        if _PREFERRED and scores == "predict_proba":
            final = piped(_logits("logit", len(calibrators), model), final)
    else:
        inputs = tuple(as_float64(calibrator.X_thresholds_) for calibrator in calibrators)
        final = piped(
            Interpolate(inputs, tuple(as_float64(calibrator.y_thresholds_) for calibrator in calibrators)),
            Link("share"),
        )
    return stack(model, final, skip=int(classes == 2 and scores == "predict_proba"))


@takes("codes", "csr", "raw")
def calibrated(fitted: Any, flow: Flow, method: Method) -> Model:
    if any(
        getattr(fold.estimator, "decision_function_shape", "") == "ovo"
        for fold in fitted.calibrated_classifiers_
    ):
        raise Unsupported("it calibrates scores of pairs as if they were of classes")
    folds = [_fold(fold, flow) for fold in fitted.calibrated_classifiers_]
    return folds[0] if len(folds) == 1 else weighted_mean(folds)

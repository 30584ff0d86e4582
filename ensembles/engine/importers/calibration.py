"""CalibratedClassifierCV: the mean, over its folds, of a model's scores bent into probabilities."""

from typing import Any

import numpy as np
from sklearn import calibration

from ensembles.engine.blends import mean, then
from ensembles.engine.columns import Columns, lanes_of
from ensembles.engine.compose import after, chain
from ensembles.engine.curves import Interpolate
from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.functions import Function
from ensembles.engine.importers import import_model, takes
from ensembles.engine.importers.linear import written_out
from ensembles.engine.importers.wrappers import first_method
from ensembles.engine.kernels import columns as op
from ensembles.engine.link import Link
from ensembles.engine.step import Method, Model, Step

# scikit-learn 1.10 names the methods that it prefers, and calibrates the logits of probabilities.
_PREFERRED = getattr(calibration, "_CLASSIFIER_RESPONSE_METHODS", None)


def _logits(function: str, width: int, model: Model) -> Step:
    """A function of probabilities, which are first kept away from 0 and 1."""
    dtype = "float32" if model.tolerance > 1e-6 else "float64"
    least = float(np.finfo(dtype).eps)
    lanes = lanes_of(Flow.numbers(width))
    if not _PREFERRED:
        return chain(
            Columns.of([lane.then(op.ADD, 1e-12) for lane in lanes]), Function(function, "float64", width)
        )
    clip = Columns.of([lane.then(op.CLIP, least, 1 - least) for lane in lanes])
    return chain(clip, Function(function, dtype, width))


def _tempered(beta: float, classes: int, scores: Method, model: Model) -> Model:
    if scores == "decision_function" and classes == 2:
        return Link("logistic", scale=np.array([2 * beta]))
    softmax = Link("softmax", scale=np.full(classes, beta))
    if scores == "decision_function":
        return softmax
    return after(_logits("log", classes, model), softmax)


def _fold(fold: Any, flow: Flow) -> Model:
    classes, curves = len(fold.classes), fold.calibrators
    if len(fold.estimator.classes_) != classes:
        raise Unsupported("one of its folds lacks a class")
    scores = first_method(fold.estimator, *(_PREFERRED or ("decision_function", "predict_proba")))
    model = import_model(fold.estimator, flow, scores)
    if fold.method == "temperature":
        return then(model, _tempered(float(curves[0].beta_), classes, scores, model))
    final: Model
    if fold.method == "sigmoid":
        slopes, offsets = (written_out([getattr(curve, name) for curve in curves]) for name in ("a_", "b_"))
        final = Link("logistic", scale=-slopes, shift=-offsets)
        if _PREFERRED and scores == "predict_proba":
            final = after(_logits("logit", len(curves), model), final)
    else:
        inputs = tuple(written_out(curve.X_thresholds_) for curve in curves)
        final = after(
            Interpolate(inputs, tuple(written_out(curve.y_thresholds_) for curve in curves)), Link("share")
        )
    return then(model, final, skip=int(classes == 2 and scores == "predict_proba"))


@takes("codes", "csr", "raw")
def calibrated(fitted: Any, flow: Flow, method: Method) -> Model:
    if any(
        getattr(fold.estimator, "decision_function_shape", "") == "ovo"
        for fold in fitted.calibrated_classifiers_
    ):
        raise Unsupported("it calibrates scores of pairs as if they were of classes")
    folds = [_fold(fold, flow) for fold in fitted.calibrated_classifiers_]
    return folds[0] if len(folds) == 1 else mean(folds)

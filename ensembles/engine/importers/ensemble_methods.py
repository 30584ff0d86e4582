"""scikit-learn's voting, stacking, one-vs-rest, bagging and AdaBoost.

Where bagging or AdaBoost holds decision trees, all of them become a single `Trees` step.
"""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ensembles.engine.flow import Flow, FlowColumn, Matrix, Unsupported
from ensembles.engine.importers import import_model, takes, type_name
from ensembles.engine.importers.column_tools import MAX_DENSE_SCALING_WIDTH, as_matrix, select
from ensembles.engine.importers.forests import leaf_values, sum_trees
from ensembles.engine.importers.linear import as_float64, precision, scores_link
from ensembles.engine.importers.supported import MODELS
from ensembles.engine.importers.wrappers import first_method, with_threshold
from ensembles.engine.step import Method, Model
from ensembles.engine.steps.compose import checked, piped
from ensembles.engine.steps.conversions import require_numbers
from ensembles.engine.steps.links import Link
from ensembles.engine.steps.meta_estimators import (
    SeparateVotes,
    Stacked,
    VoteLookup,
    WeightedMedian,
    WeightedSum,
    stack,
    weighted_mean,
)
from ensembles.engine.steps.network import linear

_TREES = {
    f"sklearn.{kind}Tree{task}" for kind in ("Decision", "Extra") for task in ("Classifier", "Regressor")
}


def _all_trees(estimators: list[Any]) -> bool:
    return all(type_name(m) in _TREES and getattr(m, "is_categorical_", None) is None for m in estimators)


def _one_hot(estimator: Any, classes: int) -> Matrix:
    """For each class of an inner estimator, which was fitted on encoded labels, its one-hot row."""
    labels = np.asarray(estimator.classes_)
    if labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(classes)).all():
        raise Unsupported("one of its estimators has labels of its own")
    return np.asarray(np.eye(classes)[labels.astype(np.int64)])


@takes("codes", "csr", "raw")
def voting(fitted: Any, flow: Flow, method: Method) -> Model:
    estimators, weights = fitted.estimators_, fitted._weights_not_none
    kind = getattr(fitted, "voting", None)
    models = [
        import_model(estimator, flow, "predict_proba" if kind == "soft" else "predict")
        for estimator in estimators
    ]
    if kind != "hard":
        return weighted_mean(models, weights)
    lookups = (
        VoteLookup(model, _one_hot(m, len(fitted.classes_)))
        for model, m in zip(models, estimators, strict=True)
    )
    return WeightedSum(tuple(lookups), tuple(map(float, weights or [1] * len(estimators))), 1.0)


@takes("codes", "csr", "raw")
def stacking(fitted: Any, flow: Flow, method: Method) -> Model:
    if isinstance(getattr(fitted, "_label_encoder", None), list):
        raise Unsupported("it predicts several targets")
    models, skips = [], []
    methods = [each for each in fitted.stack_method_ if each != "drop"]
    for estimator, each in zip(fitted.estimators_, methods, strict=True):
        model = import_model(estimator, flow, each)
        if each == "predict" and is_classifier(estimator):
            model = VoteLookup(model, as_float64(estimator.classes_).reshape(-1, 1))
        models.append(model)
        skips.append(int(each == "predict_proba" and len(fitted.classes_) == 2))
    width = fitted.final_estimator_.n_features_in_
    joined = Flow.numbers(width)
    if fitted.passthrough:
        require_numbers(flow)
        columns = (FlowColumn(),) * (width - flow.width) + flow.columns
        joined = Flow(columns, sparse=flow.sparse, csr=flow.csr, projected=flow.projected)
    final = import_model(fitted.final_estimator_, joined, method)
    return Stacked(tuple(models), tuple(skips), final, bool(fitted.passthrough))


def _stack_binary_models(estimators: list[Any], flow: Flow, method: Method, final: Model) -> Model:
    """Run `final` on one column for each binary estimator: its score for its own class."""
    models = tuple(import_model(estimator, flow, method) for estimator in estimators)
    return Stacked(models, (int(method == "predict_proba"),) * len(models), final)


@takes("codes", "csr", "raw")
def one_vs_rest(fitted: Any, flow: Flow, method: Method) -> Model:
    estimators = fitted.estimators_
    if fitted.multilabel_ or not is_classifier(estimators[0]):
        raise Unsupported("it predicts several targets, or holds regressors")
    scores = first_method(estimators[0], "decision_function", "predict_proba")
    if len(estimators) == 1:
        return with_threshold(
            estimators[0], flow, method, scores, math.nextafter(0.5 * (scores == "predict_proba"), 1)
        )
    if all(
        type_name(m) in MODELS["linear:classifier"] and getattr(m, "loss", "") != "modified_huber"
        for m in estimators
    ):
        require_numbers(flow)
        weights = np.column_stack([as_float64(estimator.coef_).ravel() for estimator in estimators])
        link = scores_link(method, "logistic", precision(flow, estimators[0].coef_))
        return piped(
            linear(flow, weights, [np.ravel(estimator.intercept_)[0] for estimator in estimators]), link
        )
    if method != "predict_proba":
        return _stack_binary_models(estimators, flow, scores, Link(rule=">"))
    model = _stack_binary_models(estimators, flow, method, Link("ratio", ">"))
    return (
        model
        if scores == method
        else SeparateVotes(model, _stack_binary_models(estimators, flow, scores, Link(rule=">")))
    )


def _bagged(estimator: Any, features: Any, flow: Flow, method: Method, classes: int) -> Model:
    if flow.csr and flow.width > MAX_DENSE_SCALING_WIDTH and (np.diff(features) <= 0).any():
        raise Unsupported("it shuffles sparse columns")
    step, flow = select(flow, features.tolist())
    if method != "predict_proba":
        return piped(step, import_model(estimator, flow, method))
    places = _one_hot(estimator, classes)
    if not hasattr(estimator, "predict_proba"):
        return piped(step, VoteLookup(import_model(estimator, flow, "predict"), places))
    model = piped(step, import_model(estimator, flow, method))
    return (
        model
        if len(places) == classes
        else stack(model, piped(linear(Flow.numbers(len(places)), places), Link()))
    )


@takes("codes", "csr")
def bagging(fitted: Any, flow: Flow, method: Method) -> Model:
    estimators, features, flow = fitted.estimators_, fitted.estimators_features_, as_matrix(flow)
    classes = getattr(fitted, "n_classes_", 0)
    if _all_trees(estimators):
        values = [
            leaf_values(tree) @ _one_hot(tree, classes) if classes else leaf_values(tree)
            for tree in estimators
        ]
        return piped(sum_trees(estimators, values, flow, columns=features, divisor=len(estimators)), Link())

    def averaged(method: Method) -> Model:
        return weighted_mean(
            [_bagged(m, f, flow, method, classes) for m, f in zip(estimators, features, strict=True)]
        )

    if method == "decision_function":
        return SeparateVotes(averaged(method), averaged("predict_proba"))
    return averaged("predict_proba" if classes else "predict")


@takes("codes", "csr")
def adaboost_classifier(fitted: Any, flow: Flow, method: Method) -> Model:
    estimators, classes, flow = fitted.estimators_, fitted.n_classes_, as_matrix(flow)
    if classes < 2:
        raise Unsupported("it knows only one class")
    tables = []
    for estimator, weight in zip(estimators, fitted.estimator_weights_, strict=False):
        voted = np.asarray(estimator.classes_)[:, None] == fitted.classes_
        table = np.where(voted, weight, -1 / (classes - 1) * weight)
        tables.append(table if classes > 2 else table[:, 1:] - table[:, :1])
    link = scores_link(method, "logistic", "float64")
    if classes > 2 and method == "predict_proba":
        link = Link("softmax", ">", np.full(classes, 1 / (classes - 1)))
    total = float(fitted.estimator_weights_.sum())
    if _all_trees(estimators):
        values = [
            table[leaf_values(tree).argmax(axis=1)] for tree, table in zip(estimators, tables, strict=True)
        ]
        return piped(sum_trees(estimators, values, flow, allow_nan=False, divisor=total), link)
    lookups = tuple(
        VoteLookup(import_model(m, flow, "predict"), t) for m, t in zip(estimators, tables, strict=True)
    )
    return checked(stack(WeightedSum(lookups, (1.0,) * len(lookups), total), link), flow)


@takes("codes", "csr")
def adaboost_regressor(fitted: Any, flow: Flow, method: Method) -> Model:
    estimators, flow = fitted.estimators_, as_matrix(flow)
    median = WeightedMedian(as_float64(fitted.estimator_weights_[: len(estimators)]))
    if _all_trees(estimators):
        values = [leaf_values(tree) for tree in estimators]
        return piped(
            sum_trees(estimators, values, flow, allow_nan=False, outputs=np.arange(len(estimators))), median
        )
    models = tuple(import_model(estimator, flow, method) for estimator in estimators)
    return checked(Stacked(models, (0,) * len(models), median), flow)

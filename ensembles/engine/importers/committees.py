"""Voting, stacking, one-vs-rest, bagging and AdaBoost. Decision trees inside them become one `Trees` step."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ensembles.engine.blends import Ballot, Blend, Median, Overruled, Stacked, mean, then
from ensembles.engine.compose import after, checked
from ensembles.engine.flow import Column, Flow, Matrix, Unsupported
from ensembles.engine.forms import require_numbers
from ensembles.engine.importers import import_model, takes, type_name
from ensembles.engine.importers.forests import leaf_values, summed
from ensembles.engine.importers.lanes import WIDEST_LANES, as_matrix, select
from ensembles.engine.importers.linear import precision, scores_link, written_out
from ensembles.engine.importers.table import MODELS
from ensembles.engine.importers.wrappers import cut_at, first_method
from ensembles.engine.link import Link
from ensembles.engine.network import linear
from ensembles.engine.step import Method, Model

_TREES = {
    f"sklearn.{kind}Tree{task}" for kind in ("Decision", "Extra") for task in ("Classifier", "Regressor")
}


def _all_trees(members: list[Any]) -> bool:
    return all(type_name(m) in _TREES and getattr(m, "is_categorical_", None) is None for m in members)


def _one_hot(member: Any, classes: int) -> Matrix:
    """For each class of a member that was fitted on encoded labels, a row with a 1 in that class's place."""
    labels = np.asarray(member.classes_)
    if labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(classes)).all():
        raise Unsupported("one of its members has labels of its own")
    return np.asarray(np.eye(classes)[labels.astype(np.int64)])


@takes("codes", "csr", "raw")
def voting(fitted: Any, flow: Flow, method: Method) -> Model:
    members, weights = fitted.estimators_, fitted._weights_not_none
    kind = getattr(fitted, "voting", None)
    models = [
        import_model(member, flow, "predict_proba" if kind == "soft" else "predict") for member in members
    ]
    if kind != "hard":
        return mean(models, weights)
    ballots = (
        Ballot(model, _one_hot(m, len(fitted.classes_))) for model, m in zip(models, members, strict=True)
    )
    return Blend(tuple(ballots), tuple(map(float, weights or [1] * len(members))), 1.0)


@takes("codes", "csr", "raw")
def stacking(fitted: Any, flow: Flow, method: Method) -> Model:
    if isinstance(getattr(fitted, "_label_encoder", None), list):
        raise Unsupported("it predicts several targets")
    models, skips = [], []
    methods = [each for each in fitted.stack_method_ if each != "drop"]
    for member, each in zip(fitted.estimators_, methods, strict=True):
        model = import_model(member, flow, each)
        if each == "predict" and is_classifier(member):
            model = Ballot(model, written_out(member.classes_).reshape(-1, 1))
        models.append(model)
        skips.append(int(each == "predict_proba" and len(fitted.classes_) == 2))
    width = fitted.final_estimator_.n_features_in_
    joined = Flow.numbers(width)
    if fitted.passthrough:
        require_numbers(flow)
        joined = Flow((Column(),) * (width - flow.width) + flow.columns, sparse=flow.sparse, csr=flow.csr)
    final = import_model(fitted.final_estimator_, joined, method)
    return Stacked(tuple(models), tuple(skips), final, bool(fitted.passthrough))


def _against_rest(members: list[Any], flow: Flow, method: Method, final: Model) -> Model:
    """`final` answers each member's score for its own class."""
    models = tuple(import_model(member, flow, method) for member in members)
    return Stacked(models, (int(method == "predict_proba"),) * len(models), final)


@takes("codes", "csr", "raw")
def one_vs_rest(fitted: Any, flow: Flow, method: Method) -> Model:
    members = fitted.estimators_
    if fitted.multilabel_ or not is_classifier(members[0]):
        raise Unsupported("it predicts several targets, or holds regressors")
    scores = first_method(members[0], "decision_function", "predict_proba")
    if len(members) == 1:
        return cut_at(members[0], flow, method, scores, math.nextafter(0.5 * (scores == "predict_proba"), 1))
    if all(
        type_name(m) in MODELS["linear:classifier"] and getattr(m, "loss", "") != "modified_huber"
        for m in members
    ):
        require_numbers(flow)
        weights = np.column_stack([written_out(member.coef_).ravel() for member in members])
        link = scores_link(method, "logistic", precision(flow, members[0].coef_))
        return after(linear(flow, weights, [np.ravel(member.intercept_)[0] for member in members]), link)
    if method != "predict_proba":
        return _against_rest(members, flow, scores, Link(rule=">"))
    model = _against_rest(members, flow, method, Link("ratio", ">"))
    return (
        model if scores == method else Overruled(model, _against_rest(members, flow, scores, Link(rule=">")))
    )


def _bagged(member: Any, features: Any, flow: Flow, method: Method, classes: int) -> Model:
    if flow.csr and flow.width > WIDEST_LANES and (np.diff(features) <= 0).any():
        raise Unsupported("it shuffles sparse columns")
    step, flow = select(flow, features.tolist())
    if method != "predict_proba":
        return after(step, import_model(member, flow, method))
    places = _one_hot(member, classes)
    if not hasattr(member, "predict_proba"):
        return after(step, Ballot(import_model(member, flow, "predict"), places))
    model = after(step, import_model(member, flow, method))
    return (
        model
        if len(places) == classes
        else then(model, after(linear(Flow.numbers(len(places)), places), Link()))
    )


@takes("codes", "csr")
def bagging(fitted: Any, flow: Flow, method: Method) -> Model:
    members, features, flow = fitted.estimators_, fitted.estimators_features_, as_matrix(flow)
    classes = getattr(fitted, "n_classes_", 0)
    if _all_trees(members):
        values = [
            leaf_values(tree) @ _one_hot(tree, classes) if classes else leaf_values(tree) for tree in members
        ]
        return after(summed(members, values, flow, columns=features, divisor=len(members)), Link())

    def averaged(method: Method) -> Model:
        return mean([_bagged(m, f, flow, method, classes) for m, f in zip(members, features, strict=True)])

    if method == "decision_function":
        return Overruled(averaged(method), averaged("predict_proba"))
    return averaged("predict_proba" if classes else "predict")


@takes("codes", "csr")
def boosted_classes(fitted: Any, flow: Flow, method: Method) -> Model:
    members, classes, flow = fitted.estimators_, fitted.n_classes_, as_matrix(flow)
    if classes < 2:
        raise Unsupported("it knows only one class")
    tables = []
    for member, weight in zip(members, fitted.estimator_weights_, strict=False):
        voted = np.asarray(member.classes_)[:, None] == fitted.classes_
        table = np.where(voted, weight, -1 / (classes - 1) * weight)
        tables.append(table if classes > 2 else table[:, 1:] - table[:, :1])
    link = scores_link(method, "logistic", "float64")
    if classes > 2 and method == "predict_proba":
        link = Link("softmax", ">", np.full(classes, 1 / (classes - 1)))
    total = float(fitted.estimator_weights_.sum())
    if _all_trees(members):
        values = [
            table[leaf_values(tree).argmax(axis=1)] for tree, table in zip(members, tables, strict=True)
        ]
        return after(summed(members, values, flow, allow_nan=False, divisor=total), link)
    ballots = tuple(Ballot(import_model(m, flow, "predict"), t) for m, t in zip(members, tables, strict=True))
    return checked(then(Blend(ballots, (1.0,) * len(ballots), total), link), flow)


@takes("codes", "csr")
def boosted_numbers(fitted: Any, flow: Flow, method: Method) -> Model:
    members, flow = fitted.estimators_, as_matrix(flow)
    median = Median(written_out(fitted.estimator_weights_[: len(members)]))
    if _all_trees(members):
        values = [leaf_values(tree) for tree in members]
        return after(summed(members, values, flow, allow_nan=False, outputs=np.arange(len(members))), median)
    models = tuple(import_model(member, flow, method) for member in members)
    return checked(Stacked(models, (0,) * len(models), median), flow)

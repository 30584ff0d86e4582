"""Custom models that have `predict` and no `classes_`: whether they give labels, and which.

Such a model may be a regressor or a classifier. Served as a regressor, a classifier's labels would be
averaged, so whole numbers are taken for quantities only where there is evidence for that.
"""

from typing import Any

import numpy as np

from ensembles.data.schema import Label, Labels, fold_name
from ensembles.data.table import Floats, Table
from ensembles.errors import listed
from ensembles.members.expect import PREDICTION
from ensembles.members.inputs.dtypes import label_of
from ensembles.members.introspection import is_custom, parts
from ensembles.members.messages import unusable
from ensembles.members.native import NativeMember
from ensembles.members.recipe import MemberRecipe
from ensembles.members.smoke_checks import answered_rows, attempt

MAX_CLASSES = 20  # more distinct whole numbers than this are quantities


def may_give_labels(model: Any) -> bool:
    is_unlabelled = is_custom(model) and not len(getattr(model, "classes_", ()))
    return is_unlabelled and _declared_task(model) != "regressor"


def _declared_task(model: Any) -> str | None:
    """What the class says of itself in one of scikit-learn's ways."""
    bases = {base.__name__ for base in type(model).__mro__}
    if "RegressorMixin" in bases or "ClassifierMixin" in bases:
        return "regressor" if "RegressorMixin" in bases else "classifier"
    return getattr(model, "_estimator_type", None)


class AsNumbers:
    """Stands in for the model until its task is known. It gives a number for each label, and notes them."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.given: list[Label] = []

    def predict(self, rows: Any) -> Floats:
        import pandas as pd

        answers = np.asarray(self.model.predict(rows))
        self.given += map(label_of, answers.ravel().tolist())
        try:
            return answers.astype(np.float64)
        except ValueError:
            hashes: Floats = pd.util.hash_array(answers.astype(str).astype(object).ravel()) % 1009
            return hashes.reshape(answers.shape).astype(np.float64)


def classes_of(
    member: NativeMember, rows: Table, recipe: MemberRecipe
) -> tuple[tuple[Label, ...], tuple[Label, ...]] | None:
    """The classes, and the label that `predict` gives for each, or None for a regressor."""
    stand_in = member.steps[-1]
    model = stand_in.model
    stand_in.given.clear()
    if isinstance(attempt(member, rows), Exception):
        answered_rows(member, rows)
    given = set(stand_in.given)
    is_whole = all(not isinstance(label, float) or label.is_integer() for label in given)
    if recipe.classes and is_whole:
        return tuple(recipe.classes), _labels_of(tuple(recipe.classes), given)
    if not is_whole or hasattr(model, "fit_predict") or hasattr(model, "cluster_centers_"):
        return None
    recipe.hints.readings.used_data = True
    are_numbers = all(type(label) in (int, float) for label in given)
    may_regress = are_numbers and _declared_task(model) is None and not hasattr(model, "predict_proba")
    for labels, why in _evidence(model, recipe):
        is_fractional = any(isinstance(label, float) and not label.is_integer() for label in labels)
        if may_regress and (is_fractional or len(labels | given) > MAX_CLASSES):
            return None
        known = Labels(list(labels))
        if len(labels) > 1 and all(known.find(label) is not None for label in given):
            # The model's own spelling counts, since CSV turns "1" into 1.
            own = {known.find(label): label for label in given}
            spelling = str if all(isinstance(label, str) for label in given) else label_of
            classes = tuple(sorted((own.get(i, spelling(c)) for i, c in enumerate(labels)), key=_in_order))
            if not _columns_follow(model, member, rows, classes):
                return None
            recipe.hints.readings.note("classes", f"is a classifier of {listed(classes)}", why)
            return classes, classes
    if may_regress and len(given) > MAX_CLASSES:
        return None
    if all(isinstance(label, bool) for label in given):
        return (False, True), (False, True)
    regressor = " If it is a regressor, give the definition `data`, or derive it from RegressorMixin."
    raise unusable(
        f"({type(model).__name__}) predicts {listed(sorted(given, key=_in_order), 6)}, which look like "
        f"labels, and has no `classes_`. List all its classes under `classes`."
        + (regressor if may_regress else ""),
        "missing_key",
    )


def _labels_of(classes: tuple[Label, ...], given: set[Label]) -> tuple[Label, ...]:
    """`classes` lists the labels themselves, or else names those of a model that predicts 0, 1, …."""
    if given <= set(classes):
        return classes
    if given <= set(range(len(classes))):
        return tuple(range(len(classes)))
    raise unusable(
        f"predicts {listed(sorted(given, key=_in_order), 6)}, and `classes` lists {listed(classes)}. "
        "List every label that it gives, or the names of 0, 1, … in order.",
        "bad_member_key",
    )


def _evidence(model: Any, recipe: MemberRecipe) -> list[tuple[set[Label], str]]:
    """Sets of labels that the model may have, each with its source."""
    found = []
    inner = {tuple(map(label_of, own)) for part in parts(model) if len(own := _own_classes(part))}
    labels, answered = recipe.hints.labels, recipe.hints.answered
    if labels is not None:
        found.append((set(map(label_of, labels.dropna().unique())), "the target of `data` has those"))
    if len(inner) == 1 and not found:
        found.append((set(inner.pop()), "a model inside it has those"))
    names = [] if answered is None else [n for n in answered.columns if fold_name(n) == PREDICTION]
    if names:
        found.append((set(map(label_of, answered[names[0]].dropna().unique())), "`expect` has those"))
    return found


def _own_classes(part: Any) -> Any:
    return getattr(part, "classes_", ()) if hasattr(part, "predict") else ()


def _columns_follow(model: Any, member: NativeMember, rows: Table, classes: tuple[Label, ...]) -> bool:
    """Whether the columns of `predict_proba`, if there is one, are the sorted classes, as `predict` shows."""
    if not hasattr(model, "predict_proba"):
        return True
    try:
        for _, given, _ in member.feed.batches(rows, member.example):
            for step in member.steps[:-1]:
                given = step.transform(given)
            likeliest = np.array(classes, dtype=object)[np.asarray(model.predict_proba(given)).argmax(axis=1)]
            if (likeliest != np.ravel(model.predict(given))).any():
                return False
    except Exception:
        return False
    return True


def _in_order(label: Label) -> tuple[bool, Any]:
    return isinstance(label, str), label

"""Makes the native member of a recipe: finds what it takes and gives, and checks that it answers."""

from typing import Any, NamedTuple

import numpy as np

from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Label
from ensembles.data.table import Table
from ensembles.errors import BuildError, listed
from ensembles.members import probing, smoke_checks
from ensembles.members.inputs.column_types import require_known_columns
from ensembles.members.inputs.converter import Form
from ensembles.members.inputs.infer import declared_names, inputs_of
from ensembles.members.inputs.missing_keys import require_keys
from ensembles.members.introspection import cause, is_custom, parts
from ensembles.members.label_models import AsNumbers, classes_of, may_give_labels
from ensembles.members.libraries import adapter_of
from ensembles.members.member import Gives, Output
from ensembles.members.messages import unusable
from ensembles.members.missing_values import with_missing_values
from ensembles.members.native import NativeMember
from ensembles.members.recipe import MemberRecipe
from ensembles.members.thread_limits import quiet_single_thread
from ensembles.members.type_trials import with_types
from ensembles.members.widths import with_widths


class Tested(NamedTuple):
    recipe: MemberRecipe
    member: NativeMember
    real: Table | None  # a sample of `data`, if there is any
    answered: Table  # some rows that the member has answered


@quiet_single_thread()
def smoke_test(recipe: MemberRecipe) -> Tested:
    steps, frame = recipe.steps, recipe.hints.rows
    if declared := declared_names(steps, recipe.hints):
        member = _native_member(recipe, *declared)
    else:
        recipe.hints.readings.used_data = True
        member = probing.find_columns(
            steps, recipe.hints, lambda names: _native_member(recipe, names, "frame")
        )
    names = [*(declared[0] if declared else member.schema.names), *(() if frame is None else map(str, frame))]
    require_known_columns(names, recipe.hints)
    member = with_missing_values(with_widths(member, recipe.hints), recipe.hints)
    real = smoke_checks.real_rows(member.schema, frame)
    if real is None:
        require_keys(member.schema, recipe.hints)
    found = smoke_checks.answered_rows(member, real)
    if isinstance(found, Exception):
        known = "any row of `data`" if real else "a made-up row. If that is why, give the definition `data`"
        raise unusable(f"({member.type}) fails with {cause(found)}, on {known}.", "member_fails")
    table, output = found
    if may_give_labels(steps[-1]):
        member = _with_task(member, recipe, table if real is None else real)
        if isinstance(answer := smoke_checks.attempt(member, table), Exception):
            raise unusable(f"({member.type}) fails as a classifier, with {cause(answer)}.", "member_fails")
        output = answer
    smoke_checks.require_output_width(member, output)
    if any(is_custom(part) or adapter_of(part).may_mix_rows for part in parts(steps)):
        smoke_checks.require_independent_rows(member, table, output)
    if real is not None and not isinstance(smoke_checks.attempt(member, member.example), Output):
        member = smoke_checks.with_example_like(member, real)
    if not isinstance(smoke_checks.attempt(member, member.example), Output):
        member = smoke_checks.with_example(member, table[:1], is_real=real is not None)
    return Tested(recipe, member, real, table)


def _native_member(recipe: MemberRecipe, names: list[str], form: Form) -> NativeMember:
    schema, feed, custom = inputs_of(recipe.steps, names, form, recipe.hints)
    model = recipe.steps[-1]
    classes = None if may_give_labels(model) else _classes(recipe)
    member = NativeMember(
        key=recipe.key,
        digest=recipe.digest,
        type=adapter_of(model).type_name(model),
        schema=schema,
        classes=classes,
        gives="numbers" if classes is None else _gives(model, len(classes), recipe.method),
        why=None,
        cost=native_cost(recipe.steps),
        source=recipe.source,
        feed=feed,
        example=from_rows(schema, [[column.example for column in schema.inputs]]),
        output=recipe.output,
    ).with_steps([*recipe.steps[:-1], AsNumbers(model)] if may_give_labels(model) else recipe.steps)
    return with_types(member, custom, recipe.hints)


def _with_task(member: NativeMember, recipe: MemberRecipe, rows: Table) -> NativeMember:
    """The member of a model that does not say whether it classifies, once it has answered these rows."""
    model = recipe.steps[-1]
    if not (found := classes_of(member, rows, recipe)):
        _require_regressor(model, recipe)
        return member.with_steps(recipe.steps)
    if recipe.output:
        raise _output_of_classifier(model)
    classes, labels = found
    gives = _gives(model, len(classes), recipe.method)
    return member.with_steps(recipe.steps, classes=classes, labels=labels, gives=gives)


def _output_of_classifier(model: Any) -> BuildError:
    problem = f"({type(model).__name__}) is a classifier, and `output` is for regressors. Remove it."
    return unusable(problem, "bad_member_key")


def _gives(model: Any, classes: int, method: str | None) -> Gives:
    # One-vs-one scores belong to pairs of classes, so they cannot serve as a score for each class.
    one_vs_one = classes > 2 and getattr(model, "decision_function_shape", None) == "ovo"
    if method in (None, "predict_proba") and hasattr(model, "predict_proba"):
        return "probabilities"
    has_scores = hasattr(model, "decision_function") and not one_vs_one
    if method == "decision_function" or (not method and has_scores):
        return "scores"
    return "labels"


def _classes(recipe: MemberRecipe) -> tuple[Label, ...] | None:
    model, names = recipe.steps[-1], recipe.classes
    kind, trained = type(model).__name__, getattr(model, "classes_", None)
    if trained is None or not len(trained):
        _require_regressor(model, recipe)
        return None
    if recipe.output:
        raise _output_of_classifier(model)
    own = [label.item() if isinstance(label, np.generic) else label for label in trained]
    if not all(isinstance(label, Label) for label in own):
        raise unusable(
            f"({kind}) predicts several targets, or labels that JSON cannot hold. Train it on one."
        )
    if names is None:
        return tuple(own)
    if all(not isinstance(label, str) and label in range(len(names)) for label in own):
        return tuple(names[int(label)] for label in own)
    if set(own) <= set(names):
        return tuple(own)
    raise unusable(
        f"was trained on the classes {listed(own)}, and `classes` names those of a model trained on 0, 1, …. "
        "Remove it.",
        "bad_member_key",
    )


def _require_regressor(model: Any, recipe: MemberRecipe) -> None:
    kind = type(model).__name__
    if hasattr(model, "fit_predict") or hasattr(model, "cluster_centers_"):
        raise unusable(f"({kind}) finds clusters or outliers. A member is a classifier or a regressor.")
    if hasattr(model, "predict_proba"):
        raise unusable(
            f"({kind}) gives probabilities but has no `classes_`. List them, in order, under `classes`."
        )
    if recipe.classes:
        raise unusable(f"({kind}) is a regressor, so it has no `classes`. Remove them.", "bad_member_key")


def native_cost(steps: list[Any]) -> float:
    """Estimate a native model's cost from its size, since a library's operations cannot be counted."""
    cost = 500.0
    for part in parts(steps):
        attributes = getattr(part, "__dict__", {})
        cost += 100 + sum(value.size for value in attributes.values() if isinstance(value, np.ndarray)) / 4
        if isinstance(estimators := attributes.get("n_estimators"), int):
            cost += 20 * estimators
    return cost

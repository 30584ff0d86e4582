"""Makes the native member of a recipe: finds what it takes and gives, and checks that it answers."""

from typing import Any, NamedTuple

import numpy as np

from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Label
from ensembles.data.table import Table
from ensembles.errors import listed
from ensembles.members import probing, smoke_checks
from ensembles.members.inputs.converter import Form
from ensembles.members.inputs.infer import declared_names, inputs_of
from ensembles.members.inputs.missing_keys import require_keys
from ensembles.members.introspection import cause, is_custom, names_of, parts
from ensembles.members.libraries import adapter_of
from ensembles.members.libraries.scikit_learn import other_version_error
from ensembles.members.member import Gives, Output
from ensembles.members.messages import unusable
from ensembles.members.native import NativeMember
from ensembles.members.recipe import MemberRecipe
from ensembles.members.thread_limits import quiet_single_thread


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
            _candidates(recipe), lambda names: _native_member(recipe, names, "frame"), frame
        )
    real = smoke_checks.real_rows(member.schema, frame)
    if real is None:
        require_keys(member.schema, recipe.hints)
    found = smoke_checks.answered_rows(member, real)
    if isinstance(found, Exception):
        if recipe.other_version:
            raise other_version_error(recipe.other_version, cause(found))
        known = "any row of `data`" if real else "a made-up row. If that is why, give the definition `data`"
        raise unusable(f"({member.type}) fails with {cause(found)}, on {known}.", "member_fails")
    table, output = found
    if (
        recipe.other_version
        and member.gives == "probabilities"
        and not np.allclose(output.values.sum(axis=1), 1, 1e-3)
    ):
        raise other_version_error(recipe.other_version, "its probabilities do not sum to 1")
    smoke_checks.require_output_width(member, output)
    if any(is_custom(part) or adapter_of(part).may_mix_rows for part in parts(steps)):
        smoke_checks.require_independent_rows(member, table, output)
    if not isinstance(smoke_checks.attempt(member, member.example), Output):
        member = smoke_checks.with_example(member, table[:1], is_real=real is not None)
    return Tested(recipe, member, real, table)


def _candidates(recipe: MemberRecipe) -> list[list[str]]:
    """The lists of columns that a custom first step may take, likeliest first."""
    later = next((names for step in recipe.steps[1:] if (names := names_of(step))), None)
    parent, rows = recipe.hints.parent, recipe.hints.rows
    given = [] if rows is None else [str(name) for name in rows.columns]
    lists = [list(recipe.hints.kinds), given, later, list(parent.names) if parent else None]
    return [names for names in lists if names]


def _native_member(recipe: MemberRecipe, names: list[str], form: Form) -> NativeMember:
    schema, feed, custom = inputs_of(recipe.steps, names, form, recipe.hints)
    classes = _classes(recipe)
    member = NativeMember(
        key=recipe.key,
        digest=recipe.digest,
        type=adapter_of(recipe.steps[-1]).type_name(recipe.steps[-1]),
        schema=schema,
        classes=classes,
        gives="numbers" if classes is None else _gives(recipe.steps[-1], len(classes), recipe.method),
        why=None,
        cost=native_cost(recipe.steps),
        source=recipe.source,
        feed=feed,
        example=from_rows(schema, [[column.example for column in schema.inputs]]),
        output=recipe.output,
    ).with_steps(recipe.steps)
    if not custom:
        return member
    member = probing.with_text_or_dates(member)
    return probing.with_integers(member, custom, smoke_checks.real_rows(member.schema, recipe.hints.rows))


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
        raise unusable(
            f"({kind}) is a classifier, and `output` is for regressors. Remove it.", "bad_member_key"
        )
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
        raise unusable(f"({kind}) gives probabilities but has no `classes_`. Set that attribute in `fit`.")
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

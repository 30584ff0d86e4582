"""Builds a Member from a definition's entry, or from a fitted model in memory.

Either is first turned into a `MemberRecipe`. The model is then smoke-tested in its own library, and compiled
as far as the engine gives the same answers.
"""

import hashlib
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Label
from ensembles.data.table import Table
from ensembles.errors import BuildError, listed
from ensembles.files import digest_of, is_digest
from ensembles.members import probing, smoke_checks
from ensembles.members.compiled import CompiledMember
from ensembles.members.formats import clear_file_cache, load_saved
from ensembles.members.inputs.converter import Form
from ensembles.members.inputs.dummies import dummies_for
from ensembles.members.inputs.infer import ColumnHints, declared_names, inputs_of
from ensembles.members.inputs.missing_keys import require_keys
from ensembles.members.introspection import cause, is_custom, names_of, parts
from ensembles.members.libraries import adapter_of
from ensembles.members.libraries.scikit_learn import other_version_error
from ensembles.members.member import Gives, Loading, Member, Output
from ensembles.members.messages import naming_member, unusable
from ensembles.members.native import METHODS, ModelSource, NativeMember
from ensembles.members.source import FileSource, classes_in, fitted_steps, require_no_transformers
from ensembles.members.spec import MemberSpec
from ensembles.members.thread_limits import quiet_single_thread, with_serving_settings


@dataclass(frozen=True)
class MemberRecipe:
    """Everything about a member that does not come from running it."""

    steps: list[Any]
    hints: ColumnHints
    key: str
    digest: str
    source: ModelSource | None
    classes: Sequence[Label] | None = None
    method: str | None = None  # the one to call, if not the most informative that the model has
    output: str | None = None
    other_version: str | None = None  # of the scikit-learn that saved it, if that is not the installed one


def member_key(spec: MemberSpec, loading: Loading) -> str:
    """What `load_member` would give as the key, without opening the model."""
    classes = _digest(spec.classes, loading) if isinstance(spec.classes, str) else spec.classes
    files = [_digest(file, loading) for file in (spec.path, *spec.before)]
    keys = [classes, spec.columns or None, spec.key, spec.dummies or None, spec.output, spec.dtype]
    return hashlib.sha256(json.dumps([files, keys]).encode()).hexdigest()


def load_member(name: str, spec: MemberSpec, loading: Loading, *, rows: Any = None) -> Member:
    """The member that a definition describes. `rows` is `data` as a pandas frame."""
    with naming_member(name), quiet_single_thread():
        recipe = read_recipe(spec, loading, rows)
        clear_file_cache()
        return build_member(recipe)


def read_recipe(spec: MemberSpec, loading: Loading, rows: Any) -> MemberRecipe:
    classes = classes_in(spec.classes, loading) if isinstance(spec.classes, str) else spec.classes
    columns = tuple(spec.columns) if spec.columns else None
    source = FileSource(spec.path, spec.key, tuple(spec.before), columns)
    steps = with_serving_settings(source.steps(loading), in_place=True)
    saved = load_saved(spec.path, loading)
    if "before" not in spec.model_fields_set and len(steps) == 1:
        require_no_transformers(saved.model, loading.shown(spec.path))
    if spec.dummies:
        dummies = dummies_for(spec.dummies, steps, names_of(steps[0]) or columns, rows)
        source, steps = replace(source, dummies=dummies), [dummies, *steps]
    trained = getattr(steps[-1], "classes_", ())
    if classes and not isinstance(spec.classes, str) and len(trained) not in (0, len(classes)):
        raise unusable(f"has {len(trained)} classes, and `classes` lists {len(classes)}.", "bad_member_key")
    # With `dummies` or `before`, `columns` has already been used to name the model's own array.
    named = (spec.dummies or spec.before) and names_of(steps[0])
    hints = ColumnHints(None if named else columns, None, rows, saved.columns, spec.dtype)
    key, digest = member_key(spec, loading), _digest(spec.path, loading)
    return MemberRecipe(steps, hints, key, digest, source, classes, None, spec.output, saved.other_version)


def member_of(
    name: str,
    model: Any,
    *,
    rows: Any = None,
    classes: Sequence[Label] | None = None,
    method: str | None = None,
    source: ModelSource | None = None,
    key: str | None = None,
    digest: str = "",
) -> Member:
    """A member from a fitted model, which is left unchanged. `source` reopens it if it is native."""
    with naming_member(name), quiet_single_thread():
        steps = with_serving_settings(fitted_steps(model), in_place=False)
        key = key or uuid.uuid4().hex
        return build_member(MemberRecipe(steps, ColumnHints(rows=rows), key, digest, source, classes, method))


def _digest(file: str, loading: Loading) -> str:
    if is_digest(file):
        return file
    try:
        return digest_of(loading.path(file))
    except OSError as error:
        raise BuildError(f"The file {file} cannot be read: {error.strerror}.", code="missing_file") from None


@quiet_single_thread()
def build_member(recipe: MemberRecipe) -> Member:
    """A compiled member if the whole model compiles, and otherwise a native one."""
    from ensembles.engine.compiler import compile_model

    member, real, tried = smoke_test(recipe)
    if len(recipe.steps) == 1 and (why := adapter_of(recipe.steps[0]).never_compiled):
        return member.with_steps(recipe.steps, why=why)
    # The compiler cannot make up values for a column of unknown kind, so it gets the rows that worked here.
    unknown = any(column.kind == "any" for column in member.schema.inputs)
    rows = tried if real is None and unknown else real
    compiled = compile_model(recipe.steps, member.schema, METHODS[member.gives], member.feed, rows)
    if compiled.program:
        common = {field.name: getattr(member, field.name) for field in fields(Member)}
        common |= {"why": None, "cost": compiled.program.cost}
        return CompiledMember(**common, program=compiled.program, output=recipe.output)
    native = recipe.steps[compiled.cut :] if compiled.front else recipe.steps[: compiled.cut or None]
    cost = _cost(native) + (part.cost if (part := compiled.front or compiled.back) else 0)
    return member.with_steps(
        recipe.steps, why=compiled.why, cost=cost, front=compiled.front, back=compiled.back, cut=compiled.cut
    )


@quiet_single_thread()
def smoke_test(recipe: MemberRecipe) -> tuple[NativeMember, Table | None, Table]:
    """The checked native member, a sample of `data` if there is any, and some rows that it has answered."""
    steps, frame = recipe.steps, recipe.hints.rows
    if declared := declared_names(steps, recipe.hints):
        member = _native_member(recipe, *declared)
    else:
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
    return member, real, table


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
        cost=_cost(recipe.steps),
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


def _cost(steps: list[Any]) -> float:
    """Estimate a native model's cost from its size, since a library's operations cannot be counted."""
    cost = 500.0
    for part in parts(steps):
        attributes = getattr(part, "__dict__", {})
        cost += 100 + sum(value.size for value in attributes.values() if isinstance(value, np.ndarray)) / 4
        if isinstance(estimators := attributes.get("n_estimators"), int):
            cost += 20 * estimators
    return cost

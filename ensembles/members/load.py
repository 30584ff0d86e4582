"""From a definition's member, or a fitted model, to a Member."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Label
from ensembles.data.table import Table
from ensembles.errors import BuildError, listed, quoted
from ensembles.files import digest_of, is_digest
from ensembles.members import smoke_checks
from ensembles.members.adapters import dummies_for
from ensembles.members.compiled import CompiledMember
from ensembles.members.feed import Form
from ensembles.members.formats import forget, load_saved
from ensembles.members.formats.onnx import OnnxModel
from ensembles.members.formats.pickles import version_problem
from ensembles.members.formats.saved import unusable
from ensembles.members.inputs import Hints, declared_names, inputs_of
from ensembles.members.introspection import cause, is_foreign, names_of, parts
from ensembles.members.member import Gives, Loading, Member, Output
from ensembles.members.missing_keys import require_keys
from ensembles.members.native import METHODS, NativeMember, Source
from ensembles.members.source import FileSource, classes_in, fitted_steps, require_no_transformers
from ensembles.members.spec import MemberSpec
from ensembles.members.thread_limits import hushed, keep_to_budget, quietly


@dataclass(frozen=True)
class Plan:
    """Everything about a member that does not come from running it."""

    steps: list[Any]
    hints: Hints
    key: str
    digest: str
    source: Source | None
    classes: Sequence[Label] | None = None
    method: str | None = None
    output: str | None = None
    version: str | None = None  # of the scikit-learn that saved it, if that is another


def member_key(spec: MemberSpec, loading: Loading) -> str:
    """What `load_member` would give as the key, without opening the model."""
    classes = _digest(spec.classes, loading) if isinstance(spec.classes, str) else spec.classes
    files = [_digest(file, loading) for file in (spec.path, *spec.before)]
    keys = [
        classes,
        spec.columns or None,
        spec.key,
        spec.dummies or None,
        spec.output,
        spec.dtype,
    ]
    return hashlib.sha256(json.dumps([files, keys]).encode()).hexdigest()


def load_member(name: str, spec: MemberSpec, loading: Loading, *, rows: Any = None) -> Member:
    """`rows` is `data` as a pandas frame."""
    with about(name), quietly():
        plan = plan_of(spec, loading, rows)
        forget()
        return make(plan)


def plan_of(spec: MemberSpec, loading: Loading, rows: Any) -> Plan:
    classes = classes_in(spec.classes, loading) if isinstance(spec.classes, str) else spec.classes
    columns = tuple(spec.columns) if spec.columns else None
    source = FileSource(spec.path, spec.key, tuple(spec.before), columns)
    steps = hushed(source.steps(loading), own=True)
    saved = load_saved(spec.path, loading)
    if "before" not in spec.model_fields_set and len(steps) == 1:
        require_no_transformers(saved.model, loading.shown(spec.path))
    if spec.dummies:
        source = replace(
            source, dummies=dummies_for(spec.dummies, steps, names_of(steps[0]) or columns, rows)
        )
        steps = [source.dummies, *steps]
    trained = getattr(steps[-1], "classes_", ())
    if classes and not isinstance(spec.classes, str) and len(trained) not in (0, len(classes)):
        raise unusable(f"has {len(trained)} classes, and `classes` lists {len(classes)}.", "bad_member_key")
    named = (spec.dummies or spec.before) and names_of(steps[0])
    hints = Hints(None if named else columns, None, rows, saved.columns, spec.dtype)
    key, digest = member_key(spec, loading), _digest(spec.path, loading)
    return Plan(steps, hints, key, digest, source, classes, None, spec.output, saved.version)


def member_of(
    name: str,
    model: Any,
    *,
    rows: Any = None,
    classes: Sequence[Label] | None = None,
    method: str | None = None,
    source: Source | None = None,
    key: str | None = None,
    digest: str = "",
) -> Member:
    """A model in memory, which is left unchanged. `source` opens it again, if it has to run natively."""
    with about(name), quietly():
        steps = hushed(fitted_steps(model), own=False)
        hints = Hints(rows=rows)
        return make(Plan(steps, hints, key or uuid.uuid4().hex, digest, source, classes, method))


@contextmanager
def about(name: str) -> Iterator[None]:
    """Problems are raised as the rest of a sentence that begins with the member."""
    try:
        yield
    except BuildError as error:
        raise BuildError(f"Member {quoted(name)} {error.message}", code=error.code, member=name) from None


def _digest(file: str, loading: Loading) -> str:
    if is_digest(file):
        return file
    try:
        return digest_of(loading.path(file))
    except OSError as error:
        raise BuildError(f"The file {file} cannot be read: {error.strerror}.", code="missing_file") from None


def make(plan: Plan) -> Member:
    from ensembles.engine.compiler import compile_model

    keep_to_budget()
    member, real, tried = try_out(plan)
    if isinstance(plan.steps[-1], OnnxModel) and len(plan.steps) == 1:
        return member.holding(plan.steps, why="ONNX Runtime runs it")
    # Made-up values for a column of unknown kind are all that such a model can be checked on.
    unknown = any(column.kind == "any" for column in member.schema.inputs)
    rows = tried if real is None and unknown else real
    done = compile_model(plan.steps, member.schema, METHODS[member.gives], member.feed, rows)
    if done.program:
        common = {field.name: getattr(member, field.name) for field in fields(Member)}
        common |= {"why": None, "cost": done.program.cost}
        return CompiledMember(**common, program=done.program, output=plan.output)
    native = plan.steps[done.cut :] if done.front else plan.steps[: done.cut or None]
    cost = _cost(native) + (part.cost if (part := done.front or done.back) else 0)
    return member.holding(plan.steps, why=done.why, cost=cost, front=done.front, back=done.back, cut=done.cut)


def try_out(plan: Plan) -> tuple[NativeMember, Table | None, Table]:
    """The member as its library runs it, the rows of `data`, and some rows that it has answered."""
    steps, frame = plan.steps, plan.hints.rows
    if declared := declared_names(steps, plan.hints):
        member = _native(plan, *declared)
    else:
        member = smoke_checks.discover(_candidates(plan), lambda names: _native(plan, names, "frame"), frame)
    real = smoke_checks.real_rows(member.schema, frame)
    if real is None:
        require_keys(member.schema, plan.hints)
    found = smoke_checks.answered(member, real)
    if isinstance(found, Exception):
        if plan.version:
            raise unusable(version_problem(plan.version, cause(found)), "other_version")
        known = "any row of `data`" if real else "a made-up row. If that is why, give the definition `data`"
        raise unusable(f"({member.type}) fails with {cause(found)}, on {known}.", "member_fails")
    table, output = found
    if (
        plan.version
        and member.gives == "probabilities"
        and not np.allclose(output.values.sum(axis=1), 1, 1e-3)
    ):
        raise unusable(version_problem(plan.version, "its probabilities do not sum to 1"), "other_version")
    smoke_checks.require_whole(member, output)
    if any(is_foreign(part) or isinstance(part, OnnxModel) for part in parts(steps)):
        smoke_checks.require_row_by_row(member, table, output)
    if not isinstance(smoke_checks.attempt(member, member.example), Output):
        member = smoke_checks.with_example(member, table[:1], made_up=real is None)
    return member, real, table


def _candidates(plan: Plan) -> list[list[str]]:
    later = next((names for step in plan.steps[1:] if (names := names_of(step))), None)
    like, rows = plan.hints.like, plan.hints.rows
    given = [] if rows is None else [str(name) for name in rows.columns]
    lists = [list(plan.hints.kinds), given, later, list(like.names) if like else None]
    return [names for names in lists if names]


def _native(plan: Plan, names: list[str], form: Form) -> NativeMember:
    schema, feed, opaque = inputs_of(plan.steps, names, form, plan.hints)
    classes = _classes(plan)
    member = NativeMember(
        key=plan.key,
        digest=plan.digest,
        type="ONNX" if isinstance(plan.steps[-1], OnnxModel) else type(plan.steps[-1]).__name__,
        schema=schema,
        classes=classes,
        gives="numbers" if classes is None else _gives(plan.steps[-1], len(classes), plan.method),
        why=None,
        cost=_cost(plan.steps),
        source=plan.source,
        feed=feed,
        example=from_rows(schema, [[column.example for column in schema.inputs]]),
        output=plan.output,
    ).holding(plan.steps)
    if not opaque:
        return member
    member = smoke_checks.with_text(member)
    return smoke_checks.with_integers(member, opaque, smoke_checks.real_rows(member.schema, plan.hints.rows))


def _gives(model: Any, classes: int, method: str | None) -> Gives:
    # One score for each pair of classes says nothing of any one class.
    paired = classes > 2 and getattr(model, "decision_function_shape", None) == "ovo"
    if method in (None, "predict_proba") and hasattr(model, "predict_proba"):
        return "probabilities"
    if method == "decision_function" or (not method and hasattr(model, "decision_function") and not paired):
        return "scores"
    return "labels"


def _classes(plan: Plan) -> tuple[Label, ...] | None:
    model, names = plan.steps[-1], plan.classes
    kind, trained = type(model).__name__, getattr(model, "classes_", None)
    if trained is None or not len(trained):
        _require_regressor(model, plan)
        return None
    if plan.output:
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


def _require_regressor(model: Any, plan: Plan) -> None:
    kind = type(model).__name__
    if hasattr(model, "fit_predict") or hasattr(model, "cluster_centers_"):
        raise unusable(f"({kind}) finds clusters or outliers. A member is a classifier or a regressor.")
    if hasattr(model, "predict_proba"):
        raise unusable(f"({kind}) gives probabilities but has no `classes_`. Set that attribute in `fit`.")
    if plan.classes:
        raise unusable(f"({kind}) is a regressor, so it has no `classes`. Remove them.", "bad_member_key")


def _cost(steps: list[Any]) -> float:
    """A library's loops are not ours to count, so this goes by the size of what it holds."""
    cost = 500.0
    for part in parts(steps):
        held = getattr(part, "__dict__", {})
        cost += 100 + sum(value.size for value in held.values() if isinstance(value, np.ndarray)) / 4
        cost += 20 * held.get("n_estimators", 0) if isinstance(held.get("n_estimators"), int) else 0
    return cost

"""Takes a fitted scikit-learn ensemble apart, for `from:`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ensembles.builds.opened import Learner, Opened, OpenedOptions
from ensembles.combiners.combine import combine
from ensembles.combiners.fit_data import FitData
from ensembles.combiners.panel import Roster
from ensembles.combiners.vote import Boost, Vote
from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.errors import BuildError, InputError, quoted
from ensembles.members.introspection import chained, library, steps_of
from ensembles.members.load import Plan, about, make, member_of, plan_of, try_out
from ensembles.members.member import Loading, Member
from ensembles.members.native import NativeMember
from ensembles.members.outputs import Outputs
from ensembles.members.spec import MemberSpec
from ensembles.members.thread_limits import quietly

CHECKED_ROWS = 100  # of `data`, for each learner; the whole is checked on more
WHOLE = "Or list the file under `members`, where it is one member."


class Inner(NamedTuple):
    name: str
    model: Any
    method: str | None = None
    columns: Any = None  # the positions of those that it was trained on, if not all


def _numbered(model: Any) -> list[Inner]:
    learners = model.estimators_
    stem = "tree" if "Tree" in type(learners[0]).__name__ else "learner"
    columns = getattr(model, "estimators_features_", [None] * len(learners))
    # Bagging counts the vote of a learner that gives no probabilities, never its scores.
    method = None if hasattr(learners[0], "predict_proba") else "predict"
    return [Inner(f"{stem}{i}", each, method, columns[i]) for i, each in enumerate(learners)]


def _named(model: Any) -> list[Inner]:
    names = [name for name, given in model.estimators if not isinstance(given, str)]
    methods = getattr(model, "stack_method_", [None] * len(names))
    return list(map(Inner, names, model.estimators_, methods))


def _equal(model: Any) -> Vote:
    return Vote(np.ones(len(model.estimators_)))


def _written(model: Any) -> Vote:
    weights = model._weights_not_none
    weights = np.ones(len(model.estimators_)) if weights is None else np.array(weights, dtype=np.float64)
    return Vote(weights, getattr(model, "voting", "soft"))


def _boosted(model: Any) -> Vote:
    weights = np.array(model.estimator_weights_[: len(model.estimators_)], dtype=np.float64)
    return Boost(weights, "hard" if hasattr(model, "classes_") else "median")


# By the class's name without "Classifier" or "Regressor": its learners, and its vote unless it is a stack.
FAMILIES: dict[str, tuple[Callable[[Any], list[Inner]], Callable[[Any], Vote] | None]] = {
    "Voting": (_named, _written),
    "Stacking": (_named, None),
    "Bagging": (_numbered, _equal),
    "RandomForest": (_numbered, _equal),
    "ExtraTrees": (_numbered, _equal),
    "AdaBoost": (_numbered, _boosted),
}


def _family(model: Any) -> tuple[Callable[[Any], list[Inner]], Callable[[Any], Vote] | None]:
    kind = type(model).__name__
    family = kind.removesuffix("Classifier").removesuffix("Regressor")
    if library(model) != "sklearn" or family not in FAMILIES:
        raise BuildError(
            "`from` opens scikit-learn's voting, stacking, bagging, forest and AdaBoost models, and this "
            f"is a {kind}. List it under `members`.",
            code="cannot_open",
        )
    if getattr(model, "is_categorical_", None) is not None:
        raise BuildError(
            f"This {kind} has categorical features. List it under `members`.", code="cannot_open"
        )
    return FAMILIES[family]


def open_fitted(spec: MemberSpec, loading: Loading, rows: Any) -> Opened:
    if spec.output:
        raise BuildError(f"The learners of a model with `output` do not add up. {WHOLE}", code="cannot_open")
    with about("from"), quietly():
        plan = plan_of(spec, loading, rows)
        whole, _, table = try_out(plan)
    learners, vote = _family(plan.steps[-1])
    hints = replace(plan.hints, like=whole.schema, rows=None if rows is None else rows[:CHECKED_ROWS])
    inner = learners(plan.steps[-1])
    members = tuple(_member(replace(plan, hints=hints), whole, i, each) for i, each in enumerate(inner))
    # The order of the whole model's columns, with what its learners know of each.
    known = Schema.merge([*(member.schema for member in members), whole.schema])
    schema = Schema(tuple(known.inputs[j] for j in whole.schema.locate(known.names)))
    roster = Roster(tuple(each.name for each in inner), members, whole.classes)
    passthrough = bool(getattr(plan.steps[-1], "passthrough", False))
    combines = vote(plan.steps[-1]) if vote else _meta_learner(plan, whole.example.to(schema), len(inner))
    opened = Opened(roster, schema, whole.type, combines, passthrough)
    _require_same(opened, whole, table)
    return opened


def _member(plan: Plan, whole: Member, index: int, inner: Inner) -> Member:
    assert plan.source
    classes, own = whole.classes, getattr(inner.model, "classes_", None)
    if classes and own is not None:
        # Most learners were trained on 0, 1, …; AdaBoost's, and frozen ones, on the labels themselves.
        labels = plan.steps[-1].classes_.tolist()
        encoded = set(own.tolist()) <= set(range(len(labels))) and set(own.tolist()) != set(labels)
        classes = tuple(classes[int(label) if encoded else labels.index(label)] for label in own.tolist())
    steps, source = _learner_steps(plan.steps, inner), Learner(plan.source, index)
    with about(inner.name), quietly():
        part = replace(
            plan, steps=steps, key=f"{plan.key}-{index}", source=source, method=inner.method, classes=None
        )
        member = make(part)
    if isinstance(member, NativeMember):
        return member.holding(member.steps, classes=classes)
    return replace(member, classes=classes)


def _learner_steps(steps: list[Any], inner: Inner) -> list[Any]:
    from sklearn.compose import ColumnTransformer

    picks = []
    width = steps[-1].n_features_in_ if inner.columns is not None else 0
    if width and not np.array_equal(inner.columns, np.arange(width)):
        picker = ColumnTransformer([("picked", "passthrough", inner.columns.tolist())], sparse_threshold=1.0)
        picks = [picker.fit(np.zeros((1, width)))]
    return [*steps[:-1], *picks, *steps_of(inner.model)]


def _meta_learner(plan: Plan, example: Table, index: int) -> Member:
    assert plan.source
    source = Learner(plan.source, index, example)
    model = _meta_model(plan.steps, example)
    return member_of("(stack)", model, source=source, key=f"{plan.key}-{index}", digest=plan.digest)


def _meta_model(steps: list[Any], example: Table) -> Any:
    """Passed-through inputs reach it as the Pipeline's earlier steps leave them."""
    import pandas as pd
    from sklearn.compose import ColumnTransformer
    from sklearn.frozen import FrozenEstimator

    stack = steps[-1]
    if not stack.passthrough or len(steps) == 1:
        return stack.final_estimator_
    outputs = [f"output {j}" for j in range(sum(stack._n_feature_outs))]
    names = example.schema.names
    text = type(steps[0]).__name__.endswith("Vectorizer")
    earlier = ("inputs", FrozenEstimator(chained(steps[:-1])), names[0] if text else list(names))
    frame = pd.concat([pd.DataFrame(0.0, index=[0], columns=outputs), example.to_frame()], axis=1)
    with quietly():
        beside = ColumnTransformer([("outputs", "passthrough", outputs), earlier], sparse_threshold=0).fit(
            frame
        )
    return chained([beside, *steps_of(stack.final_estimator_)])


def reopen(model: Any, index: int, example: Table | None) -> Any:
    """One learner of a whole model, or with an `example` its meta-learner."""
    steps = steps_of(model)
    if example is not None:
        return _meta_model(steps, example)
    return chained(_learner_steps(steps, _family(steps[-1])[0](steps[-1])[index]))


def _require_same(opened: Opened, whole: Member, table: Table) -> None:
    expected = whole.run(table, {})
    fit_data = FitData(opened.roster, opened.schema, None, Outputs(table), has_data=False)
    try:
        found = combine(opened.roster, OpenedOptions(opened=opened).learn(fit_data), None, Outputs(table))
    except InputError as error:
        raise BuildError(f"A learner in `from` refuses a row that the whole takes. {error} {WHOLE}") from None
    same = whole.gives in ("labels", "scores") or np.allclose(found.blend, expected.values, 1e-5, 1e-6)
    if whole.classes:
        votes = expected.values.argmax(axis=1) if expected.votes is None else expected.votes
        rows = np.arange(len(votes))
        same = same and np.allclose(
            found.blend[rows, votes], found.blend[rows, found.result.predictions], 0, 1e-6
        )
    if not same:
        raise BuildError(
            f"The learners of this {whole.type} ({quoted(opened.roster.names[0])} and the others) do not "
            "give its answers when they are combined. List the file under `members`, where it is one "
            "member.",
            code="cannot_open",
        )

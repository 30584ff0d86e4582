"""Guards: checks that refuse a change which builds but looks like a mistake, unless it is allowed by name."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ensembles.builds.scores import Scores
from ensembles.combiners.fit_data import FitData
from ensembles.combiners.panel import Roster
from ensembles.data.schema import fold_name
from ensembles.definition.model import Definition, Guard
from ensembles.ensemble import Ensemble
from ensembles.errors import GuardError, VotaryError, listed, quoted
from ensembles.members.member import Loading
from ensembles.members.messages import allow_advice
from ensembles.members.spec import MemberSpec

Finding = tuple[str, dict[str, str]] | None  # what is wrong, and the member or column that it is about


def enforce(guard: Guard, finding: Finding, allow: Collection[str]) -> None:
    """Raise GuardError if the guard found something and is not allowed."""
    if finding and guard not in allow:
        sentence, about = finding
        raise GuardError(
            f"{sentence} {allow_advice(guard)}",
            code=guard,
            column=about.get("column"),
            member=about.get("member"),
        )


def weak_member(fit_data: FitData, scores: list[Scores], known: Collection[str] = ()) -> Finding:
    """Finds a member that is no better than a constant. `known` are the names of members to skip."""
    roster = fit_data.roster
    for m, found in enumerate(scores):
        score, least = (found["r2"], 0.0) if roster.is_regression else (found["auc"], 0.5)
        if score is not None and score <= least + 1e-9 and roster.names[m] not in known:
            shown, cause = ("R²", "its `output`") if roster.is_regression else ("AUC", "its `classes`")
            return (
                f"{roster.title(m)} does no better on `data` than a constant ({shown} {score:.2f}). "
                f"Is its scaler (`before`) or {cause} missing?",
                {"member": roster.names[m]},
            )
    return None


def models_of(definition: Definition, names: Sequence[str]) -> list[str]:
    """For each of these members, a text that stays the same for as long as the user's model does.

    A member's key does not: it also changes when the same model is read again, by other code or with more
    evidence, and the guards have no reason to doubt that.
    """
    if definition.from_:
        return [f"{_model(definition.from_)} {name}" for name in names]
    return [_model(definition.members[name]) for name in names]


def _model(spec: MemberSpec | Definition) -> str:
    if isinstance(spec, Definition):
        own = {key: value for key, value in spec.to_json().items() if key not in ("members", "from", "allow")}
        parts = [spec.from_] if spec.from_ else spec.members.values()
        return json.dumps([own, list(spec.members), [_model(part) for part in parts]], sort_keys=True)
    return spec.model_dump_json(exclude={"expect", "types", "sparse", "rounds"})


@dataclass(frozen=True)
class Change:
    """The guards that compare a new version with the live one."""

    live: Ensemble
    before: Definition
    after: Definition
    fit_data: FitData
    learns: bool
    loading: Loading

    def check(self, allow: Collection[str]) -> None:
        guards: dict[Guard, Callable[[], Finding]] = {
            "new_classes": self._new_classes,
            "new_column": self._new_column,
            "stale_stacker": self._stale_stacker,
            "leaked_data": self._leaked_data,
        }
        for guard, find in guards.items():
            enforce(guard, None if guard in allow else find(), allow)

    @cached_property
    def _models(self) -> tuple[list[str], list[str]]:
        return models_of(self.before, self.live.names), models_of(self.after, self.fit_data.roster.names)

    @cached_property
    def _new(self) -> list[int]:
        """The indices of the members that the live version does not have."""
        old = set(self._models[0])
        return [m for m, model in enumerate(self._models[1]) if model not in old]

    def _new_classes(self) -> Finding:
        both = self.live.classes, self.fit_data.roster.classes
        old, new = (classes and sorted(map(json.dumps, classes)) for classes in both)
        if old == new:
            return None
        was, now = (listed(classes) if classes else "numbers" for classes in both)
        return f"The answers would change from {was} to {now}, which today's callers do not expect.", {}

    def _new_column(self) -> Finding:
        sent = {fold_name(column.name): column for column in self.live.schema.inputs}
        for column in self.fit_data.schema.inputs:
            old, name = sent.get(fold_name(column.name)), quoted(column.name)
            if old is None:
                return f"The column {name} would be needed, which callers do not send.", {
                    "column": column.name
                }
            if column.kind == "number" and old.kind in ("category", "text"):
                return f"The column {name} would need numbers, where callers send text.", {
                    "column": column.name
                }
        return None

    def _stale_stacker(self) -> Finding:
        old, new = (d.combiner.fitted_model if d.combiner else None for d in (self.before, self.after))
        if not old or old != new or self._models[0] == self._models[1]:
            return None
        return (
            "The members would change under a meta-learner that was fitted on the old ones. Give a new "
            "`model`, or leave it out so that the stack is learned from `data`.",
            {"member": self.fit_data.roster.names[self._new[0]]} if self._new else {},
        )

    def _leaked_data(self) -> Finding:
        fit_data = self.fit_data
        if not (self.learns and self._new and fit_data.labels is not None):
            return None
        try:
            for member in self.live.members:
                member.warm(self.loading)
            live = replace(
                fit_data, roster=Roster(self.live.names, self.live.members, fit_data.roster.classes)
            )
            best = _errors(live).min() if self._new_classes() is None else 0.0
        except VotaryError:  # the live members cannot read the new data, so there is nothing to compare with
            return None
        errors = _errors(fit_data)
        for m in self._new:
            if errors[m] < best / 2:
                return (
                    f"{fit_data.roster.title(m)} has an error of {errors[m]:.3g} on `data`, where the best "
                    f"live member has {best:.3g}. It was probably trained on those rows, and the combiner "
                    "would trust it too much. Give new `data` that no member has seen.",
                    {"member": fit_data.roster.names[m]},
                )
        return None


def _errors(fit_data: FitData) -> np.typing.NDArray[np.float64]:
    """By member: the share of wrong votes, or the RMSE."""
    errors: np.typing.NDArray[np.float64] = fit_data.losses.mean(axis=0)
    return np.sqrt(errors) if fit_data.roster.is_regression else errors

"""Guards: checks that refuse a change which builds but looks like a mistake, unless it is allowed by name."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ensembles.builds.assembly import Built, member_scores
from ensembles.builds.leaks.findings import Leaks, find_leaks
from ensembles.builds.scores import Scores
from ensembles.combiners.fit_data import FitData
from ensembles.combiners.panel import Roster
from ensembles.data.schema import fold_name
from ensembles.definition.model import Definition, Guard
from ensembles.ensemble import Ensemble
from ensembles.errors import GuardError, VotaryError, listed, quoted
from ensembles.members.member import Loading, Member
from ensembles.members.messages import allow_advice
from ensembles.members.outputs import Outputs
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


def leaked_data(leaks: Leaks) -> Finding:
    """Finds a member that gives direct evidence, for a combiner that learns from `data`."""
    if not leaks.shown:
        return None
    name, sentence = next(iter(leaks.shown.items()))
    advice = "What is learned from `data` would trust it too much. Give `data` that no member has seen."
    return f"{sentence} {advice}", {"member": name}


def new_classes(live: dict[str, Any], wanted: dict[str, Any]) -> Finding:
    """Compares two versions' descriptions, so that a rollback need load neither."""
    both = live["classes"], wanted["classes"]
    old, new = (classes and sorted(map(json.dumps, classes)) for classes in both)
    if old == new:
        return None
    was, now = (listed(classes) if classes else "numbers" for classes in both)
    return f"The answers would change from {was} to {now}, which today's callers do not expect.", {}


def new_column(live: dict[str, Any], wanted: dict[str, Any]) -> Finding:
    """As `new_classes`."""
    sent = {fold_name(column["name"]): column for column in live["inputs"]}
    for column in wanted["inputs"]:
        old, name, about = (
            sent.get(fold_name(column["name"])),
            quoted(column["name"]),
            {"column": column["name"]},
        )
        if old is None:
            return f"The column {name} would be needed, which callers do not send.", about
        if column["type"] == "number" and old["type"] in ("category", "text"):
            return f"The column {name} would need numbers, where callers send text.", about
        if column.get("refuses_missing") and not old.get("refuses_missing"):
            fix = "Give the member with the DictVectorizer `missing: nan` or `missing: absent`."
            return f"The column {name} would refuse missing values, which callers may send. {fix}", about
    return None


def models_of(definition: Definition, names: Sequence[str]) -> list[str]:
    """For each of these members, a text that stays the same for as long as the user's model does.

    A member's key does not: it also changes when the same model is read again, or comes in another bundle.
    `Change.reread` tells whether that changed its answers.
    """
    if definition.from_:
        return [f"{_model(definition.from_)} {name}" for name in names]
    return [_model(definition.members[name]) for name in names]


def _model(spec: MemberSpec | Definition) -> str:
    if isinstance(spec, Definition):
        own = {key: value for key, value in spec.to_json().items() if key not in ("members", "from", "allow")}
        parts = [spec.from_] if spec.from_ else spec.members.values()
        return json.dumps([own, list(spec.members), [_model(part) for part in parts]], sort_keys=True)
    return spec.model_dump_json(exclude={"expect", "oof", "types", "sparse", "rounds", "missing"})


@dataclass(frozen=True)
class Change:
    """The guards that compare a new version with the live one."""

    live: Ensemble
    before: Definition
    after: Definition
    built: Built
    loading: Loading
    run_live: bool  # whether the live version's native members have been started

    def check(self, allow: Collection[str]) -> None:
        descriptions = self.live.description, self.built.ensemble.description
        guards: dict[Guard, Callable[[], Finding]] = {
            "new_classes": lambda: new_classes(*descriptions),
            "new_column": lambda: new_column(*descriptions),
            "weak_member": self._weak_member,
            "stale_stacker": self._stale_stacker,
            "leaked_data": self._leaked_data,
        }
        for guard, find in guards.items():
            enforce(guard, None if guard in allow else find(), allow)

    @cached_property
    def _models(self) -> tuple[list[str], list[str]]:
        return models_of(self.before, self.live.names), models_of(self.after, self.built.ensemble.names)

    @cached_property
    def _new(self) -> list[int]:
        """The indices of the members that the live version does not have."""
        old = set(self._models[0])
        return [m for m, model in enumerate(self._models[1]) if model not in old]

    @cached_property
    def reread(self) -> list[str]:
        """The names of the members whose model the live version has too, but reads to other answers.

        A member that an earlier release read is left out, since reading it again is what mends it.
        """
        fit_data, after = self.built.fit_data, self.built.ensemble
        live = list(zip(self._models[0], self.live.names, self.live.members, strict=True))
        # One model may be there under several names, each with a reading of its own.
        by_name = {(model, name): member for model, name, member in live}
        by_model = {model: member for model, _, member in live}
        found = []
        for model, name, new in zip(self._models[1], after.names, after.members, strict=True):
            old = by_name.get((model, name)) or by_model.get(model)
            comparable = old and old.revision == new.revision and (old.compiled or self.run_live)
            if old and comparable and not _answer_alike(old, new, fit_data.as_served.outputs):
                found.append(name)
        return found

    def _weak_member(self) -> Finding:
        """The build skipped these members, before it knew how they would be read."""
        fit_data = self.built.fit_data
        if self.after.from_ or not self.reread:
            return None
        return weak_member(fit_data, member_scores(fit_data), {*fit_data.roster.names} - {*self.reread})

    def _stale_stacker(self) -> Finding:
        old, new = (d.combiner.fitted_model if d.combiner else None for d in (self.before, self.after))
        if not old or old != new:
            return None
        if self._models[0] == self._models[1]:
            if not self.reread:
                return None
            return (
                f"Member {quoted(self.reread[0])} would be read differently from the same file, and give "
                "other answers to a meta-learner that stays as it is. Check its `expect` and its keys.",
                {"member": self.reread[0]},
            )
        return (
            "The members would change under a meta-learner that was fitted on the old ones. Give a new "
            "`model`, or leave it out so that the stack is learned from `data`.",
            {"member": self.built.ensemble.names[self._new[0]]} if self._new else {},
        )

    def _leaked_data(self) -> Finding:
        fit_data = self.built.fit_data
        learned = (self.before.combiner and self.before.combiner.learns) or self.before.learned
        if not (self.built.options.learns or fit_data.steps.learned):
            return None
        # A build skips the members that it keeps, and those could do no harm until a combiner learned.
        starts_learning = not learned and self.before.data == self.after.data
        if starts_learning and (found := leaked_data(find_leaks(fit_data))):
            return found
        if (
            not self._new
            or fit_data.labels is None
            or self.before.output != self.after.output
            or new_classes(self.live.description, self.built.ensemble.description)
        ):
            return None
        try:
            for member in self.live.members:
                member.warm(self.loading)
            live = replace(
                fit_data, roster=Roster(self.live.names, self.live.members, fit_data.roster.classes)
            )
            best = _errors(live).min()
        except VotaryError:  # the live members cannot read the new data, so there is nothing to compare with
            return None
        held, is_same = self.live.held_out, self.before.data == self.after.data
        if held and held.trained and is_same and not self.after.output:
            # Run here, the live members would answer their own training rows.
            best = min(_described_errors(self.live), default=best)
        errors = _errors(fit_data)
        for m in self._new:
            if errors[m] < best / 2 and fit_data.roster.names[m] not in fit_data.trained:
                return (
                    f"{fit_data.roster.title(m)} has an error of {errors[m]:.3g} on `data`, where the best "
                    f"live member has {best:.3g}. It was probably trained on those rows, and the combiner "
                    "would trust it too much. Give new `data` that no member has seen, or give it `oof`.",
                    {"member": fit_data.roster.names[m]},
                )
        return None


def _answer_alike(old: Member, new: Member, outputs: Outputs) -> bool:
    """The margin allows for an input that is read as float32 by only one of them."""
    if old.key == new.key:
        return True
    try:
        before, after = outputs.of(old), outputs.of(new)
    except VotaryError:  # Only the live reading can fail here, and then there is nothing to compare with.
        return True
    if old.gives == "labels":
        return np.array_equal(before.votes, after.votes)  # type: ignore[arg-type]
    if before.values.shape != after.values.shape:
        return False
    return np.allclose(before.values, after.values, 1e-4, 1e-4 * np.abs(before.values).mean())


def _errors(fit_data: FitData) -> np.typing.NDArray[np.float64]:
    """By member: the share of wrong votes, or the RMSE."""
    errors: np.typing.NDArray[np.float64] = fit_data.losses.mean(axis=0)
    return np.sqrt(errors) if fit_data.roster.is_regression else errors


def _described_errors(ensemble: Ensemble) -> list[float]:
    """As `_errors`, from the scores that a version was stored with. A member may lack its score."""
    metric = "rmse" if ensemble.is_regression else "accuracy"
    found = [(member.get("scores") or {}).get(metric) for member in ensemble.description["members"].values()]
    return [score if ensemble.is_regression else 1 - score for score in found if score is not None]

"""Starting an experiment: from a request for one, or from a change that asks for a canary.

Call these off the event loop. A dry run builds the arms and estimates the labels needed, and stores nothing.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from pydantic import ValidationError

from ensembles.builds.manifest import Manifest
from ensembles.definition.messages import describe_problems
from ensembles.errors import VotaryError, quoted
from votary.changes.edits import Edit, remove_member, swap_member
from votary.changes.no_worse import refuse_worse
from votary.changes.operations import Changes
from votary.changes.options import ChangeOptions, check_match
from votary.changes.outcomes import moved_outcome
from votary.errors import ConflictError, UnavailableError
from votary.experiments.analysis.report import describe
from votary.experiments.bodies import CONTROL, Arm, Start
from votary.experiments.estimate import estimate, least_chance
from votary.experiments.lifecycle import Experiments
from votary.experiments.planning import draft_plan, finish_plan, lacks_score, score_on_data
from votary.experiments.samples import DataSamples
from votary.json_types import Json
from votary.registry import Registry, Version, unknown_ensemble
from votary.replies import Outcome, StartedExperiment
from votary.store import Store, StoredExperiment

CANARY_ARM = "new"
LABEL_KEYS = ("label_delay", "default_label")  # that an experiment with `auto` takes from the definition
NO_CONTROL = "No version was live to compare it with, so this one needs no canary."


@dataclass(frozen=True)
class Starter:
    store: Store
    registry: Registry
    changes: Changes
    experiments: Experiments
    keep: int  # how many of the canaries that changes have started are kept

    def start(self, name: str, start: Start, options: ChangeOptions) -> StartedExperiment:
        control = self._control(name, start, options)
        if start.mode == "canary":
            options = replace(options, canary=start.model_dump(include={"metric"}))
        arms: dict[str, Version] = {}
        for arm, wanted in start.arms.items():
            arms[arm] = self._arm(control, arm, wanted, options, arms.values())
        return self._launch(_with_label_keys(start, control), control, arms, options)

    def change(self, name: str, edit: Edit, options: ChangeOptions, *, create: bool = False) -> Outcome:
        """`Changes.change`, except that with `options.canary` the new version starts as a canary."""
        if options.canary is None:
            return self.changes.change(name, edit, options, create=create)
        # The experiment gets its name from the version, once that is built.
        start = _parsed({"name": "canary", "mode": "canary", "arms": {CANARY_ARM: {}}, **options.canary})
        state = self.store.state(name)
        if state.live is None:
            check_match(state, options)
            # Should another change come first, this one must not replace it untested.
            outcome = self.changes.change(name, edit, replace(options, if_match=[0]), create=create)
            outcome.warnings.append(NO_CONTROL)
            return outcome
        control = self._control(name, start, options, named=False)
        outcome, manifest = self.changes.prepare(name, edit, options)
        if manifest is None:
            return outcome
        new = self._built(control, outcome, manifest, ())
        start = _with_label_keys(start.model_copy(update={"name": f"canary-{new.number}"}), new)
        outcome.canary = self._launch(start, control, {CANARY_ARM: new}, options, by_change=True)
        outcome.version = control.number
        outcome.warnings += outcome.canary.warnings
        if not options.dry_run:
            self._delete_old_canaries(name)
        return outcome

    def _control(self, name: str, start: Start, options: ChangeOptions, *, named: bool = True) -> Version:
        """The live version, after every check that needs no arm. The store checks for clashes again later."""
        state = self.store.state(name)
        if state.live is None:
            raise unknown_ensemble(name, list(self.registry.serving))
        check_match(state, options)
        for other in self.store.experiments(name):
            if other.ended_at is None and not options.dry_run:
                raise ConflictError(
                    f"The experiment {quoted(other.name)} is running on {quoted(name)}, which can have "
                    "one at a time. Promote an arm or stop it first.",
                    code="experiment_running",
                )
            if named and other.name == start.name:
                raise ConflictError(
                    f"{quoted(name)} has had an experiment named {quoted(start.name)}. Choose another name.",
                    code="experiment_exists",
                )
        control = self.registry.version(name, state.live)
        draft_plan(start, control.ensemble)
        return control

    def _launch(
        self,
        start: Start,
        control: Version,
        arms: dict[str, Version],
        options: ChangeOptions,
        *,
        by_change: bool = False,
    ) -> StartedExperiment:
        name, versions = control.name, {CONTROL: control, **arms}
        draft, description, unscored = draft_plan(start, control.ensemble), control.ensemble.describe(), None
        if start.margin is None and lacks_score(draft, description):
            try:
                description = self._score_again(control, options)
            except UnavailableError:
                raise
            except (VotaryError, OSError) as error:
                unscored = error
        ensembles = {arm: version.ensemble for arm, version in versions.items()}
        plan = finish_plan(draft, start, ensembles, score_on_data(draft, description))
        plan.by_change, warnings = by_change, []
        if unscored:
            warnings.append(
                f"The `margin` is only {plan.margin:g}, because control's error on `data` could not be "
                f"measured. To choose it, start again with a `margin`. The cause: {unscored}"
            )
        numbers = {arm: version.number for arm, version in versions.items()}
        same = [arm for arm in arms if numbers[arm] == control.number]
        warnings += [f"The arm {quoted(arm)} is the same as control." for arm in same]
        options.progress("Estimating the labels needed")
        samples = DataSamples(self.store, control)
        if plan.labels == "queue" and plan.row_metric.macro_classes:
            plan.least_chance = least_chance(plan, map(samples.of, arms.values()))
        needs = estimate(plan, ((arm, samples.of(version)) for arm, version in arms.items()), start.margin)
        stored = StoredExperiment(
            0, name, start.name, plan.model_dump(mode="json"), numbers, time.time(), None, "planned", None
        )
        if not options.dry_run:
            options.progress("Waiting for every worker")
            warnings += self.changes.start_experiment(
                name, start.name, control=control.number, arms=numbers, plan=stored.plan
            )
            stored = self.store.experiment(name, start.name)
        return StartedExperiment(**dict(describe(stored)), warnings=warnings, estimate=needs)

    def _arm(
        self, control: Version, arm: str, wanted: Arm, options: ChangeOptions, earlier: Collection[Version]
    ) -> Version:
        """The arm's version, which is built unless the arm names a kept one."""
        name = control.name
        if wanted.version:
            if options.canary:
                found = moved_outcome(self.store, self.store.state(name), wanted.version, options)
                refuse_worse(found, options.allow)
            return self.registry.version(name, wanted.version)
        arm_options = replace(
            options, progress=lambda step: options.progress(f"Building the arm {quoted(arm)}: {step}")
        )
        try:
            outcome, manifest = self.changes.prepare(name, _edit(wanted, options.allow), arm_options)
        except VotaryError as error:
            error.message = f"In the arm {quoted(arm)}: {error.message}"
            error.args = (error.message,)
            raise
        return self._built(control, outcome, manifest, earlier) if manifest else control

    def _built(
        self, control: Version, outcome: Outcome, manifest: Manifest, earlier: Collection[Version]
    ) -> Version:
        """A version that was just built. That of a dry run has the number that it would get."""
        if not outcome.dry_run:
            assert outcome.version
            return self.registry.version(control.name, outcome.version)
        newest = max([self.store.state(control.name).newest, *(each.number for each in earlier)])
        return self.registry.open(control.name, newest + 1, manifest)

    def _score_again(self, version: Version, options: ChangeOptions) -> Json:
        """The description that this release would give a stored version, which itself stays as it is.

        Out-of-fold scores need the training libraries, so this is a build. It reuses the compiled members.
        """
        manifest = version.manifest
        self.store.files.fetch(set(manifest["files"]))
        rebuilt = self.changes.build_pool.build(
            manifest["definition"], manifest, (), lambda step: options.progress(f"Scoring control: {step}")
        )
        return rebuilt["description"]

    def _delete_old_canaries(self, name: str) -> None:
        """An experiment keeps its records and versions, so a canary for each retrain would fill the disk."""
        canaries = [each for each in self.store.experiments(name) if each.plan.get("by_change")]
        for old in canaries[self.keep + 1 :]:
            self.experiments.delete(name, old.name, dry_run=False)


def _parsed(keys: Json) -> Start:
    try:
        return Start.model_validate(keys)
    except ValidationError as error:
        raise VotaryError(describe_problems(error.errors(), keys, Start), code="bad_request") from None


def _with_label_keys(start: Start, version: Version) -> Start:
    """Nobody reads the report before `auto` acts, so it must know how late the labels come."""
    definition = version.manifest["definition"]
    if not start.is_auto or start.label_delay is not None or definition.get("label_delay") is None:
        return start
    # A default label is neither a reward, nor what a row in the queue would get.
    keys = LABEL_KEYS[:1] if start.metric == "reward" or start.labels == "queue" else LABEL_KEYS
    return _parsed(start.model_dump(exclude_unset=True) | {key: definition.get(key) for key in keys})


def _edit(arm: Arm, allow: Collection[str]) -> Edit:
    """The edit that turns the live definition into the arm's."""
    if (whole := arm.definition) is not None:
        return lambda _: whole
    keys = arm.model_dump(exclude_unset=True, exclude={"version", "members"})

    def edit(definition: Json) -> Json:
        if keys.keys() & {"combiner", "from"}:
            # The live combiner is replaced, so it need not stay valid while its members are removed.
            definition.pop("combiner", None)
        # Removals come last, so that an arm may replace the only member with another.
        for name, member in sorted((arm.members or {}).items(), key=lambda item: item[1] is None):
            if member is None:
                definition = remove_member(name)(definition)
                continue
            given = member if isinstance(member, dict) else {"path": member}
            definition = swap_member(name, given, allow=allow)(definition)
            if given.keys() & {"members", "from"}:  # A nested definition inherits none of the old keys.
                definition["members"][name] = given
        if "from" in keys:
            definition = {
                key: value for key, value in definition.items() if key not in ("members", "combiner")
            }
        return {key: value for key, value in (definition | keys).items() if value is not None}

    return edit

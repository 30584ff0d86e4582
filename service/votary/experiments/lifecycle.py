"""Starting an experiment, reading its report, ending it and deleting it. Call these off the event loop."""

import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from ensembles.errors import VotaryError, quoted, suggestion
from votary.changes.edits import Edit, remove_member, swap_member
from votary.changes.operations import Changes
from votary.changes.options import ChangeOptions, check_match
from votary.errors import ConflictError, NotFoundError, UnavailableError
from votary.experiments.analysis.report import describe, make_report
from votary.experiments.bodies import CONTROL, Arm, Start
from votary.experiments.plan import Plan
from votary.experiments.planning import draft_plan, finish_plan, lacks_score, score_on_data
from votary.experiments.tallies import delete_tallies, read_tallies
from votary.json_types import Json
from votary.records.feedback_logs import Claim
from votary.registry import Registry, Version, unknown_ensemble
from votary.replies import Experiment, ExperimentList, Outcome, Report, StartedExperiment
from votary.store import Store, StoredExperiment
from votary.store.tables import experiments


def feedback_claims(store: Store, name: str) -> list[Claim]:
    """For retention: until an experiment is deleted, its report needs the feedback on its rows."""
    return [_claim(stored) for stored in store.experiments(name)]


def _claim(stored: StoredExperiment) -> Claim:
    plan = Plan.model_validate(stored.plan)
    # SQLite may give a deleted experiment's id to a new one.
    same = experiments.c.id == stored.id, experiments.c.started_at == stored.started_at
    return Claim(
        records=plan.log(stored.ensemble, stored.id),
        kind="reward" if plan.metric == "reward" else "label",
        started_at=stored.started_at,
        owner=sa.select(experiments.c.id).where(*same),
    )


@dataclass(frozen=True)
class Experiments:
    store: Store
    registry: Registry
    changes: Changes
    # Only one report is made at a time, since each holds all of an experiment's records in memory.
    _reporting: threading.Lock = field(default_factory=threading.Lock)

    def start(self, name: str, start: Start, options: ChangeOptions) -> StartedExperiment:
        state = self.store.state(name)
        if (live := state.live) is None:
            raise unknown_ensemble(name, list(self.registry.serving))
        check_match(state, options)
        self._check_no_clash(name, start.name)
        control = self.registry.version(name, live)
        draft = draft_plan(start, control.ensemble)
        numbers = {arm: self._build(name, arm, wanted, options) for arm, wanted in start.arms.items()}
        arms = {arm: self.registry.version(name, number).ensemble for arm, number in numbers.items()}
        description, warnings = control.ensemble.describe(), []
        if start.margin is None and lacks_score(draft, description):
            try:
                description = self._score_again(control, options)
            except UnavailableError:
                raise
            except (VotaryError, OSError) as error:
                warnings.append(
                    f"The `margin` is only {draft.margin:g}, because control's error on `data` could not be "
                    f"measured. To choose it, start again with a `margin`. The cause: {error}"
                )
        plan = finish_plan(
            draft, start, {CONTROL: control.ensemble, **arms}, score_on_data(draft, description)
        )
        options.progress("Waiting for every worker")
        warnings += [f"The arm {quoted(arm)} is the same as control." for arm in arms if numbers[arm] == live]
        warnings += self.changes.start_experiment(
            name, start.name, control=live, arms=numbers, plan=plan.model_dump(mode="json")
        )
        return StartedExperiment(**dict(describe(self.store.experiment(name, start.name))), warnings=warnings)

    def listing(self, name: str) -> ExperimentList:
        if not self.store.state(name).newest:
            raise unknown_ensemble(name, list(self.registry.serving))
        return ExperimentList(experiments=[describe(stored) for stored in self.store.experiments(name)])

    def report(self, name: str, experiment: str) -> Report:
        stored = self.store.experiment(name, experiment)
        claim = _claim(stored)
        with self._reporting, self.store.reading() as db:
            tallies = read_tallies(db, stored.id)
            return make_report(stored, claim.records.read_whole(db), claim.feedback(db), tallies, time.time())

    def end(self, name: str, experiment: str, options: ChangeOptions, promote: str | None = None) -> Outcome:
        arms = self.store.experiment(name, experiment).arms
        if promote is not None and promote not in arms:
            hint = suggestion(promote, arms)
            raise NotFoundError(f"There is no arm {quoted(promote)}. {hint}", code="unknown_arm")
        return self.changes.end_experiment(name, experiment, replace(options, route="promote"), promote)

    def delete(self, name: str, experiment: str, *, dry_run: bool) -> Experiment:
        stored = self.store.experiment(name, experiment)
        if stored.ended_at is None:
            raise ConflictError(f"{quoted(experiment)} is running. Stop it first.", code="experiment_running")
        with self.store.editing(name) as catalog:
            claim = _claim(stored)
            if (
                not dry_run
                and catalog.db.execute(experiments.delete().where(experiments.c.id.in_(claim.owner))).rowcount
            ):
                delete_tallies(catalog.db, stored.id)
                claim.delete(catalog.db)
        return describe(stored)

    def _check_no_clash(self, name: str, experiment: str) -> None:
        """Refuse a clash with another experiment before any arm is built. The store checks again later."""
        for other in self.store.experiments(name):
            if other.ended_at is None:
                raise ConflictError(
                    f"The experiment {quoted(other.name)} is running on {quoted(name)}, which can have "
                    "one at a time. Promote an arm or stop it first.",
                    code="experiment_running",
                )
            if other.name == experiment:
                raise ConflictError(
                    f"{quoted(name)} has had an experiment named {quoted(experiment)}. Choose another name.",
                    code="experiment_exists",
                )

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

    def _build(self, name: str, arm: str, wanted: Arm, options: ChangeOptions) -> int:
        """The number of the arm's version, which is built unless the arm names a kept one."""
        if wanted.version:
            return wanted.version
        arm_options = replace(
            options, progress=lambda step: options.progress(f"Building the arm {quoted(arm)}: {step}")
        )
        try:
            return self.changes.prepare(name, _edit(wanted, options.allow), arm_options)[0].version or 0
        except VotaryError as error:
            error.message = f"In the arm {quoted(arm)}: {error.message}"
            error.args = (error.message,)
            raise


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

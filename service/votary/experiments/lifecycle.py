"""Starting an experiment, reading its report, ending it and deleting it. Everything here blocks."""

import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from ensembles.errors import VotaryError, quoted, suggestion
from votary.changes.edits import Edit, Json, remove_member, swap_member
from votary.changes.operations import ChangeOptions, Changes, Outcome, check_match
from votary.errors import ConflictError, NotFoundError
from votary.experiments.logs import EARLIEST_FEEDBACK, Log, read_tallies
from votary.experiments.plan import Plan
from votary.experiments.planning import draft_plan, finish_plan
from votary.experiments.report import describe, make_report
from votary.experiments.shapes import CONTROL, Arm, Experiment, Listing, Report, Start, Started
from votary.registry import Registry, unknown_ensemble
from votary.store import Store
from votary.store.record_tables import tallies
from votary.store.tables import experiments


@dataclass(frozen=True)
class Experiments:
    store: Store
    registry: Registry
    changes: Changes
    # One report at a time, since each holds all of an experiment's records in memory.
    _reporting: threading.Lock = field(default_factory=threading.Lock)

    def start(self, name: str, start: Start, ask: ChangeOptions) -> Started:
        state = self.store.state(name)
        if (live := state.live) is None:
            raise unknown_ensemble(name, list(self.registry.serving))
        check_match(state, ask)
        self._check_free(name, start.name)
        control = self.registry.version(name, live)
        draft = draft_plan(start, control.ensemble, control.manifest["scores"])
        numbers = {arm: self._build(name, arm, wanted, ask) for arm, wanted in start.arms.items()}
        arms = {arm: self.registry.version(name, number).ensemble for arm, number in numbers.items()}
        plan = finish_plan(draft, start, {CONTROL: control.ensemble, **arms})
        ask.progress("Waiting for every worker")
        warnings = [f"The arm {quoted(arm)} is the same as control." for arm in arms if numbers[arm] == live]
        warnings += self.changes.start_experiment(
            name, start.name, control=live, arms=numbers, plan=plan.model_dump(mode="json")
        )
        return Started(**dict(describe(self.store.experiment(name, start.name))), warnings=warnings)

    def listing(self, name: str) -> Listing:
        if not self.store.state(name).newest:
            raise unknown_ensemble(name, list(self.registry.serving))
        return Listing(experiments=[describe(stored) for stored in self.store.experiments(name)])

    def report(self, name: str, experiment: str) -> Report:
        stored = self.store.experiment(name, experiment)
        plan = Plan.model_validate(stored.plan)
        feedback = Log.of_feedback(name, "reward" if plan.metric == "reward" else "label")
        with self._reporting, self.store.reading() as db:
            sums = read_tallies(db, stored.id)
            records = Log.of_records(name, stored.id, plan.layout).read_whole(db)
            slabs = feedback.read(db, stored.started_at - EARLIEST_FEEDBACK)
            return make_report(stored, records, slabs, sums, time.time())

    def end(self, name: str, experiment: str, ask: ChangeOptions, promote: str | None = None) -> Outcome:
        arms = self.store.experiment(name, experiment).arms
        if promote is not None and promote not in arms:
            hint = suggestion(promote, arms)
            raise NotFoundError(f"There is no arm {quoted(promote)}. {hint}", code="unknown_arm")
        return self.changes.end_experiment(name, experiment, replace(ask, route="promote"), promote)

    def delete(self, name: str, experiment: str, *, dry_run: bool) -> Experiment:
        stored = self.store.experiment(name, experiment)
        if stored.ended_at is None:
            raise ConflictError(f"{quoted(experiment)} is running. Stop it first.", code="experiment_running")
        with self.store.editing(name) as catalog:
            same = experiments.c.id == stored.id, experiments.c.started_at == stored.started_at
            if not dry_run and catalog.db.execute(experiments.delete().where(*same)).rowcount:
                catalog.db.execute(tallies.delete().where(tallies.c.experiment == stored.id))
                Log.of_records(name, stored.id, Plan.model_validate(stored.plan).layout).delete(catalog.db)
        return describe(stored)

    def _check_free(self, name: str, experiment: str) -> None:
        """The store checks these again. Here they are refused before any arm is built."""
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

    def _build(self, name: str, arm: str, wanted: Arm, ask: ChangeOptions) -> int:
        if wanted.version:
            return wanted.version
        own = replace(ask, progress=lambda step: ask.progress(f"Building the arm {quoted(arm)}: {step}"))
        try:
            return self.changes.prepare(name, _edit(wanted, ask.allow), own)
        except VotaryError as error:
            error.message = f"In the arm {quoted(arm)}: {error.message}"
            error.args = (error.message,)
            raise


def _edit(arm: Arm, allow: Collection[str]) -> Edit:
    if (whole := arm.definition) is not None:
        return lambda _: whole
    keys = arm.model_dump(exclude_unset=True, exclude={"version", "members"})

    def edit(definition: Json) -> Json:
        # Removals come last, so that an arm may replace the only member with another.
        for name, member in sorted((arm.members or {}).items(), key=lambda item: item[1] is None):
            if member is None:
                definition = remove_member(name)(definition)
                continue
            given = member if isinstance(member, dict) else {"path": member}
            definition = swap_member(name, given, allow=allow)(definition)
            if given.keys() & {"members", "from"}:  # a nested definition keeps nothing of a file's keys
                definition["members"][name] = given
        if "from" in keys:
            definition = {
                key: value for key, value in definition.items() if key not in ("members", "combiner")
            }
        return {key: value for key, value in (definition | keys).items() if value is not None}

    return edit

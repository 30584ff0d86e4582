"""Reading an experiment's report, ending it and deleting it. Call these off the event loop."""

import math
import threading
import time
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from ensembles.errors import GuardError, quoted, suggestion
from votary.changes.operations import Changes
from votary.changes.options import ChangeOptions
from votary.errors import ConflictError, NotFoundError
from votary.experiments.analysis.report import describe, make_report
from votary.experiments.analysis.summary import difference_clause
from votary.experiments.bodies import CONTROL
from votary.experiments.label_queue.ids import delete_ids
from votary.experiments.plan import Plan
from votary.experiments.standing import auto_summary, undone_summary
from votary.experiments.tallies import delete_tallies, read_tallies, remember_verdicts
from votary.records.feedback_logs import Claim
from votary.registry import Registry, unknown_ensemble
from votary.replies import Experiment, ExperimentList, Outcome, Report
from votary.store import Store, StoredExperiment
from votary.store.history import read_undo_stack
from votary.store.tables import experiments

UNFIT = ("worse", "failures")  # the causes for which `auto` takes an arm out


def feedback_claims(store: Store, name: str) -> list[Claim]:
    """For retention: until an experiment is deleted, its report needs the feedback on its rows."""
    return [claim_of(stored) for stored in store.experiments(name)]


def claim_of(stored: StoredExperiment) -> Claim:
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
    reporting: threading.Lock = field(default_factory=threading.Lock)

    def listing(self, name: str) -> ExperimentList:
        if not self.store.state(name).newest:
            raise unknown_ensemble(name, list(self.registry.serving))
        return ExperimentList(experiments=[self._describe(stored) for stored in self.store.experiments(name)])

    def report(self, name: str, experiment: str) -> Report:
        return self.analyse(name, experiment, time.time())[0]

    def analyse(self, name: str, experiment: str, now: float) -> tuple[Report, float]:
        """The report, and when it next changes by time alone, as a row outgrows `label_delay`."""
        claim = claim_of(self.store.experiment(name, experiment))
        with self.reporting:
            with self.store.reading() as db:
                records = claim.records.read_whole(db)
            # It is read after the records, so that its plan has the shares of every one of them.
            stored = self.store.experiment(name, experiment)
            plan = Plan.model_validate(stored.plan)
            with self.store.reading() as db:
                tallies = read_tallies(db, stored.id)
                report = make_report(
                    stored, records, claim.feedback(db), tallies, now, trusted_only=plan.auto
                )
        remember_verdicts(self.store, stored, report, tallies)
        if self._is_undone(stored):
            report.status, report.summary = "rolled_back", undone_summary(report, self.store.state(name).live)
        elif plan.auto:
            report.summary = auto_summary(plan, report, now)
        if not report.waiting:
            return report, math.inf
        due = records["time"] + (plan.label_delay or 0)
        return report, float(due[due > now].min(initial=math.inf))

    def end(self, name: str, experiment: str, options: ChangeOptions, promote: str | None = None) -> Outcome:
        stored = self.store.experiment(name, experiment)
        if promote is not None and promote not in stored.arms:
            hint = suggestion(promote, stored.arms)
            raise NotFoundError(f"There is no arm {quoted(promote)}. {hint}", code="unknown_arm")
        if promote and promote != CONTROL and "worse" not in options.allow:
            _refuse_worse_arm(Plan.model_validate(stored.plan), self.report(name, experiment), promote)
        return self.changes.end_experiment(name, experiment, replace(options, route="promote"), promote)

    def delete(self, name: str, experiment: str, *, dry_run: bool) -> Experiment:
        stored = self.store.experiment(name, experiment)
        if stored.ended_at is None:
            raise ConflictError(f"{quoted(experiment)} is running. Stop it first.", code="experiment_running")
        with self.store.editing(name) as catalog:
            claim = claim_of(stored)
            if (
                not dry_run
                and catalog.db.execute(experiments.delete().where(experiments.c.id.in_(claim.owner))).rowcount
            ):
                delete_tallies(catalog.db, stored.id)
                delete_ids(catalog.db, stored.id)
                claim.delete(catalog.db)
        return self._describe(stored)

    def _describe(self, stored: StoredExperiment) -> Experiment:
        found = describe(stored)
        return found.model_copy(update={"status": "rolled_back"}) if self._is_undone(stored) else found

    def _is_undone(self, stored: StoredExperiment) -> bool:
        """Whether an arm was promoted, and a rollback has since gone back past its version."""
        if stored.promoted is None or stored.arms[stored.promoted] == stored.arms[CONTROL]:
            return False
        with self.store.reading() as db:
            stack, version = read_undo_stack(db, stored.ensemble), stored.arms[stored.promoted]
        return version in stack.rolled_back or version not in stack.versions


def _refuse_worse_arm(plan: Plan, report: Report, name: str) -> None:
    """The guard `worse`, by live evidence."""
    arm = report.arms[name]
    taken_out = [each.summary for each in report.actions if each.arm == name and each.cause in UNFIT]
    if arm.verdict == "worse":
        evidence = f"The arm {quoted(name)} is worse: {difference_clause(report, plan.row_metric, arm)}."
    elif taken_out:
        evidence = f"The experiment found the arm {quoted(name)} unfit. {taken_out[0]}"
    else:
        return
    raise GuardError(
        f"{evidence} To promote it all the same, give --allow worse (?allow=worse).", code="worse"
    )

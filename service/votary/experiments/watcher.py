"""Looks at running experiments at intervals, stores their verdicts, and takes the actions of `auto`.

One worker looks for all replicas. An action is one transaction, which holds only if the stored plan is still
the one that was looked at. So it happens exactly once, whoever looks, and a restart forgets nothing.

A look is a whole report. It is made only when its inputs have changed, and after a pause in proportion to
the time that the last one took. So looks take a fixed, small share of a core however many records there are.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from ensembles.errors import VotaryError
from votary.changes.options import ChangeOptions
from votary.changes.outcomes import add_event
from votary.errors import UnavailableError
from votary.experiments import actions
from votary.experiments.bodies import CONTROL
from votary.experiments.lifecycle import Experiments, claim_of
from votary.experiments.plan import Plan
from votary.experiments.tallies import ALL_ARMS, read_tallies
from votary.periodic import PeriodicTask
from votary.records.feedback_logs import SharedFeedback
from votary.replies import Action
from votary.store import StoredExperiment, tables
from votary.store.catalog import Catalog
from votary.store.history import AUTO

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
# The pause after a look, as a multiple of its duration. Without `auto`, only Prometheus reads the result.
AUTO_PAUSE, PLAIN_PAUSE = 50, 200
RETRY_SECONDS = 10


class OvertakenError(Exception):
    """The experiment has changed since it was looked at."""


@dataclass
class Watched:
    """What this worker remembers of a running experiment. Losing it costs only one more look."""

    stored: StoredExperiment
    plan: Plan
    inputs: tuple[float, ...] | None = None  # the counts of records and feedback at the last look
    next_due: float = math.inf  # when a row that was then too young comes to count
    paused_until: float = 0
    logged: Literal["untrusted", "failure"] | None = None


class ExperimentWatcher:
    def __init__(self, experiments: Experiments, on_action: Callable[[str, str], None]) -> None:
        """`on_action` gets the ensemble's name and the kind of each action that this worker takes."""
        self._experiments, self._store, self._on_action = experiments, experiments.store, on_action
        self._revisions: dict[str, int] = {}
        self._watched: dict[str, Watched] = {}

    def task(self) -> PeriodicTask:
        return PeriodicTask("Watching experiments", lambda: self.check(time.time()), POLL_SECONDS)

    def check(self, now: float) -> None:
        self._follow()
        if not (self._watched and self._store.presence.is_leader()):
            return
        for watched in list(self._watched.values()):
            with self._failing_alone(watched, now):
                if self._act(watched, self._look(watched, now)):
                    continue
            # Control returns at the deadline even if no report can be made, or no arm promoted.
            with self._failing_alone(watched, now):
                self._act(watched, actions.at_deadline(watched.plan, watched.stored.started_at, now))

    def _follow(self) -> None:
        """Read an ensemble's experiment again when its revision has moved. Otherwise this costs no query."""
        for name, status in self._store.presence.statuses().items():
            if self._revisions.get(name) == status.revision:
                continue
            if (stored := self._store.running(self._store.state(name))) is None:
                self._watched.pop(name, None)
            elif name not in self._watched or self._watched[name].stored.plan != stored.plan:
                self._watched[name] = Watched(stored, Plan.model_validate(stored.plan))
            self._revisions[name] = status.revision

    def _look(self, watched: Watched, now: float) -> Action | None:
        stored, plan = watched.stored, watched.plan
        with self._store.reading() as db:
            tallies = read_tallies(db, stored.id)
            if plan.auto and (action := actions.on_failures(plan, tallies, now)):
                return action
            if now < watched.paused_until and not actions.at_deadline(plan, stored.started_at, now):
                return None
            kind = claim_of(stored).kind
            sent = [SharedFeedback(stored.ensemble, trusted).log(kind).count(db) for trusted in (True, False)]
        inputs = (tallies[ALL_ARMS, "rows"], *sent)
        if (inputs == watched.inputs and now < watched.next_due) or not (plan.auto or any(sent)):
            return None
        began = time.thread_time()
        report, watched.next_due = self._experiments.analyse(stored.ensemble, stored.name, now)
        watched.paused_until = now + (time.thread_time() - began) * (AUTO_PAUSE if plan.auto else PLAIN_PAUSE)
        self._store_verdicts(stored, {name: arm.verdict for name, arm in report.arms.items() if arm.verdict})
        if plan.auto and actions.has_only_untrusted_labels(report) and not watched.logged:
            watched.logged = "untrusted"
            log.warning("An experiment cannot act, since its labels are not trusted", extra=_fields(stored))
        action = actions.on_report(plan, report, now) if plan.auto else None
        watched.inputs = None if action else inputs  # An action that fails is tried again.
        return action

    def _store_verdicts(self, stored: StoredExperiment, verdicts: dict[str, str]) -> None:
        column = tables.experiments.c
        changed = column.id == stored.id, column.verdicts.is_distinct_from(verdicts)
        with self._store.writing() as db:
            db.execute(tables.experiments.update().where(*changed).values(verdicts=verdicts))

    def _act(self, watched: Watched, action: Action | None) -> bool:
        """Returns whether there was an action, which this worker or another has then taken."""
        if action is None:
            return False
        stored, plan = watched.stored, actions.plan_after(watched.plan, action)

        def write(catalog: Catalog) -> None:
            running = catalog.running_experiment()
            if running is None or running.plan != stored.plan:  # The plan's salt tells experiments apart.
                raise OvertakenError
            catalog.revise_experiment(plan.model_dump(mode="json"))
            if action.action != "promote":  # A promotion has the entry of the version that goes live.
                add_event(catalog, stored.arms[action.arm or CONTROL], AUTO, action.summary)

        with suppress(OvertakenError):
            if action.action in ("promote", "stop"):
                route, promoted = ("promote", action.arm) if action.action == "promote" else (AUTO, None)
                options = ChangeOptions(route, note=action.summary, on_commit=write)
                self._experiments.changes.end_experiment(stored.ensemble, stored.name, options, promoted)
            else:
                with self._store.editing(stored.ensemble) as catalog:
                    write(catalog)
            level = logging.WARNING if action.action in ("retire", "stop") else logging.INFO
            fields = _fields(stored) | action.model_dump(include={"action", "arm", "cause", "summary"})
            log.log(level, "An experiment acted by itself", extra=fields)
            self._on_action(stored.ensemble, action.action)
        del self._revisions[stored.ensemble]
        return True

    @contextmanager
    def _failing_alone(self, watched: Watched, now: float) -> Iterator[None]:
        """One experiment's fault is logged once, and holds up no other."""
        try:
            yield
        except UnavailableError:
            raise
        except Exception as error:
            watched.paused_until = now + RETRY_SECONDS
            if watched.logged != "failure":
                watched.logged = "failure"
                known, fields = isinstance(error, VotaryError), _fields(watched.stored)
                log.error("Watching an experiment failed: %s", error, extra=fields, exc_info=not known)


def _fields(stored: StoredExperiment) -> dict[str, str]:
    return {"ensemble": stored.ensemble, "experiment": stored.name}

"""What the scoring path tells of its answers, for experiments and for `--record`."""

from contextlib import ExitStack
from typing import Self

from votary.experiments.backlog import Backlog
from votary.experiments.decisions import DecisionKeeper
from votary.experiments.keeper import ExperimentKeeper, OnDropped
from votary.experiments.shadows import Shadows
from votary.experiments.sweep import sweep
from votary.periodic import PeriodicTask
from votary.registry import RunningExperiment
from votary.scoring.batches import ScoredBatch
from votary.settings import Settings
from votary.store import Store

SWEEP_EVERY = 60
STOPPING_SECONDS = 3
FRESH_SECONDS = 2


class Recorder:
    """Leaving its `with` block stores all that is still queued."""

    def __init__(self, store: Store, settings: Settings, on_dropped: OnDropped) -> None:
        self._shadows = Shadows(settings.member_timeout)
        self._keeper = ExperimentKeeper(store, self._shadows, on_dropped)
        self._experiments = Backlog("Recording experiments", self._keeper, settings.max_backlog)
        # A queue of its own, so that a slow shadow arm never costs a decision.
        self._decisions = None
        if settings.record:
            keeper = DecisionKeeper(store, settings.record, on_dropped)
            self._decisions = Backlog("Recording decisions", keeper, settings.max_backlog)
        self._sweeper = PeriodicTask("Deleting old records", lambda: sweep(store), SWEEP_EVERY, delay=5)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        for part in (self._sweeper, self._experiments, self._decisions):
            if part:
                self._stack.enter_context(part)
        return self

    def __exit__(self, *_: object) -> None:
        self._shadows.hurry(STOPPING_SECONDS)
        self._stack.close()

    def scored(self, batch: ScoredBatch) -> None:
        if not batch.table.values.size:
            return
        if batch.running:
            self._experiments.add(batch)
        if self._decisions:
            self._decisions.add(batch)

    def arm_failed(self, running: RunningExperiment, arm: str, rows: int) -> None:
        """An arm of a split gave its caller an error."""
        self._keeper.count(running, arm, "errors", rows)

    def catch_up_experiments(self) -> None:
        """So that a reader finds what this worker has just answered."""
        self._experiments.catch_up(FRESH_SECONDS)

    def catch_up_decisions(self) -> None:
        if self._decisions:
            self._decisions.catch_up(FRESH_SECONDS)

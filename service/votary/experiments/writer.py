"""The record writer for experiments. It stores an experiment's records and tallies in one transaction."""

import threading
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

import numpy as np
import sqlalchemy as sa

from votary.experiments.label_queue.ids import RowId, store_ids
from votary.experiments.plan import plan_of
from votary.experiments.row_records import Failure, failure_records, make_records
from votary.experiments.shadows import Shadows
from votary.experiments.tallies import ALL_ARMS, Tallies, add_tallies, lock_experiment, read_tallies
from votary.records.backlog import OnDropped, QueuedBatch, RecordWriter
from votary.records.log import Records
from votary.registry import RunningExperiment
from votary.scoring.batches import RequestRows, ScoredBatch
from votary.store import Store

STOPPING_SECONDS = 3  # how much longer shadow arms may take once the server is stopping
MAX_FAILURES = 10_000  # that wait for their records while the database is away; the tally counts all


@dataclass
class Unsaved:
    records: list[Records] = field(default_factory=list)
    tallies: Tallies = field(default_factory=lambda: defaultdict(float))
    queued_ids: dict[int, RowId] = field(default_factory=dict)  # by key
    failures: deque[Failure] = field(default_factory=lambda: deque(maxlen=MAX_FAILURES))


class ExperimentWriter(RecordWriter):
    task_name = "Recording experiments"

    def __init__(self, store: Store, shadows: Shadows, on_dropped: OnDropped) -> None:
        self._store, self._shadows, self._on_dropped = store, shadows, on_dropped
        self._unsaved: defaultdict[RunningExperiment, Unsaved] = defaultdict(Unsaved)
        self._counts: Counter[tuple[RunningExperiment, str, str]] = Counter()  # added by other threads
        self._failures: deque[tuple[RunningExperiment, Failure]] = deque(maxlen=MAX_FAILURES)  # so are these
        self._counting = threading.Lock()
        self._full: set[str] = set()  # the salts of the experiments that have reached `max_rows`

    def wants(self, batch: ScoredBatch) -> bool:
        return batch.experiment is not None

    def begin_shutdown(self) -> None:
        self._shadows.begin_shutdown(STOPPING_SECONDS)

    def arm_failed(
        self, running: RunningExperiment, arm: str, rows: int, own: bool, culprit: RequestRows
    ) -> None:
        """Count rows for which an arm of a split gave its caller an error, `own` if control would not."""
        self._count(running, arm, "errors", rows)
        if own:
            self._count(running, arm, "own_failures", 1)
        # `auto` has tried the rows on control. A caller's bad rows must not be able to steer it.
        if own or not plan_of(running).auto:
            self._failures.append(
                (running, Failure(arm, culprit.keys()[0], culprit.each_unit()[0], time.time()))
            )

    def drop(self, batch: ScoredBatch) -> None:
        assert batch.experiment
        self._drop_rows(batch.experiment, len(batch.table))

    def prepare(self, queued: list[QueuedBatch]) -> None:
        groups: defaultdict[tuple[RunningExperiment, str | None], list[QueuedBatch]] = defaultdict(list)
        for each in queued:
            assert each.batch.experiment
            groups[each.batch.experiment, each.batch.arm].append(each)
        for (running, _), group in groups.items():
            if plan_of(running).salt in self._full:
                for each in group:
                    self.drop(each.batch)
            else:
                unsaved = self._unsaved[running]
                made = make_records(running, group, self._shadows, unsaved.tallies, unsaved.queued_ids)
                unsaved.records.append(made)
                if given_up := sum(len(each.batch.table) for each in group) - len(made):
                    self._drop_rows(running, given_up)
                    self._count(running, ALL_ARMS, "given_up", given_up)

    def save(self) -> None:
        for _ in range(len(self._failures)):
            running, failure = self._failures.popleft()
            self._unsaved[running].failures.append(failure)
        with self._counting:
            counts, self._counts = self._counts, Counter()
        for (running, arm, what), rows in counts.items():
            self._unsaved[running].tallies[arm, what] += rows
        for running, unsaved in list(self._unsaved.items()):
            with self._store.writing() as db:
                excess = self._write(db, running, unsaved)
            del self._unsaved[running]
            if excess:
                self._full.add(plan_of(running).salt)
                self._on_dropped(running.ensemble, excess)

    def _drop_rows(self, running: RunningExperiment, rows: int) -> None:
        self._count(running, ALL_ARMS, "dropped", rows)
        self._on_dropped(running.ensemble, rows)

    def _count(self, running: RunningExperiment, arm: str, what: str, rows: int) -> None:
        with self._counting:
            self._counts[running, arm, what] += rows

    def _write(self, db: sa.Connection, running: RunningExperiment, unsaved: Unsaved) -> int:
        """Returns how many records were past the experiment's `max_rows`."""
        # The lock keeps workers from passing `max_rows` together.
        if not lock_experiment(db, running.id, running.started_at):
            return 0
        plan = plan_of(running)
        records = np.concatenate([*unsaved.records, failure_records(plan, unsaved.failures)])
        kept = records[: plan.max_rows - int(read_tallies(db, running.id)[ALL_ARMS, "rows"])]
        plan.log(running.ensemble, running.id).append(db, kept)
        if plan.labels == "queue":
            store_ids(self._store, db, running.id, kept["key"][kept["chance"] > 0], unsaved.queued_ids)
        tallies, excess = unsaved.tallies.copy(), len(records) - len(kept)
        tallies[ALL_ARMS, "rows"] += len(kept)
        tallies[ALL_ARMS, "dropped"] += excess
        add_tallies(self._store, db, running.id, tallies)
        return excess

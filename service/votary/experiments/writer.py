"""The record writer for experiments. It stores an experiment's records and tallies in one transaction."""

import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import sqlalchemy as sa

from votary.experiments.plan import plan_of
from votary.experiments.row_records import make_records
from votary.experiments.shadows import Shadows
from votary.experiments.tallies import ALL_ARMS, Tallies, add_tallies, read_tallies
from votary.records.backlog import OnDropped, QueuedBatch, RecordWriter
from votary.records.log import Records
from votary.registry import RunningExperiment
from votary.scoring.batches import RequestRows, ScoredBatch
from votary.store import Store
from votary.store.tables import experiments

STOPPING_SECONDS = 3  # how much longer shadow arms may take once the server is stopping


@dataclass
class Unsaved:
    records: list[Records] = field(default_factory=list)
    tallies: Tallies = field(default_factory=lambda: defaultdict(float))


class ExperimentWriter(RecordWriter):
    task_name = "Recording experiments"

    def __init__(self, store: Store, shadows: Shadows, on_dropped: OnDropped) -> None:
        self._store, self._shadows, self._on_dropped = store, shadows, on_dropped
        self._unsaved: defaultdict[RunningExperiment, Unsaved] = defaultdict(Unsaved)
        self._counts: Counter[tuple[RunningExperiment, str, str]] = Counter()  # added by other threads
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
                unsaved.records.append(made := make_records(running, group, self._shadows, unsaved.tallies))
                if given_up := sum(len(each.batch.table) for each in group) - len(made):
                    self._drop_rows(running, given_up)
                    self._count(running, ALL_ARMS, "given_up", given_up)

    def save(self) -> None:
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
        # The row lock keeps workers from passing `max_rows` together. A deleted experiment has no row.
        same = (experiments.c.id == running.id, experiments.c.started_at == running.started_at)
        if db.scalar(sa.select(experiments.c.id).where(*same).with_for_update()) is None:
            return 0
        plan = plan_of(running)
        records = np.concatenate([plan.blank(0), *unsaved.records])
        kept = records[: plan.max_rows - int(read_tallies(db, running.id)[ALL_ARMS, "rows"])]
        plan.log(running.ensemble, running.id).append(db, kept)
        tallies, excess = unsaved.tallies.copy(), len(records) - len(kept)
        tallies[ALL_ARMS, "rows"] += len(kept)
        tallies[ALL_ARMS, "dropped"] += excess
        add_tallies(self._store, db, running.id, tallies)
        return excess

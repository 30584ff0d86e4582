"""Keeps experiments' records: turns gathered batches into records and sums, and stores both at once."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import sqlalchemy as sa

from votary.experiments.answers import make_records
from votary.experiments.backlog import Entry
from votary.experiments.logs import Log, Sums, add_tallies, read_tallies
from votary.experiments.plan import Records, plan_of
from votary.experiments.shadows import Shadows
from votary.registry import RunningExperiment
from votary.scoring.batches import ScoredBatch
from votary.store import Store
from votary.store.tables import experiments

OnDropped = Callable[[str, int], None]


@dataclass
class Unsaved:
    records: list[Records] = field(default_factory=list)
    sums: Sums = field(default_factory=lambda: defaultdict(float))


class ExperimentKeeper:
    def __init__(self, store: Store, shadows: Shadows, on_dropped: OnDropped) -> None:
        self._store, self._shadows, self._on_dropped = store, shadows, on_dropped
        self._unsaved: defaultdict[RunningExperiment, Unsaved] = defaultdict(Unsaved)
        self._counts: Counter[tuple[RunningExperiment, str, str]] = Counter()  # from other threads
        self._counting = threading.Lock()
        self._full: set[str] = set()  # by salt

    def count(self, running: RunningExperiment, arm: str, what: str, rows: int) -> None:
        with self._counting:
            self._counts[running, arm, what] += rows

    def shed(self, batch: ScoredBatch) -> None:
        assert batch.running
        self.count(batch.running, "", "dropped", len(batch.table))
        self._on_dropped(batch.running.ensemble, len(batch.table))

    def prepare(self, entries: list[Entry]) -> None:
        groups: defaultdict[tuple[RunningExperiment, str | None], list[Entry]] = defaultdict(list)
        for entry in entries:
            assert entry.batch.running
            groups[entry.batch.running, entry.batch.arm].append(entry)
        for (running, _), group in groups.items():
            if plan_of(running).salt in self._full:
                for entry in group:
                    self.shed(entry.batch)
            else:
                unsaved = self._unsaved[running]
                unsaved.records.append(make_records(running, group, self._shadows, unsaved.sums))

    def save(self) -> None:
        with self._counting:
            counts, self._counts = self._counts, Counter()
        for (running, arm, what), rows in counts.items():
            self._unsaved[running].sums[arm, what] += rows
        for running, unsaved in list(self._unsaved.items()):
            with self._store.writing() as db:
                beyond = self._write(db, running, unsaved)
            del self._unsaved[running]
            if beyond:
                self._full.add(plan_of(running).salt)
                self._on_dropped(running.ensemble, beyond)

    def _write(self, db: sa.Connection, running: RunningExperiment, unsaved: Unsaved) -> int:
        """Returns how many records were past the experiment's cap."""
        # The lock makes workers take turns at the cap. No row means that the experiment was deleted.
        same = (experiments.c.id == running.id, experiments.c.started_at == running.started_at)
        if db.scalar(sa.select(experiments.c.id).where(*same).with_for_update()) is None:
            return 0
        plan = plan_of(running)
        records = np.concatenate([plan.blank(0), *unsaved.records])
        kept = records[: plan.max_rows - int(read_tallies(db, running.id)["", "rows"])]
        Log.of_records(running.ensemble, running.id, plan.layout).append(db, kept)
        sums, beyond = unsaved.sums.copy(), len(records) - len(kept)
        sums["", "rows"] += len(kept)
        sums["", "dropped"] += beyond
        add_tallies(self._store, db, running.id, sums)
        return beyond

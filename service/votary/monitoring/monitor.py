"""The hooks through which the rest of the service reports what it does. All are safe from any thread.

A request costs two list appends. The lists are aggregated into counts a few hundred entries at a time, and
also each time that this worker publishes its snapshot.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import time
from typing import Self, TypeVar
from weakref import WeakSet

from ensembles.data.table import Table
from ensembles.result import Result
from votary.monitoring.cascades import CascadeChecker
from votary.monitoring.counts import count_batches
from votary.monitoring.drift import measure_drift
from votary.monitoring.joined_rows import JoinedRows
from votary.monitoring.requests import Request, count_requests, forget_old_slots
from votary.monitoring.sample import Sample, with_block
from votary.monitoring.snapshot import Block, Snapshot, SnapshotFiles
from votary.periodic import PeriodicTask
from votary.registry import Registry, Version
from votary.replies import Drift
from votary.scoring.batches import ScoredBatch

log = logging.getLogger(__name__)

T = TypeVar("T")

INTERVAL = 1.0  # seconds between publications
MAX_BATCHES = 256
MAX_CELLS = 2**17
MAX_REQUESTS = 2048


class Monitor:
    def __init__(self, registry: Registry, folder: Path | None = None) -> None:
        """`folder` is shared by the workers of one server, if it has several."""
        self._registry = registry
        self._files = SnapshotFiles(folder)
        self._batches: list[tuple[Version, Table, Result]] = []
        self._cells = 0
        self._requests: list[Request] = []
        self._logged: WeakSet[Version] = WeakSet()
        self._lock = threading.Lock()  # guards all that follows
        self._snapshot = Snapshot()
        self._samples: dict[str, Sample] = {}  # of each ensemble's live version
        self.cascades = CascadeChecker(self._cascade_checked)
        self._publisher = PeriodicTask("Publishing metrics", self.publish, INTERVAL)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.callback(self.publish)
        self._stack.enter_context(self._publisher)
        self._stack.enter_context(self.cascades.task)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def scored(self, batch: ScoredBatch) -> None:
        """A batch was answered."""
        table = batch.table
        self._batches.append((batch.version, table, batch.result))
        self._cells += table.values.size  # A race here can only delay the next aggregation.
        if len(self._batches) >= MAX_BATCHES or self._cells >= MAX_CELLS:
            self._aggregate_if_free()

    def request(self, route: str, ensemble: str, status: int, seconds: float) -> None:
        """A request ended. `route` is one of the server's own; `ensemble` may be any text."""
        self._requests.append((route, ensemble, status, seconds, time()))
        if len(self._requests) >= MAX_REQUESTS:
            self._aggregate_if_free()

    def build_failed(self, ensemble: str) -> None:
        """A change could not be built."""
        self._count("failed_builds", ensemble, 1)

    def dropped(self, ensemble: str, records: int = 1) -> None:
        """Records of predictions were dropped under load."""
        self._count("dropped_records", ensemble, records)

    def member_failed(self, ensemble: str, member: str, code: str) -> None:
        """A native member failed, crashed or ran out of time."""
        with self._lock:
            self._snapshot.count(("member_failures", ensemble, member, code), 1)

    def experiment_acted(self, ensemble: str, action: str) -> None:
        """This worker took an automatic action of an experiment."""
        with self._lock:
            self._snapshot.count(("experiment_actions", ensemble, action), 1)

    def unclean_stop(self) -> None:
        """A worker with `--record` ended before it had stored all its records."""
        with self._lock:
            self._snapshot.count(("unclean_stops",), 1)

    def publish(self) -> None:
        with self._lock:
            self._aggregate()
            forget_old_slots(self._snapshot)
            live = [serving.live for serving in self._registry.serving.values()]
            sampled = {version: sample for version in live if (sample := self._sample_of(version))}
            self._samples = {version.name: sample for version, sample in sampled.items()}
            self._snapshot.blocks, self._snapshot.checked = {}, {}
            for version, sample in sampled.items():
                with self._failing_alone(version):
                    if drawn := sample.advance():
                        self.cascades.offer(version, drawn)
                    self._snapshot.blocks[version.name, version.number] = sample.blocks
                    self._snapshot.checked[version.name, version.number] = sample.checked
            self._files.publish(self._snapshot)

    def read(self) -> Snapshot:
        """The sum over all workers: this one up to now, the others up to their last publication."""
        with suppress(OSError):  # on a full disk, the metrics are needed most
            self.publish()
        return self._files.read()

    def drifts(self, snapshot: Snapshot) -> list[Drift]:
        """The drift of every live version."""
        found = []
        for serving in self._registry.serving.values():
            with self._failing_alone(serving.live):
                found.append(measure_drift(snapshot, serving.live))
        return found

    @contextmanager
    def _failing_alone(self, version: Version) -> Iterator[None]:
        """A fault in one version's figures is logged once, and costs no other version its own."""
        try:
            yield
        except Exception:
            if version not in self._logged:
                self._logged.add(version)
                fields = {"ensemble": version.name, "version": version.number}
                log.exception("Some of this version's metrics are missing", extra=fields)

    def _count(self, metric: str, ensemble: str, amount: int) -> None:
        with self._lock:
            self._snapshot.count((metric, ensemble if ensemble in self._registry.serving else ""), amount)

    def _sample_of(self, version: Version) -> Sample | None:
        """A sample belongs to a version's summary of `data`, which its later revisions share."""
        sample = self._samples.get(version.name)
        return sample if sample and sample.reference is version.ensemble.reference else None

    def _cascade_checked(self, version: Version, block: Block) -> None:
        with self._lock:
            if sample := self._sample_of(version):
                sample.checked = with_block(sample.checked, block)

    def _aggregate_if_free(self) -> None:
        """Skips if another thread is aggregating, so that the event loop never waits for the lock."""
        if self._lock.acquire(blocking=False):
            try:
                self._aggregate()
            finally:
                self._lock.release()

    def _aggregate(self) -> None:
        count_requests(self._snapshot, _take(self._requests), self._registry.serving)
        self._cells = 0
        groups = defaultdict(list)
        for batch in _take(self._batches):
            groups[batch[0]].append(batch)
        for version, batches in groups.items():
            with self._failing_alone(version):
                self._aggregate_version(version, batches)

    def _aggregate_version(self, version: Version, batches: list[tuple[Version, Table, Result]]) -> None:
        _, tables, results = zip(*batches, strict=True)
        ensemble, serving = version.ensemble, self._registry.serving.get(version.name)
        live = serving.live if serving else version
        rows = JoinedRows(tables)
        predictions = count_batches(self._snapshot, version, live, rows, results)
        if serving and ensemble.reference and ensemble.reference is live.ensemble.reference:
            sample = self._sample_of(version) or Sample(ensemble.schema, ensemble.reference)
            self._samples[version.name] = sample
            sample.offer(rows, predictions)


def _take(pending: list[T]) -> list[T]:
    """Empty a list to which other threads may be appending, and lose nothing."""
    taken = pending[:]
    del pending[: len(taken)]
    return taken

"""Keeps each ensemble's outcomes within their age and their size.

When they grow too large, a smaller share of the ids is kept, among the old rows and the new alike. Dropping
the oldest rows instead would leave nothing for labels that come late. A sweep then deletes what has left the
sample or has expired, in short transactions, and every label but the one that counts for each prediction.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import sqlalchemy as sa

from votary.periodic import PeriodicTask
from votary.records.feedback_logs import CHUNKS_AT_ONCE
from votary.records.join import Mask
from votary.records.keyed_log import DIGITS, new_entries
from votary.records.log import Records
from votary.records.outcomes.attach import Predictions
from votary.records.outcomes.labels import PENDING_SECONDS, settle_pending
from votary.records.outcomes.sample import Sample, lock_sample
from votary.records.outcomes.versions import RecordedVersion, delete_version, read_versions
from votary.settings import Settings
from votary.store import Store
from votary.store.cleanup import DAY
from votary.store.record_tables import log_chunks, outcome_samples

INTERVAL_SECONDS = 5
SWEEPS = 100  # in the time that outcomes are kept, at least

# These are shares of the limit on bytes. What FULL leaves is for pending labels and the database's overhead.
FULL = 0.88  # Nothing more is stored before a sweep.
CROWDED = 0.8  # A sweep starts in the background.
THINNED = 0.6  # A smaller sample aims at this.
ROOMY = 0.3  # The share of ids doubles again, as when a burst of traffic has expired.


@dataclass(frozen=True)
class Upkeep:
    store: Store
    settings: Settings

    def task(self) -> PeriodicTask:
        return PeriodicTask("Sweeping outcomes", self.run, INTERVAL_SECONDS, delay=INTERVAL_SECONDS)

    def run(self) -> None:
        if not self.settings.outcome_days:
            return  # Another replica, or the next start, may want what is stored.
        with self.store.reading() as db:
            samples = [Sample(*row) for row in db.execute(outcome_samples.select())]
            now = db.execute(sa.select(self.store.now)).scalar_one()
        for sample in samples:
            settle_pending(self.store, sample, now - PENDING_SECONDS)
            if self._is_due(sample, 0, now):
                self.make_room(sample.ensemble, 0)

    def fits(self, sample: Sample, size: int) -> bool:
        return sample.used_bytes + size <= FULL * self.settings.outcome_bytes

    def make_room(self, ensemble: str, size: int) -> None:
        """Sweep, so that `size` more bytes fit, unless another worker has just done so."""
        limit = self.settings.outcome_bytes
        with self.store.presence.lease(f"outcomes of {ensemble}", lambda: None):
            with self.store.writing() as db:
                sample = lock_sample(self.store, db, ensemble)
                now = db.execute(sa.select(self.store.now)).scalar_one()
                if not self._is_due(sample, size, now):
                    return
                if sample.used_bytes + size > CROWDED * limit:
                    # A sweep that was cut short has lowered the share, though not yet the bytes.
                    for_all_ids = sample.needed_bytes / sample.swept_share + size / sample.share
                    sample = replace(sample, share=min(sample.share, THINNED * limit / max(for_all_ids, 1)))
                    sample.update(db, share=sample.share)
                versions = read_versions(db, ensemble)
            self._sweep(sample, versions, now)

    def _is_due(self, sample: Sample, size: int, now: float) -> bool:
        return (
            sample.used_bytes + size > CROWDED * self.settings.outcome_bytes
            or sample.share < sample.swept_share
            or now - sample.swept_at > self.settings.outcome_days * DAY / SWEEPS
        )

    def _sweep(self, sample: Sample, versions: list[RecordedVersion], now: float) -> None:
        oldest = now - self.settings.outcome_days * DAY

        def stays(records: Records) -> Mask:
            return sample.holds(records["key"]) & (records["time"] >= oldest)

        affected = sa.true() if sample.share < sample.swept_share else log_chunks.c.oldest < oldest
        for version in versions:
            after: int | None = 0
            while after is not None:
                with self._turn(sample) as db:
                    after = version.log.filter(db, stays, affected, after, CHUNKS_AT_ONCE)
        # Readers join by the live version's delay, also before that version has answered a row.
        if live := self.store.state(sample.ensemble).live:
            ruling = self.store.manifest(sample.ensemble, live)["description"]
        else:
            ruling = versions[-1].description if versions else {}
        delay = ruling.get("label_delay", 0)
        labels = 0
        for digit in DIGITS:
            with self._turn(sample) as db:
                labels += _sweep_branch(db, sample, digit, stays, delay, now)
        with self.store.writing() as db:
            self._recount(db, sample, labels, now)

    @contextmanager
    def _turn(self, sample: Sample) -> Iterator[sa.Connection]:
        """A transaction, and then a pause. SQLite's lock is not fair, so other writers could starve."""
        with self.store.writing() as db:
            began = time.monotonic()
            sample.locked(db)
            yield db
        time.sleep((time.monotonic() - began) / 2)

    def _recount(self, db: sa.Connection, before: Sample, labels: int, now: float) -> None:
        sample = before.locked(db)
        rows = size = 0
        for version in read_versions(db, sample.ensemble):
            if not (count := version.log.count(db)):
                delete_version(db, version)
            rows, size = rows + count, size + count * version.layout.itemsize
        share = sample.share
        if replace(sample, rows=rows, bytes=size).needed_bytes < ROOMY * self.settings.outcome_bytes:
            share = min(1, 2 * share) if share == sample.swept_share else share
        labels += sample.labels - before.labels
        sample.update(db, rows=rows, bytes=size, labels=labels, share=share, swept_share=share, swept_at=now)


def _sweep_branch(
    db: sa.Connection, sample: Sample, digit: str, stays: Callable[[Records], Mask], delay: float, now: float
) -> int:
    """Returns how many entries for labels and for the queue are left."""
    entries = sample.predictions.take_branch(db, digit)
    kept, predictions = stays(entries), Predictions(entries["key"], entries["time"])
    sample.predictions.put_branch(db, digit, entries[kept])
    marks = sample.queued.take_branch(db, digit)
    # A mark may be stored before its prediction is.
    marks = marks[np.isin(marks["key"], entries["key"][kept]) | (marks["time"] > now - PENDING_SECONDS)]
    marks = marks.take(np.lexsort((-marks["time"], marks["key"])))
    marks = marks.take(np.unique(marks["key"], return_index=True)[1])
    sample.queued.put_branch(db, digit, marks)
    left = len(marks)
    for trusted in (True, False):
        found = predictions.attach(sample.matched(trusted).take_branch(db, digit), delay)
        wanted = kept & ~np.isnan(found.values)
        labels = new_entries(entries["key"][wanted], found.times[wanted], found.values[wanted])
        sample.matched(trusted).put_branch(db, digit, labels)
        kept, left = kept & ~wanted, left + len(labels)
    return left

"""Notices that a worker with `--record` did not stop cleanly, and says from when its answers may be missing.

Such a worker keeps a row in `recording_workers` until it has stored its last record. Every worker looks for
rows of the dead, so the next start reports a crash, and so does a replica that outlives it.
"""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

import sqlalchemy as sa

from votary.periodic import PeriodicTask
from votary.store import Store
from votary.store.record_tables import recording_workers
from votary.store.tables import workers

log = logging.getLogger(__name__)

CHECK_SECONDS = 5
SILENT_SECONDS = 30  # without a heartbeat. A live worker never waits this long for a busy database.


def mark_recording(store: Store, db: sa.Connection, recorded_until: float) -> None:
    row = {"recorded_until": recorded_until}
    insert = store.insert(recording_workers).values(id=store.presence.id, **row)
    db.execute(insert.on_conflict_do_update(index_elements=["id"], set_=row))


def mark_clean_stop(store: Store) -> None:
    with store.writing() as db:
        db.execute(recording_workers.delete().where(recording_workers.c.id == store.presence.id))


class CrashWatcher(PeriodicTask):
    def __init__(self, store: Store, on_found: Callable[[], None]) -> None:
        super().__init__("Looking for unclean stops", self.check, CHECK_SECONDS)
        self._store, self._on_found = store, on_found
        self._checked = False
        self._silent: set[str] = set()  # at the last check

    def check(self) -> None:
        store, recording = self._store, recording_workers.c
        suspects, self._silent = self._silent, set()
        if not self._checked:
            store.presence.heartbeat()  # This removes the dead workers of this state folder from `workers`.
            self._checked = True
        seen_at = sa.select(workers.c.seen_at).where(workers.c.id == recording.id).scalar_subquery()
        with store.reading() as db:
            silences = db.execute(sa.select(recording.id, store.now - seen_at)).all()
        for worker, silence in silences:
            # A worker that is known to be dead has left `workers`. Silence must last for two checks, because
            # every worker looks silent just after an outage of the database.
            if silence is None or (silence > SILENT_SECONDS and worker in suspects):
                self._report(worker)
            elif silence > SILENT_SECONDS:
                self._silent.add(worker)

    def _report(self, worker: str) -> None:
        """Deleting the row decides which worker reports it."""
        recording = recording_workers.c
        with self._store.writing() as db:
            until = db.scalar(
                recording_workers.delete().where(recording.id == worker).returning(recording.recorded_until)
            )
        if until is not None:
            self._on_found()
            log.warning(
                "Unclean stop: a worker with --record ended before it had stored all its records. Small "
                "requests that it answered after %s may be missing from the past decisions",
                datetime.fromtimestamp(until, UTC).isoformat(timespec="seconds"),
            )

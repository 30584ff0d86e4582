"""Deletes expired decisions, and feedback that nobody can use any more. Workers may do so concurrently."""

from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from votary.periodic import PeriodicTask
from votary.records.log import FEEDBACK_KINDS
from votary.store import Store
from votary.store.record_tables import decision_chunks, decision_keys, log_chunks

EARLY_FEEDBACK = 86_400  # Feedback may come before its prediction, so all is kept for this many seconds.
INTERVAL_SECONDS = 60
CHUNKS_AT_ONCE = 20  # Short transactions keep other writers from waiting long.

Needed = Sequence[sa.ColumnElement[bool]]  # conditions on `log_chunks`; a chunk that meets any one is kept


def retention_task(store: Store, feedback_needed: Needed) -> PeriodicTask:
    delete = partial(delete_expired, store, feedback_needed)
    return PeriodicTask("Deleting old records", delete, INTERVAL_SECONDS, delay=5)


def delete_expired(store: Store, feedback_needed: Needed) -> None:
    expired = sa.select(decision_chunks.c.id).where(decision_chunks.c.expires <= store.now)
    _delete(store, expired, decision_keys.c.chunk, decision_chunks.c.id)

    chunk = log_chunks.c
    old = chunk.log.in_(FEEDBACK_KINDS), chunk.newest < store.now - EARLY_FEEDBACK
    _delete(store, sa.select(chunk.id).where(*old, *map(sa.not_, feedback_needed)), chunk.id)


def _delete(store: Store, found: sa.Select[tuple[int]], *columns: sa.Column[int]) -> None:
    """Delete the rows that have one of the `found` ids in one of these columns."""
    while True:
        with store.reading() as db:
            if db.scalar(found.limit(1)) is None:
                return
        with store.writing() as db:
            ids = db.scalars(found.limit(CHUNKS_AT_ONCE).with_for_update()).all()
            for column in columns:
                db.execute(column.table.delete().where(column.in_(ids)))

"""Deletes what nothing can ask for any more. Any number of workers may sweep at once."""

import sqlalchemy as sa

from votary.experiments.logs import EARLIEST_FEEDBACK, FEEDBACK_KINDS
from votary.store import Store
from votary.store.record_tables import decision_chunks, decision_keys, log_chunks
from votary.store.tables import experiments

AT_ONCE = 20  # chunks, so that no other writer waits long


def sweep(store: Store) -> None:
    expired = sa.select(decision_chunks.c.id).where(decision_chunks.c.expires <= store.now)
    _delete(store, expired, decision_keys.c.chunk, decision_chunks.c.id)

    chunk = log_chunks.c
    useful = sa.exists().where(
        experiments.c.ensemble == chunk.ensemble, experiments.c.started_at - EARLIEST_FEEDBACK <= chunk.newest
    )
    old = chunk.log.in_(FEEDBACK_KINDS), chunk.newest < store.now - EARLIEST_FEEDBACK
    _delete(store, sa.select(chunk.id).where(*old, ~useful), chunk.id)


def _delete(store: Store, found: sa.Select[tuple[int]], *columns: sa.Column[int]) -> None:
    while True:
        with store.reading() as db:
            if db.scalar(found.limit(1)) is None:
                return
        with store.writing() as db:
            ids = db.scalars(found.limit(AT_ONCE).with_for_update()).all()
            for column in columns:
                db.execute(column.table.delete().where(column.in_(ids)))

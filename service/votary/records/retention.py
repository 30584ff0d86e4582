"""Deletes expired decisions and feedback. Workers may do so concurrently."""

from functools import partial

import sqlalchemy as sa

from votary.periodic import PeriodicTask
from votary.records.decisions import DAY, delete_chunks
from votary.records.feedback_logs import Claims, SharedFeedback
from votary.settings import Settings
from votary.store import Store
from votary.store.record_tables import decision_chunks

INTERVAL_SECONDS = 60


def retention_task(store: Store, settings: Settings, claims: Claims) -> PeriodicTask:
    delete = partial(delete_expired, store, settings, claims)
    return PeriodicTask("Deleting old records", delete, INTERVAL_SECONDS, delay=5)


def delete_expired(store: Store, settings: Settings, claims: Claims) -> None:
    expired = decision_chunks.c.expires <= store.now
    with store.reading() as db:
        ids = db.scalars(sa.select(decision_chunks.c.id).where(expired)).all()
    # If another worker deletes a chunk first, SQLite may give its id to a new one.
    delete_chunks(store, ids, expired)
    for state in store.states():
        for trusted in (True, False):
            feedback = SharedFeedback(state.name, trusted)
            feedback.expire(store, claims, settings.feedback_days * DAY, settings.feedback_bytes)

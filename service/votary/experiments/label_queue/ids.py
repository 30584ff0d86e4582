"""The ids of queued rows, as they were sent. A record has only a hash, which nobody could look up."""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from votary.records.keys import Keys
from votary.scoring.batches import ScoredBatch
from votary.store.database import Database
from votary.store.record_tables import queued_ids

RowId = tuple[str | int, int]  # the `id` and `row` by which feedback names a row


def sent_ids(batches: Sequence[ScoredBatch]) -> list[RowId]:
    return [
        row_id
        for batch in batches
        for rows in batch.requests
        for row_id in (rows.keys() if rows.sent_ids is None else ((sent, 0) for sent in rows.sent_ids))
    ]


def store_ids(store: Database, db: sa.Connection, experiment: int, keys: Keys, ids: dict[int, RowId]) -> None:
    """Store the ids of these keys. Hold the experiment's lock, so that two workers cannot deadlock."""
    rows = [
        {"experiment": experiment, "key": signed, "id": ids[key][0], "row": ids[key][1]}
        for key, signed in zip(keys.tolist(), _signed(keys), strict=True)
    ]
    if rows:
        db.execute(store.insert(queued_ids).on_conflict_do_nothing(), rows)


def read_ids(db: sa.Connection, experiment: int, keys: Keys) -> list[RowId | None]:
    """None stands for an id that was deleted, with its experiment, after the keys were read."""
    column, signed = queued_ids.c, _signed(keys)
    rows = db.execute(queued_ids.select().where(column.experiment == experiment, column.key.in_(signed)))
    found = {each.key: (each.id, each.row) for each in rows}
    return [found.get(key) for key in signed]


def delete_ids(db: sa.Connection, experiment: int) -> None:
    db.execute(queued_ids.delete().where(queued_ids.c.experiment == experiment))


def _signed(keys: Keys) -> list[int]:
    """SQL has no unsigned integers."""
    signed: list[int] = keys.astype(np.int64).tolist()
    return signed

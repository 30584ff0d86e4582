"""Which ids an ensemble's outcomes are kept for, under what keys, and how much room they take.

That is one row of the database, which is never deleted. Whoever writes outcomes locks it first.
"""

import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from votary.records.feedback_logs import FEEDBACK
from votary.records.join import Mask
from votary.records.keyed_log import ENTRY, KeyedLog
from votary.records.keys import Keys, salted
from votary.records.log import RecordLog
from votary.store import Store
from votary.store.record_tables import OUTCOME_LOGS, outcome_samples

_column = outcome_samples.c
_READ = outcome_samples.select().where(_column.ensemble == sa.bindparam("of"))
_LOCK = _READ.with_for_update()
_UPDATE = outcome_samples.update().where(_column.ensemble == sa.bindparam("of"))


@dataclass(frozen=True)
class Sample:
    ensemble: str
    salt: str
    share: float  # of the ids
    swept_share: float  # the largest share by which some of what is stored may have been chosen
    swept_at: float
    rows: int  # the outcomes
    bytes: int  # of the versions' logs
    labels: int  # the entries for labels and for the queue
    changes: int  # rises whenever one of those is stored

    def salted(self, keys: Keys) -> Keys:
        return salted(keys, bytes.fromhex(self.salt))

    def holds(self, salted_keys: Keys) -> Mask:
        """This reads the keys' low bits, which leaves the high ones evenly spread for the keyed logs."""
        holds: Mask = salted_keys.astype(np.uint32) < np.float64(self.share * 2**32)
        return holds

    @property
    def needed_bytes(self) -> int:
        """With room for one label for each outcome, so that labels which come later need no more."""
        return self.bytes + 2 * self.rows * ENTRY.itemsize

    @property
    def used_bytes(self) -> int:
        return self.needed_bytes + max(self.labels - self.rows, 0) * ENTRY.itemsize

    @property
    def predictions(self) -> KeyedLog:
        """An entry's value is the number of the version that answered."""
        return KeyedLog(self.ensemble, f"{OUTCOME_LOGS}predictions")

    @property
    def queued(self) -> KeyedLog:
        return KeyedLog(self.ensemble, f"{OUTCOME_LOGS}queued")

    def matched(self, trusted: bool) -> KeyedLog:
        """The labels for which a prediction was found."""
        return KeyedLog(self.ensemble, f"{OUTCOME_LOGS}{'trusted' if trusted else 'untrusted'} labels")

    def pending(self, trusted: bool) -> RecordLog:
        """The other labels, for a few minutes. Their predictions may still be in some worker's backlog."""
        return RecordLog(self.ensemble, f"{self.matched(trusted).name} pending", FEEDBACK)

    def locked(self, db: sa.Connection) -> "Sample":
        """Lock the row, and read it again."""
        return Sample(*db.execute(_LOCK, {"of": self.ensemble}).one())

    def update(self, db: sa.Connection, **values: Any) -> None:
        db.execute(_UPDATE, {"of": self.ensemble, **values})


def read_sample(db: sa.Connection, ensemble: str) -> Sample | None:
    row = db.execute(_READ, {"of": ensemble}).first()
    return Sample(*row) if row else None


def lock_sample(store: Store, db: sa.Connection, ensemble: str) -> Sample:
    """Creates the row if there is none."""
    if found := db.execute(_LOCK, {"of": ensemble}).first():
        return Sample(*found)
    row: dict[str, Any] = {"ensemble": ensemble, "salt": secrets.token_hex(16), "swept_at": store.now}
    row |= {"share": 1, "swept_share": 1, "rows": 0, "bytes": 0, "labels": 0, "changes": 0}
    db.execute(store.insert(outcome_samples).values(row).on_conflict_do_nothing())
    return Sample(*db.execute(_LOCK, {"of": ensemble}).one())

"""Where feedback is stored, and for how long.

An ensemble has a log for each kind of feedback and each level of trust, which all readers share. When an item
expires there, it moves to a log beside the records that it labels, or is deleted if it labels none. The
shared logs have a cap in bytes and the others are bounded by their records, so feedback cannot fill a disk.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from votary.records.join import SentFeedback, condense, matching
from votary.records.keys import Keys
from votary.records.log import RecordLog, Records, read_logs, widen
from votary.store import Store
from votary.store.record_tables import log_chunks

# `alias` is the key of the id's other spelling, or 0 if it has none.
FEEDBACK = np.dtype([("key", "<u8"), ("time", "<f8"), ("value", "<f8"), ("alias", "<u8")])
# Stores from before migration 0003 hold this, in logs named by the kind alone. It counts as untrusted.
FIRST_FEEDBACK = np.dtype([("key", "<u8"), ("time", "<f8"), ("value", "<f8")])
KINDS = ("label", "reward")

EARLY_FEEDBACK = 86_400  # Feedback counts from this many seconds before the first record could be made.
SHORTEST_STAY = 3600  # Even a full log keeps feedback for this many seconds, in which its record may arrive.
GRACE = 1.1  # Expiry reads every record, so it waits until feedback is overdue by this factor.
CHUNKS_AT_ONCE = 4  # Short transactions keep other writers from waiting long.
ITEMS_PER_RECORD = 3  # Kept feedback is condensed past this many, which leaves at most two.

_chunk = log_chunks.c
_IN_LOGS = _chunk.ensemble == sa.bindparam("of"), _chunk.log.in_(sa.bindparam("named", expanding=True))
_COUNT = sa.select(sa.func.coalesce(sa.func.sum(_chunk.rows), 0)).where(*_IN_LOGS)
_NEWEST_FIRST = sa.select(_chunk.newest, _chunk.rows).where(*_IN_LOGS).order_by(_chunk.newest.desc())


class Claim(NamedTuple):
    """Records, such as an experiment's, whose feedback must be kept for as long as they are."""

    records: RecordLog
    kind: str  # of feedback
    started_at: float
    owner: sa.Select[tuple[int]]  # finds a row until the records are deleted

    def feedback(self, db: sa.Connection) -> SentFeedback:
        """All feedback that may label these records."""

        def read(trusted: bool) -> Iterator[Records]:
            logs = [self.kept(trusted), *SharedFeedback(self.records.ensemble, trusted).logs(self.kind)]
            return read_logs(db, logs, self.since)

        return SentFeedback(read(True), read(False), self.since)

    @property
    def since(self) -> float:
        return self.started_at - EARLY_FEEDBACK

    def kept(self, trusted: bool) -> RecordLog:
        """The log of these records' feedback that has expired from the shared one."""
        shared = SharedFeedback(self.records.ensemble, trusted).log(self.kind)
        return RecordLog(shared.ensemble, f"{self.records.name} {shared.name}", FEEDBACK)

    def delete(self, db: sa.Connection) -> None:
        """Delete the records, and the feedback that was kept for them."""
        for log in (self.records, self.kept(True), self.kept(False)):
            log.delete(db)


Claims = Callable[[str], Sequence[Claim]]  # takes an ensemble's name


@dataclass(frozen=True)
class SharedFeedback:
    """An ensemble's unexpired feedback of one level of trust. Each level has the whole cap to itself."""

    ensemble: str
    trusted: bool

    @property
    def trust(self) -> str:
        return "trusted" if self.trusted else "untrusted"

    def log(self, kind: str) -> RecordLog:
        """The log that takes new feedback."""
        return RecordLog(self.ensemble, f"{self.trust} {kind}", FEEDBACK)

    def logs(self, kind: str) -> list[RecordLog]:
        return (
            [self.log(kind)]
            if self.trusted
            else [self.log(kind), RecordLog(self.ensemble, kind, FIRST_FEEDBACK)]
        )

    def size(self, db: sa.Connection) -> int:
        """In bytes, with every item counted as `FEEDBACK`."""
        return int(db.execute(_COUNT, self._where).scalar_one()) * FEEDBACK.itemsize

    def expire(self, store: Store, claims: Claims, seconds: float, max_bytes: int) -> None:
        """Remove what is older than `seconds` and, to make room in logs that are half full, the oldest."""
        with store.reading() as db:
            until = self._expired_until(db, db.execute(sa.select(store.now)).scalar_one(), seconds, max_bytes)
        if until is None:
            return
        with store.reading() as db:
            claimed = [(claim, _keys(db, claim.records)) for claim in claims(self.ensemble)]
        for kind in KINDS:
            for log in self.logs(kind):
                self._move(
                    store, log, until, [(claim, keys) for claim, keys in claimed if claim.kind == kind]
                )

    @property
    def _where(self) -> dict[str, object]:
        return {"of": self.ensemble, "named": [log.name for kind in KINDS for log in self.logs(kind)]}

    def _expired_until(self, db: sa.Connection, now: float, seconds: float, max_bytes: int) -> float | None:
        """The time up to which feedback must go, or None if none is due."""
        chunks = db.execute(_NEWEST_FIRST, self._where).all()
        if not chunks:
            return None
        sizes = np.cumsum([chunk.rows for chunk in chunks]) * FEEDBACK.itemsize
        if sizes[-1] > max_bytes / 2:
            # Going down to a quarter puts off the next time.
            newest_unwanted = chunks[sizes.searchsorted(max_bytes / 4, side="right")].newest
            seconds = min(seconds, max(now - newest_unwanted - 1, SHORTEST_STAY))
            if seconds > SHORTEST_STAY:
                return now - seconds
        return now - seconds if chunks[-1].newest < now - GRACE * seconds else None

    def _move(self, store: Store, log: RecordLog, until: float, claimed: list[tuple[Claim, Keys]]) -> None:
        """Each transaction deletes some chunks and keeps their claimed items, so a crash loses none."""
        while True:
            with store.writing() as db:
                items = widen(log.take_oldest(db, until, CHUNKS_AT_ONCE), FEEDBACK)
                if not len(items):
                    return
                for claim, keys in claimed:
                    wanted = matching(items[items["time"] >= claim.since], keys)
                    if len(wanted) and db.scalar(claim.owner.with_for_update()) is not None:
                        _keep(db, claim.kept(self.trusted), wanted, len(keys))


def _keys(db: sa.Connection, records: RecordLog) -> Keys:
    """The records' keys, sorted."""
    return np.sort(np.concatenate([block["key"].copy() for block in read_logs(db, [records], 0)]))


def _keep(db: sa.Connection, log: RecordLog, items: Records, records: int) -> None:
    if log.count(db) + len(items) > ITEMS_PER_RECORD * records:
        items = condense(np.concatenate([log.read_whole(db), items]))
        log.delete(db)
    log.append(db, items)

"""Append-only logs of fixed-size records in the database, and an experiment's running sums.

Every record has a `time`, and readers order by that, so chunks may be stored and merged in any order.
An experiment's records are in a log of its own; an ensemble's labels and rewards serve all its experiments.
"""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from votary.experiments.plan import Records
from votary.experiments.shapes import Label
from votary.experiments.statistics import Floats, digests
from votary.store.database import Database
from votary.store.record_tables import log_chunks, tallies

FEEDBACK = np.dtype([("key", "<u8"), ("time", "<f8"), ("value", "<f8")])
FEEDBACK_KINDS = ("label", "reward")
EARLIEST_FEEDBACK = 86_400  # how long before an experiment's start a label may have come
CHUNK_BYTES = 2**20
SLAB_BYTES = 2**26
SMALL_ROWS, MOST_SMALL = 2048, 100
ROW_STEP = np.uint64(0x9E3779B97F4A7C15)  # odd, so the rows of one id never share a key

Sums = defaultdict[tuple[str, str], float]  # by arm, or "" for the whole experiment, and what is summed

_chunk = log_chunks.c
_IN_LOG = sa.and_(_chunk.ensemble == sa.bindparam("of"), _chunk.log == sa.bindparam("named"))
_SMALL = sa.select(_chunk.id).where(_IN_LOG, _chunk.rows < SMALL_ROWS)
_COUNT_SMALL = _SMALL.with_only_columns(sa.func.count())
_TAKE_SMALL = (
    log_chunks.delete()
    .where(_chunk.id.in_(_SMALL.with_for_update(skip_locked=True)))
    .returning(_chunk.id, _chunk.data)
)
_READ = sa.select(_chunk.data).where(_IN_LOG, _chunk.newest >= sa.bindparam("since")).order_by(_chunk.id)


def plain_id(text: str) -> str:
    """An id without what a trip through a spreadsheet or another system may change unseen."""
    return unicodedata.normalize("NFC", text.strip())


def row_keys(ids: Sequence[str], rows: Sequence[int] | NDArray[np.int64]) -> NDArray[np.uint64]:
    """What joins a label to its prediction."""
    return digests(map(plain_id, ids)) + np.asarray(rows, np.uint64) * ROW_STEP


def class_values(classes: Sequence[Label]) -> Floats:
    """How each class is written in the log of labels, whatever its place among a version's classes."""
    return (digests(map(json.dumps, classes)) >> np.uint64(11)).astype(np.float64)


@dataclass(frozen=True)
class Log:
    ensemble: str
    name: str
    layout: np.dtype[np.void]

    @classmethod
    def of_feedback(cls, ensemble: str, kind: str) -> "Log":
        return cls(ensemble, kind, FEEDBACK)

    @classmethod
    def of_records(cls, ensemble: str, experiment: int, layout: np.dtype[np.void]) -> "Log":
        return cls(ensemble, f"experiment {experiment}", layout)

    def append(self, db: sa.Connection, records: Records) -> None:
        self._insert(db, records)
        # A trickle would otherwise leave one chunk for each record, and slow every report.
        if len(records) < SMALL_ROWS and db.execute(_COUNT_SMALL, self._where).scalar_one() >= MOST_SMALL:
            taken = sorted(db.execute(_TAKE_SMALL, self._where).all())
            self._insert(db, self._joined([data for _, data in taken]))

    def read(self, db: sa.Connection, since: float) -> Iterator[Records]:
        """The records, in slabs of bounded size. Some may be older than `since`."""
        chunks: list[bytes] = []
        size = 0
        for data in self._chunks(db, since):
            chunks.append(data)
            if (size := size + len(data)) >= SLAB_BYTES:
                yield self._joined(chunks)
                chunks, size = [], 0
        yield self._joined(chunks)

    def read_whole(self, db: sa.Connection) -> Records:
        return self._joined(list(self._chunks(db, 0)))

    def delete(self, db: sa.Connection) -> None:
        db.execute(log_chunks.delete().where(_IN_LOG), self._where)

    @property
    def _where(self) -> dict[str, Any]:
        return {"of": self.ensemble, "named": self.name}

    def _chunks(self, db: sa.Connection, since: float) -> Iterator[bytes]:
        if db.dialect.name == "postgresql":
            sa.event.listen(db, "before_cursor_execute", _fetch_binary, once=True)
        return iter(db.scalars(_READ.execution_options(yield_per=32), self._where | {"since": since}))

    def _joined(self, chunks: list[bytes]) -> Records:
        return np.frombuffer(b"".join(chunks), self.layout)

    def _insert(self, db: sa.Connection, records: Records) -> None:
        step = max(SMALL_ROWS, CHUNK_BYTES // self.layout.itemsize)
        for start in range(0, len(records), step):
            part = records[start : start + step]
            chunk = {"rows": len(part), "newest": float(part["time"].max()), "data": part.tobytes()}
            db.execute(log_chunks.insert(), chunk | {"ensemble": self.ensemble, "log": self.name})


def _fetch_binary(_: sa.Connection, cursor: Any, *statement: object) -> None:
    """By default PostgreSQL sends bytes as hexadecimal text, which takes several times as long."""
    from psycopg.pq import Format

    cursor.format = Format.BINARY


def add_tallies(store: Database, db: sa.Connection, experiment: int, sums: Sums) -> None:
    insert = store.insert(tallies)
    insert = insert.on_conflict_do_update(
        index_elements=list(tallies.primary_key), set_={"value": tallies.c.value + insert.excluded.value}
    )
    # In one order everywhere, so that two workers never wait for each other's rows.
    rows = [{"experiment": experiment, "arm": a, "name": n, "value": sums[a, n]} for a, n in sorted(sums)]
    db.execute(insert, rows)


def read_tallies(db: sa.Connection, experiment: int) -> Sums:
    rows = db.execute(tallies.select().where(tallies.c.experiment == experiment))
    return defaultdict(float, {(row.arm, row.name): row.value for row in rows})

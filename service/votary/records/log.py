"""The record log: an append-only sequence of fixed-size records, stored in chunks in the database.

A record is one element of a NumPy structured array, and whoever owns a log chooses its layout. Every record
has a `time`, by which readers order them, so chunks may be stored and merged in any order. An ensemble has
one log of labels and one of rewards, which all readers share.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from votary.store.record_tables import log_chunks

Records = NDArray[np.void]

FEEDBACK = np.dtype([("key", "<u8"), ("time", "<f8"), ("value", "<f8")])
FEEDBACK_KINDS = ("label", "reward")
CHUNK_BYTES = 2**20
BLOCK_BYTES = 2**26
SMALL_ROWS = 2048  # A chunk with fewer rows is small.
MAX_SMALL = 100  # A log's small chunks are merged once it has this many.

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


@dataclass(frozen=True)
class RecordLog:
    ensemble: str
    name: str
    layout: np.dtype[np.void]

    @classmethod
    def of_feedback(cls, ensemble: str, kind: str) -> "RecordLog":
        return cls(ensemble, kind, FEEDBACK)

    def append(self, db: sa.Connection, records: Records) -> None:
        self._insert(db, records)
        # Without merging, light traffic would leave one chunk for each record, which is slow to read.
        if len(records) < SMALL_ROWS and db.execute(_COUNT_SMALL, self._where).scalar_one() >= MAX_SMALL:
            taken = sorted(db.execute(_TAKE_SMALL, self._where).all())
            self._insert(db, self._decode([data for _, data in taken]))

    def read(self, db: sa.Connection, since: float) -> Iterator[Records]:
        """The records from `since` on, in blocks of bounded size. Some may be older, as chunks are whole."""
        chunks: list[bytes] = []
        size = 0
        for data in self._chunks(db, since):
            chunks.append(data)
            if (size := size + len(data)) >= BLOCK_BYTES:
                yield self._decode(chunks)
                chunks, size = [], 0
        yield self._decode(chunks)

    def read_whole(self, db: sa.Connection) -> Records:
        return self._decode(list(self._chunks(db, 0)))

    def delete(self, db: sa.Connection) -> None:
        db.execute(log_chunks.delete().where(_IN_LOG), self._where)

    @property
    def _where(self) -> dict[str, Any]:
        return {"of": self.ensemble, "named": self.name}

    def _chunks(self, db: sa.Connection, since: float) -> Iterator[bytes]:
        if db.dialect.name == "postgresql":
            sa.event.listen(db, "before_cursor_execute", _fetch_binary, once=True)
        return iter(db.scalars(_READ.execution_options(yield_per=32), self._where | {"since": since}))

    def _decode(self, chunks: list[bytes]) -> Records:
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

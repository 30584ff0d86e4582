"""The record log: an append-only sequence of fixed-size records, stored in chunks in the database.

A record is one element of a NumPy structured array, and whoever owns a log chooses its layout. Every record
has a `time`, by which readers order them, so chunks may be stored and merged in any order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.lib.recfunctions import require_fields
from numpy.typing import NDArray

from votary.store.record_tables import log_chunks

Records = NDArray[np.void]

CHUNK_BYTES = 2**20
BLOCK_BYTES = 2**26
SMALL_ROWS = 2048  # A chunk with fewer rows is small.
MAX_SMALL = 100  # A log's small chunks are merged once it has this many.

_chunk = log_chunks.c
_IN_LOG = sa.and_(_chunk.ensemble == sa.bindparam("of"), _chunk.log == sa.bindparam("named"))
_SMALL = sa.select(_chunk.id).where(_IN_LOG, _chunk.rows < SMALL_ROWS)
_COUNT_SMALL = _SMALL.with_only_columns(sa.func.count())
_COUNT = sa.select(sa.func.coalesce(sa.func.sum(_chunk.rows), 0)).where(_IN_LOG)


@dataclass(frozen=True)
class RecordLog:
    ensemble: str
    name: str
    layout: np.dtype[np.void]

    def append(self, db: sa.Connection, records: Records) -> None:
        self._insert(db, records)
        # Without merging, light traffic would leave one chunk for each record, which is slow to read.
        if len(records) < SMALL_ROWS and db.execute(_COUNT_SMALL, self._where).scalar_one() >= MAX_SMALL:
            self._insert(db, self._take(db, _SMALL))

    def count(self, db: sa.Connection) -> int:
        return int(db.execute(_COUNT, self._where).scalar_one())

    def read_whole(self, db: sa.Connection) -> Records:
        return _decode(list(_chunks(db, [self], 0)), self.layout)

    def take_oldest(self, db: sa.Connection, until: float, chunks: int) -> Records:
        """Delete up to this many chunks that hold nothing newer than `until`, and return their records."""
        old = sa.select(_chunk.id).where(_IN_LOG, _chunk.newest <= until)
        return self._take(db, old.order_by(_chunk.id).limit(chunks))

    def delete(self, db: sa.Connection) -> None:
        db.execute(log_chunks.delete().where(_IN_LOG), self._where)

    @property
    def _where(self) -> dict[str, Any]:
        return {"of": self.ensemble, "named": self.name}

    def _take(self, db: sa.Connection, ids: sa.Select[tuple[int]]) -> Records:
        # PostgreSQL may run a subquery with a limit more than once, so the ids are found first.
        found = db.scalars(ids.with_for_update(skip_locked=True), self._where).all()
        taken = db.execute(log_chunks.delete().where(_chunk.id.in_(found)).returning(_chunk.id, _chunk.data))
        return _decode([data for _, data in sorted(taken)], self.layout)

    def _insert(self, db: sa.Connection, records: Records) -> None:
        step = max(SMALL_ROWS, CHUNK_BYTES // self.layout.itemsize)
        for start in range(0, len(records), step):
            part = records[start : start + step]
            chunk = {"rows": len(part), "newest": float(part["time"].max()), "data": part.tobytes()}
            db.execute(log_chunks.insert(), chunk | {"ensemble": self.ensemble, "log": self.name})


def read_logs(db: sa.Connection, logs: Sequence[RecordLog], since: float) -> Iterator[Records]:
    """The records of some of an ensemble's logs from `since` on, in blocks of bounded size.

    Some may be older, as chunks are whole. The first log's come first, and all get its layout. One statement
    reads them, so a record that is moving from one of the logs to another is seen exactly once.
    """
    chunks: list[bytes] = []
    size = 0
    for data in _chunks(db, logs, since):
        chunks.append(data)
        if (size := size + len(data)) >= BLOCK_BYTES:
            yield _decode(chunks, logs[0].layout)
            chunks, size = [], 0
    yield _decode(chunks, logs[0].layout)


def widen(records: Records, layout: np.dtype[np.void]) -> Records:
    """The records in a layout that may have more fields, which are then 0."""
    return records if records.dtype == layout else require_fields(records, layout)


def _chunks(db: sa.Connection, logs: Sequence[RecordLog], since: float) -> Iterator[bytes]:
    layouts, wanted = {log.name: log.layout for log in logs}, logs[0].layout
    query = sa.select(_chunk.log, _chunk.data).where(
        _chunk.ensemble == logs[0].ensemble, _chunk.log.in_(layouts), _chunk.newest >= since
    )
    if db.dialect.name == "postgresql":
        sa.event.listen(db, "before_cursor_execute", _fetch_binary, once=True)
    query = query.order_by(_chunk.log != logs[0].name, _chunk.id)
    for name, data in db.execute(query.execution_options(yield_per=32)):
        yield data if layouts[name] == wanted else widen(_decode([data], layouts[name]), wanted).tobytes()


def _decode(chunks: list[bytes], layout: np.dtype[np.void]) -> Records:
    return np.frombuffer(b"".join(chunks), layout)


def _fetch_binary(_: sa.Connection, cursor: Any, *statement: object) -> None:
    """By default PostgreSQL sends bytes as hexadecimal text, which takes several times as long."""
    from psycopg.pq import Format

    cursor.format = Format.BINARY

"""The record log: an append-only sequence of fixed-size records, stored in chunks in the database.

A record is one element of a NumPy structured array, and whoever owns a log chooses its layout. Every record
has a `time`, by which readers order them, so chunks may be stored and merged in any order.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
SMALL_ROWS = 2048  # A chunk with fewer rows is small, unless those take a quarter of CHUNK_BYTES.
MAX_SMALL = 100  # A log's small chunks are merged once it has this many.

Condition = sa.ColumnElement[bool]

_chunk = log_chunks.c
_IN_LOG = sa.and_(_chunk.ensemble == sa.bindparam("of"), _chunk.log == sa.bindparam("named"))
_SMALL = sa.select(_chunk.id).where(_IN_LOG, _chunk.rows < sa.bindparam("small"))
_COUNT_SMALL = _SMALL.with_only_columns(sa.func.count())
_COUNT = sa.select(sa.func.coalesce(sa.func.sum(_chunk.rows), 0)).where(_IN_LOG)
_INSERT = log_chunks.insert()


@dataclass(frozen=True)
class RecordLog:
    ensemble: str
    name: str
    layout: np.dtype[np.void]

    def append(self, db: sa.Connection, records: Records) -> None:
        insert_chunks(db, [(self, records)])
        # Without merging, light traffic would leave one chunk for each record, which is slow to read.
        where = self._where | {"small": (small := min(SMALL_ROWS, CHUNK_BYTES // 4 // self.layout.itemsize))}
        if len(records) < small and db.execute(_COUNT_SMALL, where).scalar_one() >= MAX_SMALL:
            insert_chunks(db, [(self, self._take(db, _SMALL.params(where)))])

    def count(self, db: sa.Connection) -> int:
        return int(db.execute(_COUNT, self._where).scalar_one())

    def read_whole(self, db: sa.Connection) -> Records:
        return decode(_chunks(db, [self], 0), self.layout)

    def read_period(self, db: sa.Connection, since: float, until: float) -> Records:
        """The records of this period, and any others in their chunks."""
        during = _chunk.log == self.name, _chunk.newest >= since, _chunk.oldest <= until
        return decode((data for _, data in read_chunks(db, self.ensemble, *during)), self.layout)

    def take_oldest(self, db: sa.Connection, until: float, chunks: int) -> Records:
        """Delete up to this many chunks that hold nothing newer than `until`, and return their records."""
        old = sa.select(_chunk.id).where(_IN_LOG, _chunk.newest <= until)
        return self._take(db, old.order_by(_chunk.id).limit(chunks))

    def filter(
        self, db: sa.Connection, keep: Callable[[Records], Any], among: Condition, after: int, chunks: int
    ) -> int | None:
        """Delete the records that `keep` does not mark from the next few chunks.

        Returns `after` for the next call, or None at the log's end.
        """
        ids = sa.select(_chunk.id).where(_IN_LOG, among, _chunk.id > after).order_by(_chunk.id).limit(chunks)
        found = db.scalars(ids, self._where).all()
        for each in found:
            this = _chunk.id == each
            records = decode((data for _, data in read_chunks(db, self.ensemble, this)), self.layout)
            kept = records.take(keep(records).nonzero()[0])
            if not len(kept):
                db.execute(log_chunks.delete().where(this))
            elif len(kept) < len(records):
                db.execute(log_chunks.update().where(this), _encode(kept))
        return found[-1] if found else None

    def delete(self, db: sa.Connection) -> None:
        db.execute(log_chunks.delete().where(_IN_LOG), self._where)

    @property
    def _where(self) -> dict[str, Any]:
        return {"of": self.ensemble, "named": self.name}

    def _take(self, db: sa.Connection, ids: sa.Select[tuple[int]]) -> Records:
        # PostgreSQL may run a subquery with a limit more than once, so the ids are found first.
        found = db.scalars(ids.with_for_update(skip_locked=True), self._where).all()
        return take_chunks(db, self.ensemble, _chunk.id.in_(found), self.layout)


def insert_chunks(db: sa.Connection, additions: Iterable[tuple[RecordLog, Records]]) -> None:
    """Append to several logs at once, without merging small chunks."""
    chunks = []
    for log, records in additions:
        step = max(1, CHUNK_BYTES // log.layout.itemsize)
        for start in range(0, len(records), step):
            chunks.append(
                _encode(records[start : start + step]) | {"ensemble": log.ensemble, "log": log.name}
            )
    if chunks:
        db.execute(_INSERT, chunks)


def take_chunks(db: sa.Connection, ensemble: str, which: Condition, layout: np.dtype[np.void]) -> Records:
    """Delete some chunks, and return their records."""
    deleting = log_chunks.delete().where(_chunk.ensemble == ensemble, which)
    taken = _execute(db, deleting.returning(_chunk.id, _chunk.data))
    return decode((data for _, data in sorted(taken)), layout)


def read_chunks(
    db: sa.Connection, ensemble: str, *conditions: Condition, first: str | None = None
) -> Iterator[tuple[str, bytes]]:
    """Each chunk's log and data, in one statement. With `first`, that log's come first, and all in order."""
    query = sa.select(_chunk.log, _chunk.data).where(_chunk.ensemble == ensemble, *conditions)
    if first is not None:
        query = query.order_by(_chunk.log != first, _chunk.id)
    yield from _execute(db, query.execution_options(yield_per=32))


def decode(chunks: Iterable[bytes], layout: np.dtype[np.void]) -> Records:
    """Each chunk is freed once it is copied, so a large log is never in memory twice."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
    return np.frombuffer(data, layout)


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
            yield decode(chunks, logs[0].layout)
            chunks, size = [], 0
    yield decode(chunks, logs[0].layout)


def widen(records: Records, layout: np.dtype[np.void]) -> Records:
    """The records in a layout that may have more fields, which are then 0."""
    return records if records.dtype == layout else require_fields(records, layout)


def _chunks(db: sa.Connection, logs: Sequence[RecordLog], since: float) -> Iterator[bytes]:
    layouts, wanted = {log.name: log.layout for log in logs}, logs[0].layout
    conditions = _chunk.log.in_(layouts), _chunk.newest >= since
    for name, data in read_chunks(db, logs[0].ensemble, *conditions, first=logs[0].name):
        yield data if layouts[name] == wanted else widen(decode([data], layouts[name]), wanted).tobytes()


def _encode(records: Records) -> dict[str, Any]:
    times = records["time"]
    # Viewed as bytes, records are copied whole rather than field by field.
    data = np.ascontiguousarray(records).view(np.uint8).tobytes()
    return {"rows": len(records), "oldest": float(times.min()), "newest": float(times.max()), "data": data}


def _execute(db: sa.Connection, statement: sa.Executable) -> Any:
    if db.dialect.name == "postgresql":
        sa.event.listen(db, "before_cursor_execute", _fetch_binary, once=True)
    return db.execute(statement)


def _fetch_binary(_: sa.Connection, cursor: Any, *statement: object) -> None:
    """By default PostgreSQL sends bytes as hexadecimal text, which takes several times as long."""
    from psycopg.pq import Format

    cursor.format = Format.BINARY

"""A record log in which a key is found without reading the rest.

It is a buffer tree. Each node is a log that is named by the first hexadecimal digits of the keys in it. New
records go to the root, and a node that has grown too large is emptied into its 16 children. So records are
always written in bulk, and a key can only be in one node of each level. Writers must take turns.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from votary.records.join import find_keys, run_starts
from votary.records.keys import Keys
from votary.records.log import Condition, RecordLog, Records, decode, insert_chunks, read_chunks, take_chunks
from votary.store.record_tables import log_chunks

ENTRY = np.dtype([("key", "<u8"), ("time", "<f8"), ("value", "<f8")])

DIGITS = "0123456789abcdef"
DEPTH = 3  # Its last level takes 2 GiB before its nodes pass NODE_ROWS.
NODE_ROWS = 20_000
# Siblings fill up at the same moment. Emptying only the fullest keeps each transaction short.
EMPTIED_AT_ONCE = 2

_chunk = log_chunks.c


@dataclass(frozen=True)
class KeyedLog:
    ensemble: str
    name: str

    def append(self, db: sa.Connection, entries: Records) -> None:
        root = self._node("")
        for start in range(0, len(entries), NODE_ROWS):
            root.append(db, entries[start : start + NODE_ROWS])
            if root.count(db) >= NODE_ROWS:
                self._empty(db, "")

    def find(self, db: sa.Connection, keys: Keys, since: float = 0) -> Records:
        """The entries with these keys, from `since` on."""
        keys = np.sort(keys)
        found = [np.empty(0, ENTRY)]
        for data in self._chunks(db, keys, since):
            entries = np.frombuffer(data, ENTRY)
            found.append(entries[find_keys(keys, entries["key"])[1] & (entries["time"] >= since)])
        return np.concatenate(found)

    def find_among_others(self, db: sa.Connection, keys: Keys, since: float) -> Records:
        """Those entries and any others that are stored with them, which is quicker for many keys."""
        return decode(self._chunks(db, keys, since), ENTRY)

    def has_before(self, db: sa.Connection, time: float) -> bool:
        old = _chunk.ensemble == self.ensemble, self._under(""), _chunk.oldest < time
        return bool(db.scalar(sa.select(sa.exists().where(*old))))

    def take_branch(self, db: sa.Connection, digit: str) -> Records:
        """Delete and return the entries whose keys begin with this digit."""
        self._empty(db, "", deeper=False)
        return take_chunks(db, self.ensemble, self._under(digit), ENTRY)

    def put_branch(self, db: sa.Connection, prefix: str, entries: Records) -> None:
        """Store entries whose keys all begin with `prefix`."""
        if len(entries) > NODE_ROWS and len(prefix) < DEPTH:
            for child, part in _by_child(prefix, entries):
                self.put_branch(db, child, part)
            return
        # In order of time, so that a reader of recent entries can skip most chunks.
        entries = entries.take(entries["time"].argsort(kind="stable"))
        parts = np.array_split(entries, 1 + len(entries) * len(DIGITS) // NODE_ROWS // 2)
        insert_chunks(db, [(self._node(prefix), part) for part in parts])

    def _node(self, prefix: str) -> RecordLog:
        return RecordLog(self.ensemble, f"{self.name}/{prefix}", ENTRY)

    def _under(self, prefix: str) -> Condition:
        return _chunk.log.startswith(self._node(prefix).name)

    def _empty(self, db: sa.Connection, prefix: str, *, deeper: bool = True) -> None:
        entries = take_chunks(db, self.ensemble, _chunk.log == self._node(prefix).name, ENTRY)
        insert_chunks(db, [(self._node(child), part) for child, part in _by_child(prefix, entries)])
        if not deeper or len(prefix) + 1 == DEPTH:
            return
        children = {self._node(prefix + digit).name: prefix + digit for digit in DIGITS}
        rows = sa.func.sum(_chunk.rows)
        full = sa.select(_chunk.log).where(_chunk.ensemble == self.ensemble, _chunk.log.in_(children))
        full = full.group_by(_chunk.log).having(rows >= NODE_ROWS).order_by(rows.desc())
        for name in db.scalars(full.limit(EMPTIED_AT_ONCE)).all():
            self._empty(db, children[name])

    def _chunks(self, db: sa.Connection, keys: Keys, since: float) -> Iterator[bytes]:
        """One statement reads them, so that an entry which is moving down is seen exactly once."""
        if not len(keys):
            return iter(())
        on_paths = self._under("")
        if len(keys) < len(DIGITS) ** DEPTH:
            leaves = [f"{leaf:0{DEPTH}x}" for leaf in (keys >> np.uint64(64 - 4 * DEPTH)).tolist()]
            prefixes = {leaf[:depth] for leaf in leaves for depth in range(DEPTH + 1)}
            on_paths = _chunk.log.in_([f"{self.name}/{prefix}" for prefix in prefixes])
        return (data for _, data in read_chunks(db, self.ensemble, on_paths, _chunk.newest >= since))


def new_entries(keys: Keys, times: object, values: object) -> Records:
    entries = np.empty(len(keys), ENTRY)
    entries["key"], entries["time"], entries["value"] = keys, times, values
    return entries


def _by_child(prefix: str, entries: Records) -> Iterator[tuple[str, Records]]:
    digits = (entries["key"] >> np.uint64(60 - 4 * len(prefix))).astype(np.uint8) & 15
    order = digits.argsort(kind="stable")
    (starts,) = run_starts(digits[order]).nonzero()
    for start, part in zip(starts, np.split(entries.take(order), starts)[1:], strict=True):
        yield prefix + DIGITS[digits[order[start]]], part

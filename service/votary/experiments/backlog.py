"""A bounded queue of answered batches, and the thread that stores them.

Adding never waits. The thread takes whatever has gathered, so its cost is paid once for many requests.
While the database is away nothing more is taken: the queue fills, and then whole requests are shed.
"""

import logging
import threading
import time
from collections import deque
from typing import NamedTuple, Protocol, Self

from ensembles.errors import VotaryError
from votary.periodic import PeriodicTask
from votary.scoring.batches import ScoredBatch

log = logging.getLogger(__name__)

EVERY = 0.2  # seconds
GATHERED_ROWS = 8192
REQUEST_BYTES = 2048  # roughly what the objects around a request's rows take
ROW_BYTES = 256  # and a row's id and answers


class Entry(NamedTuple):
    batch: ScoredBatch
    time: float
    size: int


class Keeper(Protocol):
    def prepare(self, entries: list[Entry]) -> None:
        """Make these ready for `save`."""

    def save(self) -> None:
        """Store what is ready, or raise and keep it for the next call."""

    def shed(self, batch: ScoredBatch) -> None:
        """Count a batch that will not be stored. Called from any thread."""


class Backlog:
    def __init__(self, name: str, keeper: Keeper, most_bytes: int) -> None:
        self._name, self._keeper, self._most_bytes = name, keeper, most_bytes
        self._entries: deque[Entry] = deque()
        self._added = self._stored = 0  # bytes, ever
        self._taken = 0
        self._changed = threading.Condition(threading.Lock())
        self._working = threading.Lock()
        self._last = threading.local()
        self._thread = PeriodicTask(name, self._flush, EVERY)

    def __enter__(self) -> Self:
        self._thread.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._thread.__exit__(*error)
        try:
            self._flush()
        except VotaryError as fault:
            log.error("%s failed while stopping, so the last records are lost: %s", self._name, fault)

    def add(self, batch: ScoredBatch) -> None:
        table, first = batch.table, batch.requests[0]
        size = table.values.nbytes + ROW_BYTES * len(table) + REQUEST_BYTES * len(batch.requests)
        if table.words:  # a slice has all those of its table, so count no more than it can use
            size += sum(len(word) for word in table.words[: table.values.size] if isinstance(word, str))
        last = self._last
        with self._changed:
            # The slices of a large request come one after another on one thread, and share its fate.
            if not any(first.positions[:1]) or getattr(last, "id", None) != first.id:
                last.id, last.fits = first.id, self._added - self._stored < self._most_bytes
            if last.fits:
                self._added += size
                self._entries.append(Entry(batch, time.time(), size))
                return
        self._keeper.shed(batch)

    def catch_up(self, patience: float) -> None:
        """Wait until all that was added so far is stored, or for so many seconds."""
        with self._changed:
            goal = self._added
            self._thread.wake()
            self._changed.wait_for(lambda: self._stored >= goal, patience)

    def _flush(self) -> None:
        with self._working:
            goal = self._added
            self._save()
            while self._taken < goal:
                entries = self._take()
                try:
                    self._keeper.prepare(entries)
                except Exception:
                    log.exception("%s failed", self._name)
                    for entry in entries:
                        self._keeper.shed(entry.batch)
                self._save()

    def _take(self) -> list[Entry]:
        entries, rows = [], 0
        while self._entries and rows < GATHERED_ROWS:
            entries.append(entry := self._entries.popleft())
            rows += len(entry.batch.table)
            self._taken += entry.size
        return entries

    def _save(self) -> None:
        self._keeper.save()
        with self._changed:
            self._stored = self._taken
            self._changed.notify_all()

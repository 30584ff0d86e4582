"""A bounded queue of answered batches, and the thread that hands them to a writer.

The thread takes all that is queued at once, so one transaction serves many requests. While the database is
down it takes nothing more, so the queue fills, and then whole requests are dropped. Adding blocks only as
backpressure: briefly, and only for a writer that has fallen behind.

A request whose reply is streamed may be many times the size of the queue. It is added at the writer's pace,
and if the queue fills all the same, the rest of it is dropped. Its reply waits meanwhile, unless the writer's
`delays_replies` is false.
"""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import ClassVar, NamedTuple

import numpy as np

from ensembles.data.table import Floats
from ensembles.errors import VotaryError
from votary.periodic import PeriodicTask
from votary.scoring.batches import ScoredBatch

log = logging.getLogger(__name__)

FLUSH_SECONDS = 0.2
FLUSH_ROWS = 8192  # about the most that a writer is given at once
BEHIND_BYTES = 2**22  # Backpressure starts here, so that a writer can store its backlog well within a second.
PAUSE_SECONDS = 0.1  # the longest that it holds up the scoring path for one batch
STALLED_SECONDS = 1  # A save that takes longer is waiting for the database, so a pause would not help.
REQUEST_BYTES = 2048  # an estimate of the memory that a request takes apart from its rows
ROW_BYTES = 256  # and of what a row's id and answers take

OnDropped = Callable[[str, int], None]  # takes an ensemble's name and a number of rows


class QueuedBatch(NamedTuple):
    batch: ScoredBatch
    time: float
    size: int  # in bytes


def row_times(queued: Sequence[QueuedBatch]) -> Floats:
    """When each row of these batches was answered."""
    return np.repeat([each.time for each in queued], [len(each.batch.table) for each in queued])


class RecordWriter(ABC):
    """Turns answered batches into one kind of record, and stores those."""

    task_name: ClassVar[str]  # for the thread, and for the server's log
    backpressure: ClassVar[bool] = False  # whether to slow scoring down when this writer falls behind
    delays_replies: ClassVar[bool] = True  # whether a streamed reply waits until all its rows are queued

    @abstractmethod
    def wants(self, batch: ScoredBatch) -> bool:
        """Whether to queue this batch. It is called on the scoring path, so it must be quick."""

    @abstractmethod
    def prepare(self, queued: list[QueuedBatch]) -> None:
        """Make the records of these batches, and hold them for `save`."""

    @abstractmethod
    def save(self) -> None:
        """Store the prepared records, or raise and hold them for the next call."""

    @abstractmethod
    def drop(self, batch: ScoredBatch) -> None:
        """Count a batch that will not be stored. Any thread may call this."""

    def trimmed(self, batch: ScoredBatch) -> ScoredBatch:
        """Hook: the batch to queue, less what this writer does not read. It must be quick too."""
        return batch

    def begin_shutdown(self) -> None:  # noqa: B027
        """Hook: the server is stopping, so `prepare` must not wait long for anything."""

    def finish(self) -> None:  # noqa: B027
        """Hook: the last record has been stored."""


class Backlog:
    def __init__(self, writer: RecordWriter, max_bytes: int) -> None:
        self.writer, self._most_bytes = writer, max_bytes
        self._queue: deque[QueuedBatch] = deque()
        self._added = self._taken = self._stored = 0  # running totals of bytes
        self._saving_since = math.inf  # It is infinite between saves, and stays through failed ones.
        self._changed = threading.Condition(threading.Lock())
        self._flushing = threading.Lock()
        self._last_request = threading.local()
        self._task = PeriodicTask(writer.task_name, self._flush, FLUSH_SECONDS)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Leaving the block stores all that is still queued."""
        with ExitStack() as stack:
            stack.callback(self._flush_at_exit)
            stack.enter_context(self._task)
            stack.callback(self.writer.begin_shutdown)
            yield

    def add(self, batch: ScoredBatch) -> None:
        table, first = batch.table, batch.requests[0]
        outputs = (batch.result.votes.shape[1] + 1) * len(batch.result.classes or [None])  # in a row, at most
        row_bytes = ROW_BYTES + 8 * outputs
        size = table.values.nbytes + row_bytes * len(table) + REQUEST_BYTES * len(batch.requests)
        if table.words:
            # A slice refers to the texts of its whole table, so count at most one for each of its cells.
            size += sum(len(word) for word in table.words[: table.values.size] if isinstance(word, str))
        last, kept = self._last_request, self.writer.trimmed(batch)
        with self._changed:
            # The slices of a large request arrive in order on one thread.
            starts_request = not first.positions or first.positions[0] == 0
            if starts_request or getattr(last, "id", None) != first.id:
                last.id, last.fits = first.id, self._held() < self._most_bytes
            elif batch.streamed and last.fits:
                self._keep_pace(batch)
                last.fits = self._held() < self._most_bytes
            if last.fits:
                self._added += size
                self._queue.append(QueuedBatch(kept, batch.answered or time.time(), size))
                if self.writer.backpressure and self._is_behind():
                    self._task.wake()
                    self._changed.wait_for(lambda: not self._is_behind(), PAUSE_SECONDS)
                return
        self.writer.drop(batch)

    def catch_up(self, timeout: float) -> None:
        """Wait until all that was added so far is stored, or for `timeout` seconds."""
        with self._changed:
            goal = self._added
            if self._stored < goal:
                self._task.wake()
            self._changed.wait_for(lambda: self._stored >= goal, timeout)

    def _keep_pace(self, batch: ScoredBatch) -> None:
        """Waiting from half full on leaves room for other requests."""

        def has_room() -> bool:
            return self._held() < self._most_bytes / 2

        self._task.wake()
        if not (self.writer.delays_replies or has_room()):
            if self._is_stalled():
                return  # Waiting would only keep a scoring thread from other requests.
            assert batch.begin_reply
            batch.begin_reply()
        self._changed.wait_for(has_room, PAUSE_SECONDS)

    def _held(self) -> int:
        return self._added - self._stored

    def _is_behind(self) -> bool:
        return self._held() > BEHIND_BYTES and not self._is_stalled()

    def _is_stalled(self) -> bool:
        return time.time() - self._saving_since >= STALLED_SECONDS

    def _flush(self) -> None:
        with self._flushing:
            goal = self._added
            self._save()
            while self._taken < goal:
                queued = self._take()
                try:
                    self.writer.prepare(queued)
                except Exception:
                    log.exception("%s failed", self.writer.task_name)
                    for each in queued:
                        self.writer.drop(each.batch)
                self._save()

    def _flush_at_exit(self) -> None:
        try:
            self._flush()
            self.writer.finish()
        except VotaryError as error:
            log.error(
                "%s failed while stopping, so the last records are lost: %s", self.writer.task_name, error
            )

    def _take(self) -> list[QueuedBatch]:
        queued, rows = [], 0
        while self._queue and rows < FLUSH_ROWS:
            queued.append(each := self._queue.popleft())
            rows += len(each.batch.table)
            self._taken += each.size
        return queued

    def _save(self) -> None:
        self._saving_since = min(self._saving_since, time.time())
        self.writer.save()
        with self._changed:
            self._saving_since = math.inf
            self._stored = self._taken
            self._changed.notify_all()

"""Passes each batch that the scorer answers to the record writers that want it."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Self

from votary.records.backlog import Backlog, RecordWriter
from votary.records.decisions import DecisionWriter
from votary.scoring.batches import ScoredBatch

CATCH_UP_SECONDS = 2


class Recorder:
    """Each writer has a backlog of its own, so a slow one, such as a shadow arm, costs the others nothing.

    Leaving the recorder's `with` block stores all that is still queued.
    """

    def __init__(self, writers: Sequence[RecordWriter], max_bytes: int) -> None:
        """`max_bytes` bounds each backlog."""
        self._decisions = next((writer for writer in writers if isinstance(writer, DecisionWriter)), None)
        self._backlogs = [Backlog(writer, max_bytes) for writer in writers]

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for backlog in self._backlogs:
                stack.enter_context(backlog.running())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def scored(self, batch: ScoredBatch) -> None:
        for backlog in self._backlogs:
            if backlog.writer.wants(batch) and batch.table.values.size:
                backlog.add(batch)

    def record(self, batches: Iterable[ScoredBatch]) -> bool:
        """Store a large request's decisions before its reply, and return whether `--record` is on."""
        if self._decisions is None:
            return False
        # Decisions under one id are read in the order in which they were stored, so earlier ones go first.
        self.catch_up(DecisionWriter)
        self._decisions.record(batches)
        return True

    def catch_up(self, kind: type[RecordWriter]) -> None:
        """Wait briefly for this kind of writer, so that a reader finds what this worker has just answered."""
        for backlog in self._backlogs:
            if isinstance(backlog.writer, kind):
                backlog.catch_up(CATCH_UP_SECONDS)

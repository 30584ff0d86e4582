"""A bounded queue of jobs with threads of its own, so that one ensemble's slow work holds up no other's.

The threads are daemons, started on demand, so a member that hangs cannot keep the process from exiting.
While a thread's call to a member has stalled, one more thread may run.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

from votary.errors import UnavailableError
from votary.isolation.pool import while_stalled
from votary.scoring.job import Job
from votary.settings import Settings

IDLE_SECONDS = 10  # a thread that has had no job for this long ends
BATCH_ROWS = 1024  # a micro-batch takes no more requests once it has this many rows

Batches = list[list[Job]]


def overloaded() -> UnavailableError:
    return UnavailableError(
        "More requests are waiting for this ensemble than it can answer soon. Try again in a moment.",
        code="overloaded",
    )


class WorkQueue:
    def __init__(self, work: Callable[[list[Job]], Batches | None], threads: int, settings: Settings) -> None:
        """`work` may give jobs back, as batches to try next. Any free thread takes one, as it is."""
        self._waiting: deque[Job] = deque()
        self._retries: deque[list[Job]] = deque()
        self._work, self._settings = work, settings
        self._unstarted_threads, self._idle_threads = threads, 0
        self._changed = threading.Condition()

    def put(self, job: Job) -> None:
        """Queue a job, or shed it if the queue is full or its oldest job has waited too long."""
        waiting = self._waiting
        with self._changed:
            while waiting and waiting[0].ended:
                waiting.popleft()
            if waiting and (
                len(waiting) >= self._settings.max_queue
                or perf_counter() - waiting[0].codec.request.received_at > self._settings.max_wait
            ):
                raise overloaded()
            waiting.append(job)
            self._wake_a_thread()

    def _wake_a_thread(self) -> None:
        self._changed.notify()
        if self._unstarted_threads > 0 and len(self._waiting) + len(self._retries) > self._idle_threads:
            self._unstarted_threads -= 1
            threading.Thread(target=self._run, name="Scoring", daemon=True).start()

    @contextmanager
    def _replaced(self) -> Iterator[None]:
        """Within the block, this thread does not count against the limit."""
        with self._changed:
            self._unstarted_threads += 1
            self._wake_a_thread()
        try:
            yield
        finally:
            with self._changed:
                self._unstarted_threads -= 1

    def _run(self) -> None:
        while_stalled.set(self._replaced)
        while jobs := self._take():
            if jobs := [job for job in jobs if not job.ended]:
                self._put_back(self._work(jobs) or [])
            del jobs  # or an idle thread would keep their bodies in memory

    def _put_back(self, batches: Batches) -> None:
        for batch in filter(None, batches):
            with self._changed:
                self._retries.append(batch)
                self._wake_a_thread()

    def _take(self) -> list[Job]:
        """The first job and, if it is small, those behind it that can share its micro-batch."""
        waiting = self._waiting
        with self._changed:
            if self._unstarted_threads < 0:  # a stalled thread has come back, so there is one too many
                self._unstarted_threads += 1
                return []
            self._idle_threads += 1
            self._changed.wait_for(lambda: waiting or self._retries, IDLE_SECONDS)
            self._idle_threads -= 1
            if self._retries:
                return self._retries.popleft()
            if not waiting:
                self._unstarted_threads += 1
                return []
            jobs = [first := waiting.popleft()]
            if not first.rows:
                return jobs
            count = len(first.rows.positions)
            while count < BATCH_ROWS and waiting:
                rows = waiting[0].rows
                if not rows or waiting[0].batch_key != first.batch_key:
                    break
                jobs.append(waiting.popleft())
                count += len(rows.positions)
            return jobs

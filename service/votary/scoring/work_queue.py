"""A bounded queue with threads of its own, so that one ensemble's slow work holds up no other's.

The threads are daemons, started on demand: a member that never returns cannot keep the process from exiting.
"""

import threading
from collections import deque
from collections.abc import Callable
from time import perf_counter

from votary.errors import UnavailableError
from votary.scoring.request import Exchange
from votary.settings import Settings

IDLE = 10  # seconds after which a thread ends
BATCH = 1024  # rows


def overloaded() -> UnavailableError:
    return UnavailableError(
        "More requests are waiting for this ensemble than it can answer soon. Try again in a moment.",
        code="overloaded",
    )


def _alike(exchange: Exchange, first: Exchange) -> bool:
    return bool(exchange.rows) and (exchange.way, exchange.explain) == (first.way, first.explain)


class WorkQueue:
    def __init__(self, work: Callable[[list[Exchange]], None], threads: int, settings: Settings) -> None:
        self._waiting: deque[Exchange] = deque()
        self._work, self._settings = work, settings
        self._spare, self._idle = threads, 0
        self._changed = threading.Condition()

    def put(self, exchange: Exchange) -> None:
        waiting = self._waiting
        with self._changed:
            while waiting and waiting[0].ended:
                waiting.popleft()
            if waiting and (
                len(waiting) >= self._settings.max_queue
                or perf_counter() - waiting[0].began > self._settings.max_wait
            ):
                raise overloaded()
            waiting.append(exchange)
            self._changed.notify()
            if self._spare and len(waiting) > self._idle:
                self._spare -= 1
                threading.Thread(target=self._run, name="Scoring", daemon=True).start()

    def _run(self) -> None:
        while batch := self._take():
            if batch := [exchange for exchange in batch if not exchange.ended]:
                self._work(batch)
            del batch  # or an idle thread would keep its bodies

    def _take(self) -> list[Exchange]:
        """The first request and, if it is a small one, those like it that are already waiting."""
        waiting = self._waiting
        with self._changed:
            self._idle += 1
            self._changed.wait_for(waiting.__len__, IDLE)
            self._idle -= 1
            if not waiting:
                self._spare += 1
                return []
            batch = [first := waiting.popleft()]
            rows = first.count if first.rows else BATCH
            while rows < BATCH and waiting and _alike(waiting[0], first):
                batch.append(waiting.popleft())
                rows += batch[-1].count
            return batch

"""The processes that run one set of native members. Each process holds them all.

There is one process at first, and more while calls overlap, up to a limit for this pool and one for all of
the worker's pools. A call that has stalled, and so may hang, counts only against the second. A process that
overruns its time or its memory is killed, and one that has ended is replaced. A process gets rows only once
it is loaded and warm.
"""

import pickle
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from ensembles import threads
from ensembles.data.table import Table
from ensembles.errors import MemberError, VotaryError
from ensembles.members.member import Loading, Output
from ensembles.members.native import NativeMember
from votary.errors import DeadlineError
from votary.isolation.fork_server import ForkServer
from votary.isolation.messages import Load
from votary.isolation.process import MemberProcess
from votary.isolation.sources import Sources, are_edited
from votary.settings import Settings

IDLE_SECONDS = 30  # a process that is not needed ends after this long without a call
RETRY_SECONDS = 1  # the pause after a process could not be started
RELOAD_FACTOR = 10  # a replacement may take this many times as long to load as the first process did
TEND_SECONDS = 0.25  # between calls of `tend`

# Gives, for as long as a process loads, the path of each file that it asks for.
Opener = Callable[[], AbstractContextManager[Callable[[str], Path]]]

while_stalled: ContextVar[Callable[[], AbstractContextManager[None]]] = ContextVar(
    "while_stalled", default=nullcontext
)
"""Gives the context in which a thread waits out a stalled call. A work queue starts another thread there."""


def is_lost_call(error: BaseException) -> bool:
    """Whether a member hung or crashed, which one row can cause."""
    return isinstance(error, DeadlineError) or (
        isinstance(error, MemberError) and error.code == "member_crashed"
    )


class MemberPool:
    def __init__(
        self,
        members: dict[NativeMember, str],
        loading: Loading,
        opener: Opener,
        forks: ForkServer,
        extras: threading.Semaphore,
        settings: Settings,
        *,
        logs: bool = True,
    ) -> None:
        """`members` gives each one's name, for errors.

        Each process but the first takes a permit from `extras`, which a worker's pools share. With
        `logs`, the processes log as the server does, and a crash leaves a traceback.
        """
        log = (settings.log_format, settings.log_level) if logs else None
        load = Load(tuple(members), replace(loading, files=None), threads.budget(), log)
        self._names = list(members.values())
        self._sources: Sources = {}  # as the first process imported them
        # A copy, since the members map a stored file, which may be damaged while this pool lasts.
        self._load = pickle.dumps(load, pickle.HIGHEST_PROTOCOL)
        self._opener, self._forks, self._settings = opener, forks, settings
        self._extras, self._load_timeout = extras, settings.build_timeout
        self._changed = threading.Condition(threading.Lock())  # guards all that follows
        self._processes: set[MemberProcess] = set()  # those that are loading, too
        self._idle: list[MemberProcess] = []  # the last one is taken first, so that spare ones can expire
        self._busy = self._starting = self._waiting = self._permits = 0
        self._stalled = 0  # of the busy ones
        self._start_error: VotaryError | None = None
        self._retry_at = 0.0

    @property
    def empty(self) -> bool:
        return not (self._processes or self._starting)

    def has_other_code(self) -> bool:
        """Whether the members' code may have changed since they were loaded."""
        return self._start_error is not None or are_edited(self._sources)

    def warm(self) -> None:
        """Wait until there is a process, or raise why none can start."""
        if not self._busy:
            self._give_back(self._take())

    def run(self, key: str, table: Table, timeout: float, stall_after: float) -> tuple[Output, float]:
        """The output of the member with this key, and its seconds. All count from when a process is free."""
        while True:
            try:
                process = self._take()
            except VotaryError as error:
                raise MemberError(f"cannot be loaded into a new process. {error}") from None
            began = time.monotonic()
            try:
                return process.run(key, table, timeout, stall_after, self._stall), time.monotonic() - began
            except ConnectionError:  # it died while it was idle, so another takes the rows
                process.end()
            except BaseException as error:
                if not isinstance(error, VotaryError):  # its answer is unread, and the next call would get it
                    process.end()
                raise
            finally:
                self._give_back(process)

    def tend(self, *, serving: bool) -> None:
        """End the processes that are too large or not needed. A pool that is `serving` keeps one."""
        limit = self._settings.member_memory
        for process in self._processes.copy():
            if (memory := process.memory()) and memory > limit:
                process.end(f"it took more than VOTARY_MEMBER_MEMORY, {limit.human_readable()}")
        with self._changed:
            spare = self._idle[:-1] if serving and not self._busy else self._idle
            expired = [process for process in spare if process.used_at < time.monotonic() - IDLE_SECONDS]
            unwanted = {*expired, *(process for process in self._idle if not process.memory())}
            self._idle = [process for process in self._idle if process not in unwanted]
            self._processes -= unwanted
            self._return_permits()
            if time.monotonic() >= self._retry_at:
                self._start_error = None  # its traceback would keep the version, and so this pool, in use
                if serving and self.empty:
                    self._start()
        for process in unwanted:
            process.close()

    def close(self) -> None:
        with self._changed:
            idle, self._idle = self._idle, []
            self._processes.difference_update(idle)
            self._return_permits()
        for process in idle:
            process.close()

    @contextmanager
    def _stall(self) -> Iterator[None]:
        with self._changed:
            self._stalled += 1
            self._changed.notify()
        try:
            with while_stalled.get()():
                yield
        finally:
            with self._changed:
                self._stalled -= 1

    def _take(self) -> MemberProcess:
        with self._changed:
            self._waiting += 1
            try:
                while not self._idle:
                    working = self._busy - self._stalled
                    if self._start_error and time.monotonic() < self._retry_at:
                        if not self._busy:
                            raise self._start_error.with_traceback(None)
                    elif self._starting < min(self._waiting, self._settings.member_threads - working):
                        self._start()
                    self._changed.wait(RETRY_SECONDS)
            finally:
                self._waiting -= 1
            self._busy += 1
            return self._idle.pop()

    def _give_back(self, process: MemberProcess) -> None:
        if ended := process.ended:
            process.close()
        process.used_at = time.monotonic()
        with self._changed:
            self._busy -= 1
            if ended:
                self._processes.discard(process)
                self._return_permits()
            else:
                self._idle.append(process)
            self._changed.notify()

    def _start(self) -> None:
        """Start a process, if the worker may have another.

        It loads on a thread of its own, so that a caller can take any that is free sooner.
        """
        if self._size():
            if not self._extras.acquire(blocking=False):
                return
            self._permits += 1
        threading.Thread(target=self._add_process, name="Starting a member", daemon=True).start()
        self._starting += 1  # only now, since the system may refuse a thread

    def _size(self) -> int:
        return self._starting + self._busy + len(self._idle)

    def _return_permits(self) -> None:
        while self._permits > max(0, self._size() - 1):
            self._permits -= 1
            self._extras.release()

    def _add_process(self) -> None:
        process = failure = None
        try:
            process = MemberProcess(self._forks)
            with self._changed:
                self._processes.add(process)
            began = time.monotonic()
            with self._opener() as path_of:
                process.load(self._load, self._sources, path_of, self._load_timeout)
            # A service that hangs must not hold the pool, or the worker's start, for as long as a build may.
            patience = self._settings.warm_timeout + RELOAD_FACTOR * (time.monotonic() - began)
            self._load_timeout = min(self._settings.build_timeout, patience)
            for name in self._names:
                process.await_warm(name, self._settings.warm_timeout)
            self._sources = process.await_sources(self._settings.warm_timeout) | self._sources
        except Exception as error:
            failure = error if isinstance(error, VotaryError) else MemberError(f"cannot start: {error}.")
            if process:
                process.close()
        with self._changed:
            self._starting -= 1
            self._start_error, self._retry_at = failure, time.monotonic() + RETRY_SECONDS
            if process and failure:
                self._processes.discard(process)
            elif process:
                self._idle.append(process)
            self._return_permits()
            self._changed.notify_all()

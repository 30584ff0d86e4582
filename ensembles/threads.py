"""The process's share of the cores, and the thread pool over which a large batch is spread.

Kernels are single-threaded and release the GIL, so this is the only place where scoring goes parallel.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_budget: int | None = None
_inside = threading.local()


@cache
def cores() -> int:
    """How many cores this process may use, by its affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def budget() -> int:
    """How many threads may score at once: every core, unless a server shares them among its workers."""
    return _budget or cores()


def set_budget(threads: int) -> None:
    global _budget
    _budget = max(1, threads)


def parallel_map(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`work` for each item, in order. A call from inside the pool stays on its thread, or it could hang."""
    if len(items) < 2 or budget() == 1 or getattr(_inside, "pool", False):
        return [work(item) for item in items]
    return list(_pool(budget(), os.getpid()).map(work, items))


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Keep the block's `parallel_map` calls out of the pool, which all share, because its work may hang."""
    before, _inside.pool = getattr(_inside, "pool", False), True
    try:
        yield
    finally:
        _inside.pool = before


@cache
def _pool(threads: int, pid: int) -> ThreadPoolExecutor:
    """Keyed by process, since a fork inherits the pool but not its threads."""
    return ThreadPoolExecutor(threads, "votary-score", initializer=lambda: setattr(_inside, "pool", True))


def hold_across_forks(lock: "threading.Lock", in_child: Callable[[], None]) -> None:
    """Keep a forked child from inheriting `lock` from a thread that it does not have.

    `in_child` runs in the child with the lock held, to drop the state of the other threads.
    """

    def after_in_child() -> None:
        try:
            in_child()
        finally:
            lock.release()

    if hasattr(os, "register_at_fork"):  # Windows cannot fork.
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=after_in_child)

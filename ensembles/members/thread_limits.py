"""Runs the training libraries silently and within thread limits, and leaves the host process as it was.

Large batches are already spread over threads in slices, so a library that started threads of its own would
oversubscribe the cores.
"""

import copy
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ensembles import threads
from ensembles.members.introspection import parts
from ensembles.members.libraries import adapter_of
from ensembles.members.warning_filters import ignoring_warnings


def with_serving_settings(model: Any, *, in_place: bool) -> Any:
    """The model with its saved `n_jobs` and `verbose` overridden: itself, or a copy if it must not change."""
    changes = [
        (part, settings) for part in parts(model) if (settings := adapter_of(part).serving_settings(part))
    ]
    if changes and not in_place:
        shared = {id(each): each for part, _ in changes for each in adapter_of(part).shared_with_copies(part)}
        return with_serving_settings(copy.deepcopy(model, shared), in_place=True)
    for part, settings in changes:
        adapter_of(part).apply_settings(part, settings)
    return model


@contextmanager
def quiet_single_thread(*, reproducible: bool = False) -> Iterator[None]:
    """Fit or run a model with this thread's warnings ignored, and on one OpenMP thread.

    BLAS is held to the process's share of the cores. With `reproducible` it is held to one thread, so that
    sums do not depend on the number of cores. Blocks may nest, and may overlap on any number of threads.
    Only libraries that are already imported are limited.
    """
    with ignoring_warnings(), np.errstate(all="ignore"):
        pools = _pools(len(sys.modules))
        openmp = [(pool, pool.num_threads) for pool in pools.openmp]  # each thread has its own count
        limit = 1 if reproducible else threads.budget()
        _blas.add(pools, limit)
        try:
            for pool in pools.openmp:
                pool.set_num_threads(1)
            yield
        finally:
            _blas.remove(pools, limit)
            for pool, count in openmp:
                pool.set_num_threads(count)


class _Pools(NamedTuple):
    openmp: list[Any]
    blas: list[Any]  # those with threads of their own; the others follow OpenMP's limit
    no_limit: AbstractContextManager[Any]  # a reusable `limit` block over no pool


@lru_cache(maxsize=1)
def _pools(modules: int) -> _Pools:
    """Finding the thread pools is slow, and only an import can bring a new one."""
    found = ThreadpoolController()
    blas = [
        pool
        for pool in found.select(user_api="blas").lib_controllers
        if pool.internal_api != "mkl" and getattr(pool, "threading_layer", None) != "openmp"
    ]
    return _Pools(found.select(user_api="openmp").lib_controllers, blas, found.select(user_api=[]).limit())


@dataclass
class _BlasCount:
    pool: Any
    original: int
    applied: int


class _BlasLimit:
    """BLAS has one thread count for the whole process, which all open blocks have to share.

    The lowest of their limits applies, and the last block to end restores the host's count.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: list[tuple[int, int]] = []  # each open block's limit and thread
        # These two are kept from the start of the first block to the end of the last.
        self._counts: dict[str, _BlasCount] = {}
        self._threads: set[int] = set()
        threads.hold_across_forks(self._lock, self._close_other_threads_blocks)

    def add(self, pools: _Pools, limit: int) -> None:
        with self._lock:
            for pool in pools.blas:
                if pool.filepath not in self._counts:
                    count = pool.num_threads
                    self._counts[pool.filepath] = _BlasCount(pool, count, count)
            self._limits.append((limit, threading.get_ident()))
            self._threads.add(threading.get_ident())
            self._apply(pools)

    def remove(self, pools: _Pools, limit: int) -> None:
        with self._lock:
            self._limits.remove((limit, threading.get_ident()))
            self._relax(pools)

    def _close_other_threads_blocks(self) -> None:
        if self._limits:
            self._limits = [block for block in self._limits if block[1] == threading.get_ident()]
            self._relax(_pools(len(sys.modules)))

    def _relax(self, pools: _Pools) -> None:
        """Apply the limits that are left, or the host's own counts if there are none."""
        if self._limits:
            self._apply(pools)
            return
        if len(self._threads) > 1:
            # Some of scikit-learn's models lower the count and put it back, which can leave it lowered
            # if two threads do so at once.
            for count in self._counts.values():
                count.applied = count.pool.num_threads
        self._apply(pools)
        self._counts.clear()
        self._threads.clear()

    def _apply(self, pools: _Pools) -> None:
        limit = min(self._limits)[0] if self._limits else sys.maxsize
        if stale := [count for count in self._counts.values() if count.applied != min(count.original, limit)]:
            # threadpoolctl reserves OpenBLAS for the thread that sets it, until a `limit` block ends.
            with pools.no_limit:
                for count in stale:
                    count.applied = min(count.original, limit)
                    count.pool.set_num_threads(count.applied)


_blas = _BlasLimit()

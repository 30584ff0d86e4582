"""Keeps the original libraries silent, and within the process's share of the cores.

Large batches are already spread over threads in slices, so each call into a library gets one thread.
"""

import copy
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ensembles import threads
from ensembles.members.introspection import library, parts

_lock = threading.Lock()
_filters = ExitStack()
_running = 0


def hushed(model: Any, *, own: bool) -> Any:
    """The model without its saved `n_jobs` and `verbose`. One that is not our `own` is copied first."""
    loud = [(part, settings) for part in parts(model) if (settings := _settings(part))]
    if loud and not own:
        # A copy of LightGBM's booster forgets its best iteration, and nothing here changes it.
        boosters = [part._Booster for part, _ in loud if library(part) == "lightgbm"]
        return hushed(copy.deepcopy(model, {id(booster): booster for booster in boosters}), own=True)
    for part, settings in loud:
        vars(part).update(settings)
        if library(part) == "xgboost":
            part.get_booster().set_param({"nthread": 1, "verbosity": 0})
        elif library(part) == "lightgbm":
            part._other_params = {k: v for k, v in part._other_params.items() if k not in _LIGHTGBM_THREADS}
            part._other_params.update(verbose=-1, verbosity=-1)
    return model


_LIGHTGBM_THREADS = ("num_threads", "num_thread", "nthread", "nthreads")


def _settings(part: Any) -> dict[str, int]:
    saved = getattr(part, "__dict__", {})
    if library(part) in ("xgboost", "lightgbm"):
        # Left unset, these two use every core.
        wanted = {"n_jobs": 1} | ({"verbosity": 0} if library(part) == "xgboost" else {"verbose": -1})
        fitted = saved.get("_Booster") is not None
        return wanted if fitted and any(saved.get(key) != value for key, value in wanted.items()) else {}
    settings = {"n_jobs": 1} if saved.get("n_jobs") not in (None, 1) else {}
    return settings | ({"verbose": 0} if saved.get("verbose") else {})


def keep_to_budget() -> None:
    """BLAS has one setting for the whole process, so it is lowered once rather than for each call."""
    for pool in _pools(len(sys.modules)).select(user_api="blas").lib_controllers:
        if pool.num_threads > threads.budget():
            pool.set_num_threads(threads.budget())


@contextmanager
def quietly() -> Iterator[None]:
    """One OpenMP thread and no warnings.

    Warning filters are global, so the first thread in sets them and the last one out restores them.
    """
    global _running
    with _lock:
        if not _running:
            _filters.enter_context(warnings.catch_warnings(action="ignore"))
        _running += 1
    try:
        with np.errstate(all="ignore"), _pools(len(sys.modules)).limit(limits=1, user_api="openmp"):
            yield
    finally:
        with _lock:
            _running -= 1
            if not _running:
                _filters.close()


@lru_cache(maxsize=1)
def _pools(modules: int) -> ThreadpoolController:
    """Finding the thread pools is slow, and only an import can bring a new one."""
    return ThreadpoolController()

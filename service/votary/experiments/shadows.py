"""Runs shadow arms in isolation: an arm that fails, refuses a row or hangs changes no other arm's answer."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from numpy.typing import NDArray

from ensembles.errors import InputError, VotaryError
from ensembles.members.outputs import Outputs
from ensembles.result import Result
from votary.errors import DeadlineError
from votary.isolation.members import divisible_batch
from votary.isolation.pool import is_lost_call
from votary.registry import Version

log = logging.getLogger(__name__)

HUNG_RANGES = 4  # the most that are searched at once, each of which holds a process

# These are multiples of the timeout.
SEARCH_TIME = 3  # after which no more ranges are tried
PATIENCE = 5  # for which an arm is awaited, which covers the last call of a search
DOWN_PATIENCE = 0.1  # for which an arm that is down is awaited

Answered = tuple[slice, Outputs, Result]  # a range of rows, the members' outputs for it, and the result


@dataclass
class Findings:
    """What an arm did with a batch. Rows in neither list were given up, so nothing is known of them."""

    answered: list[Answered] = field(default_factory=list)
    failed: list[slice] = field(default_factory=list)

    def settled(self, count: int) -> NDArray[np.bool_]:
        known = np.zeros(count, dtype=bool)
        for rows in (*self.failed, *(rows for rows, _, _ in self.answered)):
            known[rows] = True
        return known


class Shadows:
    def __init__(self, timeout: float) -> None:
        """`timeout` is that of one call to a member."""
        self._timeout, self._stop_at = timeout, math.inf
        # An arm that adapts is a new Version at every revision, so these hold the one that was built.
        self._threads: WeakKeyDictionary[Version, threading.Thread] = WeakKeyDictionary()
        # The arms that have answered nothing since they last failed on more than single rows.
        self._down: WeakSet[Version] = WeakSet()
        self._logged: WeakSet[Version] = WeakSet()

    def begin_shutdown(self, seconds: float) -> None:
        """The server is stopping: native arms get only this much more time in total."""
        self._stop_at = time.monotonic() + seconds

    def run(self, version: Version, outputs: Outputs) -> Findings:
        """An arm that is down fails all the rows, or it would take them from the other arms too."""
        found, was_down = Findings(), version.as_built in self._down
        if version.ensemble.compiled:
            self._search(version, outputs, found)
        else:
            self._search_on_thread(version, outputs, found)
        if was_down and not found.answered:
            return Findings(failed=[slice(None)])
        return Findings(found.answered.copy(), found.failed.copy())

    def _search_on_thread(self, version: Version, outputs: Outputs, found: Findings) -> None:
        """Every experiment's records wait for this, so an arm that is down is left behind, and skipped."""
        thread = self._threads.get(version.as_built)
        if thread and thread.is_alive():
            return
        patience = DOWN_PATIENCE if version.as_built in self._down else PATIENCE
        give_up = time.monotonic() + patience * self._timeout
        work = (version, outputs, found)
        thread = threading.Thread(target=self._search, args=work, name="Shadow arm", daemon=True)
        self._threads[version.as_built] = thread
        thread.start()
        while thread.is_alive() and time.monotonic() < min(give_up, self._stop_at):
            thread.join(0.1)
        if thread.is_alive() and time.monotonic() >= give_up:
            self._down.add(version.as_built)
            self._log_failure(version, VotaryError("It did not answer in time.", code="deadline"))

    def _search(self, version: Version, outputs: Outputs, found: Findings) -> None:
        """Score the rows, retrying around any on which the arm fails, so that a bad row loses only itself.

        The search is breadth-first, so ranges that hang do so at the same time.
        """
        count, deadline = len(outputs.table), time.monotonic() + SEARCH_TIME * self._timeout
        attempt = partial(self._attempt, version, outputs, found, deadline)
        ranges, guilty = [slice(0, count)], 0
        while ranges:
            tried, ranges, hung = _tried(attempt, ranges, version.ensemble.compiled), [], 0
            for rows, error in tried:
                if not (isinstance(error, InputError) or is_lost_call(error)):
                    found.failed.append(rows)  # the arm's own failure, which no search would get round
                    continue
                refused = error.row if isinstance(error, InputError) else None
                if refused is not None or _length(rows) == 1:
                    row = rows.start + (refused or 0)
                    found.failed.append(slice(row, row + 1))
                    guilty += 1
                hung += isinstance(error, DeadlineError)
                if hung <= HUNG_RANGES or not isinstance(error, DeadlineError):
                    ranges += _ranges_around(rows, refused)
        if found.answered:
            self._down.discard(version.as_built)
        elif guilty < count or count > HUNG_RANGES:
            self._down.add(version.as_built)

    def _attempt(
        self, version: Version, outputs: Outputs, found: Findings, deadline: float, rows: slice
    ) -> Exception | None:
        """Add the answers for these rows to `found`, or return the error. Past the deadline, do neither."""
        if time.monotonic() >= deadline:
            return None
        part = outputs if _length(rows) == len(outputs.table) else outputs[rows]
        try:
            # A row alone gets the whole timeout, so it fails only if a caller's request for it would.
            with divisible_batch(reported=True) if _length(rows) > 1 else nullcontext():
                found.answered.append((rows, part, version.ensemble.answer(part.table, part)))
        except Exception as error:
            self._log_failure(version, error)
            return error.with_traceback(None)
        return None

    def _log_failure(self, version: Version, error: Exception) -> None:
        """Log an arm's first failure. Leave out the message, which may quote a caller's input."""
        if version.as_built not in self._logged:
            self._logged.add(version.as_built)
            fields = {"ensemble": version.name, "version": version.number, "code": type(error).__name__}
            if isinstance(error, VotaryError):
                fields |= {
                    name: value for name, value in error.to_json().items() if name not in ("error", "row")
                }
            log.warning("A shadow arm failed. Predict with ?version= to see how", extra=fields)


def _tried(
    attempt: Callable[[slice], Exception | None], ranges: list[slice], compiled: bool
) -> list[tuple[slice, Exception]]:
    """The ranges on which the attempt fails, each with its error."""
    if compiled or len(ranges) == 1:
        errors = list(map(attempt, ranges))
    else:
        with ThreadPoolExecutor(HUNG_RANGES, "Shadow arm") as searchers:
            errors = list(searchers.map(attempt, ranges))
    return [(rows, error) for rows, error in zip(ranges, errors, strict=True) if error]


def _length(rows: slice) -> int:
    return int(rows.stop - rows.start)


def _ranges_around(rows: slice, refused: int | None) -> list[slice]:
    """The ranges to try after a failure, on the row `refused` if that is known.

    The rows after it are split in two, so that many refusals do not take quadratic time.
    """
    start, end = rows.start, rows.stop
    if end - start == 1:
        return []
    before, rest = (start, start) if refused is None else (start + refused, start + refused + 1)
    middle = (rest + end) // 2
    return [slice(low, high) for low, high in ((start, before), (rest, middle), (middle, end)) if low < high]

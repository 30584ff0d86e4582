"""Runs shadow arms in isolation: an arm that fails, refuses a row or hangs loses only its own answers."""

import logging
import math
import threading
import time
from collections import deque
from contextlib import nullcontext
from weakref import WeakKeyDictionary, WeakSet

from ensembles.errors import InputError, MemberError, VotaryError
from ensembles.members.outputs import Outputs
from ensembles.result import Result
from votary.isolation.members import divisible_batch
from votary.registry import Version

log = logging.getLogger(__name__)

LATE_PATIENCE = 0.1  # the part of the timeout for which an arm is awaited, once it has missed one

Answered = tuple[slice, Outputs, Result]  # a range of rows, the members' outputs for it, and the result


class Shadows:
    def __init__(self, timeout: float) -> None:
        """An arm gets `timeout` seconds for each call of `run`."""
        self._timeout, self._stop_at = timeout, math.inf
        self._threads: WeakKeyDictionary[Version, threading.Thread] = WeakKeyDictionary()
        self._late: WeakSet[Version] = WeakSet()  # the arms whose last call has not ended in time
        self._answering: WeakSet[Version] = WeakSet()  # the arms that answered some of their last rows
        self._logged: WeakSet[Version] = WeakSet()

    def begin_shutdown(self, seconds: float) -> None:
        """The server is stopping: native arms get only this much more time in total."""
        self._stop_at = time.monotonic() + seconds

    def run(self, version: Version, outputs: Outputs) -> list[Answered]:
        """The ranges of rows that the arm answered in time."""
        answered: list[Answered] = []
        deadline = time.monotonic() + self._timeout
        if version.ensemble.compiled:
            self._answer(version, outputs, answered, deadline)
            return answered
        # A native member may hang until its process is ended, and every experiment's records wait for this
        # call. So the arm runs on a thread that can be left behind, and is skipped until that ends.
        thread = self._threads.get(version)
        if thread is None or not thread.is_alive():
            work = (version, outputs, answered, deadline)
            thread = threading.Thread(target=self._answer, args=work, name="Shadow arm", daemon=True)
            self._threads[version] = thread
            give_up = time.monotonic() + self._timeout * (LATE_PATIENCE if version in self._late else 1)
            self._late.add(version)
            thread.start()
            while thread.is_alive() and time.monotonic() < min(give_up, self._stop_at):
                thread.join(0.1)
            if thread.is_alive():
                self._log_failure(version, VotaryError("It did not answer in time.", code="deadline"))
        return answered.copy()

    def _answer(self, version: Version, outputs: Outputs, answered: list[Answered], deadline: float) -> None:
        """Score the rows, retrying around any on which the arm fails, so that a bad row loses only itself.

        The search is breadth-first, so if the time runs out, only the smallest ranges are left.
        """
        count = len(outputs.table)
        # An arm that has answered nothing may only be slow, so it gets the whole timeout.
        divisible = count > 1 and version in self._answering
        ranges = deque([(0, count)])
        while ranges and time.monotonic() < deadline:
            start, end = ranges.popleft()
            rows = slice(start, end)
            part = outputs if end - start == count else outputs[rows]
            try:
                with divisible_batch(reported=True) if divisible else nullcontext():
                    answered.append((rows, part, version.ensemble.answer(part.table, part)))
            except Exception as error:
                self._log_failure(version, error)
                if isinstance(error, InputError):
                    ranges += _ranges_around(start, end, error.row)
                elif divisible and isinstance(error, MemberError) and error.code != MemberError.code:
                    ranges += _ranges_around(start, end, None)  # it hung or crashed, which a row can cause
        if answered:
            self._answering.add(version)
        else:
            self._answering.discard(version)
        if time.monotonic() < deadline:
            self._late.discard(version)

    def _log_failure(self, version: Version, error: Exception) -> None:
        """Log an arm's first failure. Leave out the message, which may quote a caller's input."""
        if version not in self._logged:
            self._logged.add(version)
            fields = {"ensemble": version.name, "version": version.number, "code": type(error).__name__}
            if isinstance(error, VotaryError):
                fields |= {
                    name: value for name, value in error.to_json().items() if name not in ("error", "row")
                }
            log.warning("A shadow arm failed. Predict with ?version= to see how", extra=fields)


def _ranges_around(start: int, end: int, refused: int | None) -> list[tuple[int, int]]:
    """The ranges to try after a failure, on the row `refused` if that is known.

    The rows after it are split in two, so that many refusals do not take quadratic time.
    """
    if end - start == 1:
        return []
    before, rest = (start, start) if refused is None else (start + refused, start + refused + 1)
    middle = (rest + end) // 2
    return [(low, high) for low, high in ((start, before), (rest, middle), (middle, end)) if low < high]

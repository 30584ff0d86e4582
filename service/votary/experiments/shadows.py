"""Runs shadow arms, so that whatever one does costs only its own answers."""

import logging
import math
import threading
import time
from weakref import WeakKeyDictionary, WeakSet

from ensembles.errors import InputError, VotaryError
from ensembles.members.outputs import Outputs
from ensembles.result import Result
from votary.registry import Version

log = logging.getLogger(__name__)

Answered = tuple[slice, Outputs, Result]


class Shadows:
    def __init__(self, patience: float) -> None:
        """An arm gets `patience` seconds for each gathering of rows."""
        self._patience, self._stop_at = patience, math.inf
        self._threads: WeakKeyDictionary[Version, threading.Thread] = WeakKeyDictionary()
        self._reported: WeakSet[Version] = WeakSet()

    def hurry(self, seconds: float) -> None:
        """The server is stopping: give native arms only this much longer, in all."""
        self._stop_at = time.monotonic() + seconds

    def run(self, version: Version, outputs: Outputs) -> list[Answered]:
        """The stretches of rows that the arm answered in time."""
        answered: list[Answered] = []
        deadline = time.monotonic() + self._patience
        if version.ensemble.compiled:
            self._answer(version, outputs, answered, deadline)
            return answered
        # Native code may never return. It is then left behind, and not called again until it has.
        thread = self._threads.get(version)
        if thread is None or not thread.is_alive():
            work = (version, outputs, answered, deadline)
            thread = threading.Thread(target=self._answer, args=work, name="Shadow arm", daemon=True)
            self._threads[version] = thread
            thread.start()
            while thread.is_alive() and time.monotonic() < min(deadline, self._stop_at):
                thread.join(0.1)
            if thread.is_alive():
                self._report(version, VotaryError("It did not answer in time.", code="deadline"))
        return answered.copy()

    def _answer(self, version: Version, outputs: Outputs, answered: list[Answered], deadline: float) -> None:
        """Go on around whatever is refused, so that one caller's row does not cost the others'."""
        stretches = [(0, len(outputs.table))]
        while stretches and time.monotonic() < deadline:
            start, end = stretches.pop()
            rows = slice(start, end)
            part = outputs if end - start == len(outputs.table) else outputs[rows]
            try:
                answered.append((rows, part, version.ensemble.score(part.table, part)))
            except InputError as error:
                self._report(version, error)
                stretches += reversed(_around(start, end, error.row))
            except Exception as error:
                self._report(version, error)

    def _report(self, version: Version, error: Exception) -> None:
        """Once for each arm, and without the message, which may quote a caller's input."""
        if version not in self._reported:
            self._reported.add(version)
            facts = {"ensemble": version.name, "version": version.number, "code": type(error).__name__}
            if isinstance(error, VotaryError):
                facts |= {
                    name: value for name, value in error.to_json().items() if name not in ("error", "row")
                }
            log.warning("A shadow arm failed. Predict with ?version= to see how", extra=facts)


def _around(start: int, end: int, refused: int | None) -> list[tuple[int, int]]:
    """What to try next. The rest is halved, or many refusals would each have all of it scored again."""
    if end - start == 1:
        return []
    before, rest = (start, start) if refused is None else (start + refused, start + refused + 1)
    middle = (rest + end) // 2
    return [(low, high) for low, high in ((start, before), (rest, middle), (middle, end)) if low < high]

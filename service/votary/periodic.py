"""Runs a function at intervals in a background thread, and keeps doing so when it raises."""

import logging
import threading
from collections.abc import Callable
from typing import Self

from ensembles.errors import VotaryError

log = logging.getLogger(__name__)


class PeriodicTask:
    """Within a `with` block, a thread calls `function` after `delay`, and then every `seconds`."""

    def __init__(
        self, name: str, function: Callable[[], object], seconds: float, *, delay: float = 0
    ) -> None:
        self.failure: str | None = None  # the last call's error. One that repeats is logged only once.
        self._name, self._function, self._seconds, self._delay = name, function, seconds, delay
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self.wake()
        self._thread.join(timeout=5)

    def wake(self) -> None:
        """Make the next call without waiting for the interval to pass."""
        self._woken.set()

    def _run(self) -> None:
        self._woken.wait(self._delay)
        while not self._stopped:
            self._woken.clear()
            self._call()
            if not self._stopped:
                self._woken.wait(max(self._seconds, 0.5) if self.failure else self._seconds)

    def _call(self) -> None:
        try:
            self._function()
        except Exception as error:
            if str(error) != self.failure and not self._stopped:
                log.warning("%s failed: %s", self._name, error, exc_info=not isinstance(error, VotaryError))
            self.failure = str(error)
        else:
            if self.failure:
                log.info("%s works again", self._name)
            self.failure = None

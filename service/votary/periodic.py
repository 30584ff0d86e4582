"""A background chore that is run again and again, whatever goes wrong with it."""

import logging
import threading
from collections.abc import Callable
from typing import Self

from ensembles.errors import VotaryError

log = logging.getLogger(__name__)


class PeriodicTask:
    """Within a `with` block, a thread calls `chore` every so many seconds. A lasting fault is logged once."""

    def __init__(self, name: str, chore: Callable[[], object], seconds: float, *, delay: float = 0) -> None:
        self.fault: str | None = None
        self._name, self._chore, self._seconds, self._delay = name, chore, seconds, delay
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
        self._woken.set()

    def _run(self) -> None:
        self._woken.wait(self._delay)
        while not self._stopped:
            self._woken.clear()
            self._once()
            if not self._stopped:
                self._woken.wait(max(self._seconds, 0.5) if self.fault else self._seconds)

    def _once(self) -> None:
        try:
            self._chore()
        except Exception as error:
            if str(error) != self.fault and not self._stopped:
                log.warning("%s failed: %s", self._name, error, exc_info=not isinstance(error, VotaryError))
            self.fault = str(error)
        else:
            if self.fault:
                log.info("%s works again", self._name)
            self.fault = None

"""Logs and counts the failures of native members, and keeps each ensemble's latest for `problems`."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from ensembles.errors import MemberError

log = logging.getLogger(__name__)

SHOWN_SECONDS = 120  # how long a failure stays in `problems`
QUIET_SECONDS = 10  # a member that goes on failing in the same way is logged once in this time

OnFailure = Callable[[str, str, str], None]  # gets the ensemble, the member and the error's code


class Failure(msgspec.Struct):
    ensemble: str
    version: int
    time: float
    message: str
    logged_at: float  # when one of its kind last was


class MemberFailures:
    """The workers of one server tell each other through files in their `shared` folder."""

    def __init__(self, shared: Path | None) -> None:
        self.listeners: list[OnFailure] = []
        self._shared = shared
        self._own: dict[tuple[int, str, str, str], Failure] = {}
        self._unpublished = False
        self._of_all_workers: list[Failure] = []

    def report(self, ensemble: str, version: int, error: MemberError) -> None:
        """Safe from any thread."""
        member, now = error.member or "", time.time()
        for listener in self.listeners:
            listener(ensemble, member, error.code)
        kind = version, ensemble, member, error.code
        last = self._own.get(kind)
        quiet = last is not None and last.logged_at > now - QUIET_SECONDS
        self._own[kind] = Failure(
            ensemble, version, now, str(error), last.logged_at if last and quiet else now
        )
        self._unpublished = True
        if not quiet:
            fields = {"ensemble": ensemble, "version": version, "member": member, "code": error.code}
            log.error("%s", error, extra=fields)

    def latest(self, ensemble: str, versions: set[int]) -> str | None:
        """The last failure of one of these versions, if it is recent."""
        failures = [
            failure
            for failure in (*self._own.copy().values(), *self._of_all_workers)
            if failure.ensemble == ensemble and failure.version in versions and _is_recent(failure)
        ]
        if not failures:
            return None
        failure = max(failures, key=lambda failure: failure.time)
        return f"Version {failure.version} is served, but has just failed. {failure.message}"

    def exchange(self) -> None:
        """Forget old failures, publish this worker's, and read the other workers'."""
        for kind, failure in self._own.copy().items():
            if not _is_recent(failure):
                del self._own[kind]
        if self._shared is None:
            return
        with suppress(OSError):  # on a full disk, each worker still shows its own
            if self._unpublished:
                self._unpublished = False
                draft = self._shared / f"{os.getpid()}.failing"
                draft.write_bytes(msgspec.json.encode(list(self._own.copy().values())))
                draft.replace(draft.with_suffix(".failures"))
            self._of_all_workers = [
                failure
                for file in self._shared.glob("*.failures")
                for failure in msgspec.json.decode(file.read_bytes(), type=list[Failure])
            ]


def _is_recent(failure: Failure) -> bool:
    return failure.time > time.time() - SHOWN_SECONDS

"""Follows the models folder: a reconciliation loop that polls it, and has folder_sync.py apply each edit.

Every worker watches the folder. This module decides when a definition is tried, and reports its problem.
"""

import logging
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ensembles.errors import VotaryError
from votary.changes.folder_files import SETTLE_SECONDS, DefinitionSnapshot, find_definitions
from votary.changes.folder_sync import FilesChangingError, FolderDefinition, FolderSync
from votary.changes.operations import Changes
from votary.errors import ConflictError, UnavailableError
from votary.periodic import PeriodicTask
from votary.registry import Registry
from votary.settings import Settings
from votary.store import Store

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
RETRY_SECONDS = 2.0


@dataclass(kw_only=True)
class WatchedDefinition(FolderDefinition):
    """This worker's progress with one definition. It is replaced whenever the files change."""

    due: float | None  # when to try to apply it, or None once it has been applied, refused or superseded
    blocks_readiness: bool
    syncing: bool = False
    problem: str | None = None
    revision: int = 0  # the ensemble's, as this worker had it at the last try


class FolderWatcher:
    """Within a `with` block, calls `scan` at intervals, and `sync` in a thread for each due definition."""

    def __init__(self, store: Store, registry: Registry, changes: Changes, settings: Settings) -> None:
        self._presence, self._registry, self._folder = store.presence, registry, settings.folder
        self._sync = FolderSync(store, changes, settings.state)
        self._watched: dict[str, WatchedDefinition] = {}
        self._starting = True
        self._poller = PeriodicTask("Watching the models folder", self._poll, POLL_SECONDS)
        self._stack = ExitStack()
        registry.expect_folder()

    def __enter__(self) -> Self:
        self._stack.enter_context(self._poller)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def scan(self) -> list[WatchedDefinition]:
        """Look at the folder once, and return the definitions that are due for `sync`."""
        found = find_definitions(self._folder)
        for name, paths in found.items():
            self._refresh(name, paths)
        for name in self._watched.keys() - found.keys():
            if not self._watched[name].syncing:
                del self._watched[name]
                self._registry.set_definition_problem(name, None)
        if self._starting and not any(watched.blocks_readiness for watched in self._watched.values()):
            self._starting = False
            self._registry.folder_applied()
        return [
            watched for watched in self._watched.values() if not watched.syncing and self._is_due(watched)
        ]

    def sync(self, watched: WatchedDefinition) -> None:
        """Apply a definition, or tell the registry why it is refused or has to wait."""
        watched.due, database_is_down = time.monotonic() + RETRY_SECONDS, False
        watched.revision = self._presence.status(watched.name).revision
        try:
            if watched.snapshot.is_being_written():
                raise FilesChangingError
            problem = self._sync.apply_once(watched)
            watched.due = None
        except FilesChangingError:
            problem = "Its files are still being written."
        except Exception as error:
            problem = f"Its definition in the models folder waits. {error}"
            database_is_down = getattr(error, "code", None) == "database_unavailable"
            if not isinstance(error, ConflictError | UnavailableError):
                watched.due = time.monotonic() + 5 * RETRY_SECONDS  # back off: each try may cost a build
            if problem != watched.problem:
                unexpected = not isinstance(error, VotaryError)
                log.warning(problem, extra={"ensemble": watched.name}, exc_info=unexpected)
        watched.problem = problem
        self._registry.set_definition_problem(watched.name, problem)
        if not database_is_down:
            watched.blocks_readiness = False
        watched.syncing = False
        self._poller.wake()

    def _is_due(self, watched: WatchedDefinition) -> bool:
        if watched.due is not None:
            return watched.due <= time.monotonic()
        # A change to the ensemble may supersede a refused edit, or make the same definition live.
        return bool(watched.problem) and watched.revision != self._presence.status(watched.name).revision

    def _poll(self) -> None:
        for watched in self.scan():
            watched.syncing = True
            threading.Thread(target=self.sync, args=(watched,), name="Folder", daemon=True).start()

    def _refresh(self, name: str, paths: list[Path]) -> None:
        """Schedule a definition if it is new or its files have changed."""
        known = self._watched.get(name)
        if known and known.syncing:
            return
        snapshot = DefinitionSnapshot.read(paths, known.snapshot if known else None)
        signature = snapshot.signature()
        if known and known.signature == signature:
            return
        if known:
            blocks_readiness = known.blocks_readiness
        else:
            # A definition that failed before is tried again, but may hang, so start-up does not wait for it.
            failure = self._sync.last_state(name).problem
            blocks_readiness = self._starting and not failure
            if failure:
                self._registry.set_definition_problem(name, f"{failure} It is being tried again.")
        due = time.monotonic() + (0 if snapshot.has_settled() else SETTLE_SECONDS)
        self._watched[name] = WatchedDefinition(
            name, snapshot, signature, due=due, blocks_readiness=blocks_readiness
        )

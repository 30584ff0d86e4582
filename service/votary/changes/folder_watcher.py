"""Applies edits in the models folder to the store: a reconciliation loop that polls the folder.

Only what changed in a definition since it was last applied is applied, as a three-way merge with the live
definition, so an edit does not undo an unrelated swap. Every worker watches the folder, and a lease makes
sure that only one of them applies each edit.

Two things remember the past. The state folder has a `SyncState` for each definition in this models folder,
and the store logs every definition that any folder has applied. A definition in that log is applied again
only if this folder has been edited back to it, so neither a restart nor an old image reverts anything.
"""

import logging
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from ensembles.errors import VotaryError
from ensembles.files import digest_of
from votary.changes.edits import Json, check_name, merge, normal
from votary.changes.folder_files import SETTLE_SECONDS, DefinitionSnapshot, find_definitions, unreadable
from votary.changes.operations import ChangeOptions, Changes
from votary.errors import ConflictError, DiskFullError, UnavailableError, reporting_full_disk
from votary.periodic import PeriodicTask
from votary.registry import Registry
from votary.settings import Settings
from votary.store import Store
from votary.store.applied_definitions import AppliedDefinition, add_applied, fingerprint_of, latest_applied
from votary.store.catalog import Catalog

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
RETRY_SECONDS = 2.0
TRANSIENT_ERRORS = (ConflictError, DiskFullError, UnavailableError)  # the definition is not at fault


class SyncState(BaseModel):
    """How the last attempt to apply a definition ended. Its fields are the keys of STATE/applied/NAME."""

    signature: str = ""  # of the files that were tried
    at: float = 0  # when they were tried
    problem: str | None = None  # why they were refused
    revision: int = 0  # the ensemble's revision when they were refused
    fingerprint: str | None = None  # of this folder's last definition that was applied, by any replica
    application: int = 0  # that definition's id in the store's log


@dataclass
class WatchedDefinition:
    """This worker's progress with one definition. It is replaced whenever the files change."""

    name: str
    snapshot: DefinitionSnapshot
    signature: str
    due: float | None  # when to try to apply it, or None once it has been applied or refused
    blocks_readiness: bool
    syncing: bool = False
    problem: str | None = None
    digests: dict[str, str] | None = None  # of its files, by path


class FilesChangingError(Exception):
    """A definition's files are being written, or have changed since they were read."""


class FolderWatcher:
    """Within a `with` block, calls `scan` at intervals, and `sync` in a thread for each due definition."""

    def __init__(self, store: Store, registry: Registry, changes: Changes, settings: Settings) -> None:
        self._store, self._registry, self._changes = store, registry, changes
        self._folder, self._sync_states = settings.folder, settings.state / "applied"
        self._watched: dict[str, WatchedDefinition] = {}
        self._started_at = time.time()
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
        now = time.monotonic()
        idle = (watched for watched in self._watched.values() if not watched.syncing)
        return [watched for watched in idle if watched.due is not None and watched.due <= now]

    def sync(self, watched: WatchedDefinition) -> None:
        """Apply a definition, or tell the registry why it is refused or has to wait."""
        watched.due, database_is_down = time.monotonic() + RETRY_SECONDS, False
        try:
            if watched.snapshot.is_being_written():
                raise FilesChangingError
            problem = self._apply_once(watched).problem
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
            blocks_readiness = self._starting and not self._read_sync_state(name).problem
        due = time.monotonic() + (0 if snapshot.has_settled() else SETTLE_SECONDS)
        self._watched[name] = WatchedDefinition(name, snapshot, signature, due, blocks_readiness)

    def _apply_once(self, watched: WatchedDefinition) -> SyncState:
        """Apply the definition, unless some worker has already dealt with exactly these files."""
        name = watched.name
        if self._is_up_to_date(state := self._read_sync_state(name), watched):
            return state
        with self._store.presence.lease(f"folder:{name}", self._changes.build_pool.check_open):
            if self._is_up_to_date(state := self._read_sync_state(name), watched):
                return state
            try:
                applied = self._apply(watched, state)
                state = SyncState(fingerprint=applied.fingerprint, application=applied.id)
            except TRANSIENT_ERRORS:
                raise
            except VotaryError as error:
                _check_unchanged(watched)
                state.problem, state.revision = str(error), self._store.state(name).revision
                log.error("%s was not applied. %s", watched.snapshot.paths[0].name, state.problem)
            state.signature, state.at = watched.signature, time.time()
            self._write_sync_state(name, state)
            return state

    def _is_up_to_date(self, state: SyncState, watched: WatchedDefinition) -> bool:
        if state.signature != watched.signature:
            return False
        if not state.problem:
            return self._latest_applied(watched.name, state.fingerprint) is not None
        # A refused definition is tried again after a restart, which may have brought a missing library.
        # It is not retried if the ensemble has changed since the refusal, because that could undo the change.
        return state.at > self._started_at or state.revision < self._store.state(watched.name).revision

    def _apply(self, watched: WatchedDefinition, state: SyncState) -> AppliedDefinition:
        name = watched.name
        check_name(name)
        definition = _with_digests(watched)
        fingerprint = fingerprint_of(definition)
        # The store may not know this folder's last definition, if it was replaced or restored from a backup.
        previous = self._latest_applied(name, state.fingerprint) if state.fingerprint else None
        already_applied = self._latest_applied(name, fingerprint)
        # An entry that is older than this folder's last means that the folder was edited back to it.
        if already_applied and (not previous or already_applied.id >= state.application):
            return already_applied
        base = previous or self._latest_applied(name)

        def edit(live: Json) -> Json:
            self._copy_files(watched)
            merged: Json = merge(base.definition, definition, live) if base and live else definition
            return merged

        def log_as_applied(catalog: Catalog) -> None:
            _check_unchanged(watched)
            add_applied(catalog.db, name, definition)

        if not self._store.state(name).live:
            log.info("Building %s", watched.snapshot.paths[0].name)
        file_names = {digest: Path(path).name for path, digest in (watched.digests or {}).items()}
        options = ChangeOptions("folder", file_names=file_names, on_commit=log_as_applied)
        self._changes.change(name, edit, options, create=True)
        applied = self._latest_applied(name, fingerprint)
        assert applied
        return applied

    def _copy_files(self, watched: WatchedDefinition) -> None:
        files = self._store.files.local
        for path, digest in (watched.digests or {}).items():
            with reporting_full_disk():
                if not files.is_intact(digest) and files.add(Path(path)) != digest:
                    raise FilesChangingError

    def _latest_applied(self, name: str, fingerprint: str | None = None) -> AppliedDefinition | None:
        with self._store.reading() as db:
            return latest_applied(db, name, fingerprint)

    def _read_sync_state(self, name: str) -> SyncState:
        with suppress(OSError, ValidationError):
            return SyncState.model_validate_json((self._sync_states / name).read_bytes())
        return SyncState()

    def _write_sync_state(self, name: str, state: SyncState) -> None:
        with reporting_full_disk():
            self._sync_states.mkdir(exist_ok=True)
            draft = self._sync_states / f".{name}"
            draft.write_text(state.model_dump_json())
            draft.replace(self._sync_states / name)


def _with_digests(watched: WatchedDefinition) -> Json:
    """The definition as the store keeps it, with digests in place of paths."""
    definition = watched.snapshot.definition
    if isinstance(definition, VotaryError):
        raise definition
    if watched.digests is None:
        try:
            watched.digests = {path: digest_of(Path(path)) for path in definition.files()}
        except OSError as error:
            raise unreadable(error) from None
    _check_unchanged(watched)
    return normal(definition.map_files(watched.digests.__getitem__).to_json())


def _check_unchanged(watched: WatchedDefinition) -> None:
    if DefinitionSnapshot.read(watched.snapshot.paths, watched.snapshot).signature() != watched.signature:
        raise FilesChangingError

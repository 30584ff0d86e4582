"""Applies one definition of the models folder to the store, at most once across all workers and replicas.

Only what changed in a definition since it was last applied is applied, as a three-way merge with the live
definition, so an edit does not undo an unrelated swap. What is superseded is left out (see superseding.py).

Two things remember the past. The state folder has this models folder's own history, and the store logs every
definition that any folder has held or applied. A definition in those logs counts as a new edit only if this
folder has been edited back to it, so neither a restart nor an old image reverts anything.
"""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy as sa

from ensembles.errors import VotaryError
from ensembles.files import digest_of
from votary.changes.edits import check_name, normal, same
from votary.changes.folder_files import DefinitionSnapshot, unreadable
from votary.changes.folder_state import Sighting, SyncState
from votary.changes.merging import changed_sections, merge
from votary.changes.operations import Changes
from votary.changes.options import ChangeOptions
from votary.changes.superseding import Remainder, remainder_of
from votary.errors import ConflictError, DiskFullError, UnavailableError, reporting_full_disk
from votary.json_types import Json
from votary.store import Store
from votary.store.applied_definitions import AppliedDefinition, add_applied, fingerprint_of, latest_applied
from votary.store.catalog import Catalog
from votary.store.history import FOLDER
from votary.store.seen_definitions import SeenDefinition, add_seen, latest_seen, mark_refused

log = logging.getLogger(__name__)

TRANSIENT_ERRORS = (ConflictError, DiskFullError, UnavailableError)  # the definition is not at fault


class FilesChangingError(Exception):
    """A definition's files are being written, or have changed since they were read."""


class NothingLeftError(Exception):
    """All of an edit is superseded."""


@dataclass
class FolderDefinition:
    """A definition's files as this worker found them."""

    name: str
    snapshot: DefinitionSnapshot
    signature: str
    found_at: float = field(default_factory=time.time)
    digests: dict[str, str] = field(default_factory=dict)  # of its files, by path

    def with_digests(self) -> Json:
        """The definition as the store keeps it, with digests in place of paths."""
        definition = self.snapshot.definition
        if isinstance(definition, VotaryError):
            raise definition
        try:
            self.digests = self.digests or {path: digest_of(Path(path)) for path in definition.files()}
        except OSError as error:
            raise unreadable(error) from None
        self.check_unchanged()
        return normal(definition.map_files(self.digests.__getitem__).to_json())

    def check_unchanged(self) -> None:
        if DefinitionSnapshot.read(self.snapshot.paths, self.snapshot).signature() != self.signature:
            raise FilesChangingError


class FolderSync:
    def __init__(self, store: Store, changes: Changes, state: Path) -> None:
        self._store, self._changes, self._folder = store, changes, state / "applied"
        self._started_at = time.time()

    def last_state(self, name: str) -> SyncState:
        return SyncState.read(self._folder, name)

    def apply_once(self, found: FolderDefinition) -> str | None:
        """Apply the definition, unless some worker has dealt with these very files. Returns any problem."""
        name, state = found.name, self.last_state(found.name)
        if state.signature != found.signature:
            self._first_seen_at(found)  # noted before the database is needed, since that may be down
        elif self._is_up_to_date(name, state):
            return state.problem
        with self._store.presence.lease(f"folder:{name}", self._changes.build_pool.check_open):
            state = self.last_state(name)
            if state.signature == found.signature and self._is_up_to_date(name, state):
                return state.problem
            live = self._store.state(name).live
            try:
                problem = self._apply(found, state)
            except TRANSIENT_ERRORS:
                raise
            except VotaryError as error:
                found.check_unchanged()
                problem = str(error)
            if problem:
                log.error("%s was not applied. %s", found.snapshot.paths[0].name, problem)
            state.signature, state.at, state.problem, state.live = found.signature, time.time(), problem, live
            state.write(self._folder, name)
            return problem

    def _is_up_to_date(self, name: str, state: SyncState) -> bool:
        if not state.problem:
            return self._applied(name, state.fingerprint) is not None
        # A restart may have brought a missing library. A change may supersede the edit, or make it live.
        return state.at > self._started_at and state.live == self._store.state(name).live

    def _first_seen_at(self, found: FolderDefinition) -> float:
        """When this replica first saw this edit, by its own clock."""
        sighting = Sighting(at=found.found_at, writes=found.snapshot.writes())
        with suppress(VotaryError):
            sighting.fingerprint = fingerprint_of(found.with_digests())
        last = Sighting.read(self._folder, found.name)
        if last.is_repeated_by(sighting):
            sighting.at = min(sighting.at, last.at)
        if sighting != last:
            with suppress(DiskFullError):  # the store may still be able to log it
                sighting.write(self._folder, found.name)
        return sighting.at

    def _apply(self, found: FolderDefinition, state: SyncState) -> str | None:
        """Apply what is not superseded, and update `state`. Returns the problem if something is."""
        name = found.name
        check_name(name)
        definition = found.with_digests()
        # The store may not know this folder's last definition, if it was replaced or restored from a backup.
        previous = self._applied(name, state.fingerprint)
        applied = self._applied(name, fingerprint_of(definition))
        if applied and previous and applied.id < state.application:
            applied = None  # the folder was edited back to it
        if applied:
            state.fingerprint, state.application = applied.fingerprint, applied.id
        is_done = applied is not None and same(applied.definition, definition)
        seen = self._log_as_seen(found, definition, state, is_done=is_done)
        if is_done or seen is None:
            return None
        with self._store.reading() as db:
            base = applied or previous or latest_applied(db, name)
        remainder = self._change(found, seen, base.definition if base else None)
        if remainder.definition is not None and (applied := self._applied(name, seen.fingerprint)):
            state.fingerprint, state.application = applied.fingerprint, applied.id
        return remainder.problem

    def _log_as_seen(
        self, found: FolderDefinition, definition: Json, state: SyncState, *, is_done: bool
    ) -> SeenDefinition | None:
        """The definition's entry in the store's log. A new edit gets a new entry."""
        name, fingerprint, first_seen_at = found.name, fingerprint_of(definition), self._first_seen_at(found)
        with self._store.writing() as db:
            seen = latest_seen(db, name, fingerprint)
            previous = latest_seen(db, name, state.seen_fingerprint) if state.seen_fingerprint else None
            if is_done and not (seen or previous):
                return None  # It was applied before the store kept this log, so it is no new edit.
            if not seen or (previous and previous.id != seen.id and seen.id < state.seen):
                # The state folder may know of a refusal that the store does not, as after a restore.
                refusal = state.problem if state.signature == found.signature else None
                age = time.time() - (min(first_seen_at, state.at) if refusal else first_seen_at)
                seen_at = db.execute(sa.select(self._store.now)).scalar_one() - age
                seen = add_seen(
                    db,
                    ensemble=name,
                    fingerprint=fingerprint,
                    definition=definition,
                    seen_at=seen_at,
                    edited_at=_edit_times(previous or latest_seen(db, name), definition, seen_at),
                    refused_at=seen_at if refusal else None,
                    refusal=refusal,
                )
        state.seen_fingerprint, state.seen = fingerprint, seen.id
        state.write(self._folder, name)
        return seen

    def _change(self, found: FolderDefinition, seen: SeenDefinition, base: Json | None) -> Remainder:
        """Without a `base`, no folder has applied a definition yet, and this one replaces the live one."""
        name, store = found.name, self._store
        number = store.state(name).live
        current = normal(store.manifest(name, number)["definition"]) if number else {}
        remainder = remainder_of(store, seen, base or current, current)
        if remainder.definition is None:
            return remainder

        def edit(live: Json) -> Json:
            nonlocal remainder
            # It is decided again, because a rollback may come while the edit waits for its turn or is built.
            remainder = remainder_of(store, seen, base or live, live)
            if remainder.definition is None:
                raise NothingLeftError
            self._copy_files(found)
            return merge(base, remainder.definition, live) if base and live else remainder.definition

        def log_as_applied(catalog: Catalog) -> None:
            found.check_unchanged()
            assert remainder.definition
            add_applied(catalog.db, name, seen.fingerprint, remainder.definition)

        if not number:
            log.info("Building %s", found.snapshot.paths[0].name)
        file_names = {digest: Path(path).name for path, digest in found.digests.items()}
        options = ChangeOptions(FOLDER, file_names=file_names, on_commit=log_as_applied)
        try:
            with suppress(NothingLeftError):
                self._changes.change(name, edit, options, create=True)
        except TRANSIENT_ERRORS:
            raise
        except VotaryError as error:
            with store.writing() as db:
                mark_refused(db, seen, store.now, str(error))
            if remainder.problem:  # the rest of the edit may fail for lack of what was left out
                error.args = (f"{error} {remainder.problem}",)
            raise
        return remainder

    def _copy_files(self, found: FolderDefinition) -> None:
        files = self._store.files.local
        for path, digest in found.digests.items():
            with reporting_full_disk():
                if not files.is_intact(digest) and files.add(Path(path)) != digest:
                    raise FilesChangingError

    def _applied(self, name: str, fingerprint: str | None) -> AppliedDefinition | None:
        with self._store.reading() as db:
            return latest_applied(db, name, fingerprint) if fingerprint else None


def _edit_times(previous: SeenDefinition | None, definition: Json, now: float) -> dict[str, float]:
    """When each section was last edited. One that the previous definition had too keeps its time."""
    edited = changed_sections(previous.definition if previous else {}, definition)
    return (previous.edited_at if previous else {}) | dict.fromkeys(sorted(edited), now)

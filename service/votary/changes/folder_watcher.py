"""The models folder as one more writer: only what changed in it since it was last applied is applied.

Every worker watches, and one applies, under a lease. The state folder keeps a memo of what this models
folder last said, and the store keeps all that any folder has applied. A definition that the store has seen
is applied again only if this folder has gone back to it, so neither a restart nor an old image reverts
anything.
"""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from ensembles.errors import VotaryError
from ensembles.files import digest_of
from votary.changes.edits import Json, check_name, merge, normal
from votary.changes.folder_files import SETTLE, Source, find_definitions, unreadable
from votary.changes.operations import ChangeOptions, Changes
from votary.errors import ConflictError, DiskFullError, UnavailableError, reporting_full_disk
from votary.periodic import PeriodicTask
from votary.registry import Registry
from votary.settings import Settings
from votary.store import Store
from votary.store.applications import Application, add_application, fingerprint_of, latest_application
from votary.store.catalog import Catalog

log = logging.getLogger(__name__)

POLL = 0.5
RETRY = 2.0
PASSING = (ConflictError, DiskFullError, UnavailableError)  # no fault of the definition's


class Memo(BaseModel):
    """What became of one definition the last time that it changed."""

    signature: str = ""
    at: float = 0
    problem: str | None = None
    revision: int = 0  # of the ensemble, when it had that problem
    fingerprint: str | None = None  # of the last that was applied, here or elsewhere
    application: int = 0


@dataclass
class Watch:
    """What this worker knows of one definition."""

    source: Source
    signature: str
    due: float | None  # when to deal with this signature; None once that is done
    first: bool  # whether readiness waits for it
    busy: bool = False
    digests: dict[str, str] | None = None


class UnsettledError(Exception):
    """The files changed after they seemed to have settled."""


class FolderWatcher:
    def __init__(self, store: Store, registry: Registry, changes: Changes, settings: Settings) -> None:
        self._store, self._registry, self._changes = store, registry, changes
        self._folder, self._memos = settings.folder, settings.state / "applied"
        self._watches: dict[str, Watch] = {}
        self._started = time.time()
        self._watcher = PeriodicTask("Watching the models folder", self._look, POLL)
        registry.starting = True

    def __enter__(self) -> Self:
        self._watcher.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._watcher.__exit__()

    def _look(self) -> None:
        found = find_definitions(self._folder)
        for name, paths in found.items():
            watch = self._watches.get(name)
            if watch and watch.busy:
                continue
            source = Source.read(paths, watch.source if watch else None)
            signature, now = source.signature(), time.monotonic()
            if not watch or watch.signature != signature:
                # A definition that failed before is tried again, but may hang, so nobody waits for it.
                first = watch.first if watch else self._registry.starting and not self._memo(name).problem
                due = now if source.is_old() else now + SETTLE
                watch = self._watches[name] = Watch(source, signature, due, first)
            if watch.due is not None and watch.due <= now:
                watch.busy = True
                threading.Thread(target=self._attend, args=(name, watch), name="Folder", daemon=True).start()
        for name in self._watches.keys() - found.keys():
            if not self._watches[name].busy:
                del self._watches[name]
                self._registry.broken.pop(name, None)
        if self._registry.starting and not any(watch.first for watch in self._watches.values()):
            self._registry.starting = False
            self._registry.wake()

    def _attend(self, name: str, watch: Watch) -> None:
        watch.due, waited_for = time.monotonic() + RETRY, False
        try:
            if watch.source.is_being_written():
                raise UnsettledError
            problem = self._settle(name, watch).problem
            watch.due = None
        except UnsettledError:
            problem = "Its files are still being written."
        except Exception as error:
            problem = f"Its definition in the models folder waits. {error}"
            waited_for = getattr(error, "code", None) == "database_unavailable"
            if isinstance(error, DiskFullError) or not isinstance(error, ConflictError | UnavailableError):
                watch.due = time.monotonic() + 5 * RETRY  # each try may cost a build
            if problem != self._registry.broken.get(name):
                log.warning(problem, extra={"ensemble": name}, exc_info=not isinstance(error, VotaryError))
        if problem:
            self._registry.broken[name] = problem
        else:
            self._registry.broken.pop(name, None)
        watch.first &= waited_for
        watch.busy = False
        self._watcher.wake()

    def _settle(self, name: str, watch: Watch) -> Memo:
        if self._holds(name, memo := self._memo(name), watch):
            return memo
        with self._store.presence.lease(f"folder:{name}", self._changes.builder.check_open):
            if self._holds(name, memo := self._memo(name), watch):
                return memo
            try:
                applied = self._apply(name, watch, memo)
                memo = Memo(fingerprint=applied.fingerprint, application=applied.id)
            except PASSING:
                raise
            except VotaryError as error:
                self._check_unchanged(watch)
                memo.problem, memo.revision = str(error), self._store.state(name).revision
                log.error("%s was not applied. %s", watch.source.paths[0].name, memo.problem)
            memo.signature, memo.at = watch.signature, time.time()
            with reporting_full_disk():
                self._memos.mkdir(exist_ok=True)
                draft = self._memos / f".{name}"
                draft.write_text(memo.model_dump_json())
                draft.replace(self._memos / name)
            return memo

    def _holds(self, name: str, memo: Memo, watch: Watch) -> bool:
        """Whether these very files have been dealt with."""
        if memo.signature != watch.signature:
            return False
        if not memo.problem:
            return bool(self._latest(name, memo.fingerprint))
        # A restart may have brought what a failure lacked, but must not undo a change made since.
        return memo.at > self._started or memo.revision < self._store.state(name).revision

    def _apply(self, name: str, watch: Watch, memo: Memo) -> Application:
        check_name(name)
        definition = self._digested(watch)
        fingerprint = fingerprint_of(definition)
        # The store may not know the memo's: it can have been replaced, or restored from a backup.
        last = self._latest(name, memo.fingerprint) if memo.fingerprint else None
        seen = self._latest(name, fingerprint)
        if seen and (not last or seen.id >= memo.application):
            return seen
        base = last or self._latest(name)

        def edit(live: Json) -> Json:
            self._copy(watch)
            merged: Json = merge(base.definition, definition, live) if base and live else definition
            return merged

        def record(catalog: Catalog) -> None:
            self._check_unchanged(watch)
            add_application(catalog.db, name, definition)

        if not self._store.state(name).live:
            log.info("Building %s", watch.source.paths[0].name)
        file_names = {digest: Path(path).name for path, digest in (watch.digests or {}).items()}
        self._changes.change(
            name, edit, ChangeOptions("folder", file_names=file_names, also=record), create=True
        )
        applied = self._latest(name, fingerprint)
        assert applied
        return applied

    def _digested(self, watch: Watch) -> Json:
        definition = watch.source.definition
        if isinstance(definition, VotaryError):
            raise definition
        if watch.digests is None:
            try:
                watch.digests = {path: digest_of(Path(path)) for path in definition.files()}
            except OSError as error:
                raise unreadable(error) from None
        self._check_unchanged(watch)
        return normal(definition.map_files(watch.digests.__getitem__).to_json())

    def _copy(self, watch: Watch) -> None:
        files = self._store.files.local
        for path, digest in (watch.digests or {}).items():
            with reporting_full_disk():
                if not files.path(digest).exists() and files.add(Path(path)) != digest:
                    raise UnsettledError

    def _check_unchanged(self, watch: Watch) -> None:
        if Source.read(watch.source.paths, watch.source).signature() != watch.signature:
            raise UnsettledError

    def _latest(self, name: str, fingerprint: str | None = None) -> Application | None:
        with self._store.reading() as db:
            return latest_application(db, name, fingerprint)

    def _memo(self, name: str) -> Memo:
        with suppress(OSError, ValidationError):
            return Memo.model_validate_json((self._memos / name).read_bytes())
        return Memo()

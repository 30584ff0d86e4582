"""`Store` joins the database and the file store. It reads without locks, and writes through `editing`."""

import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ensembles.builds.manifest import Manifest
from ensembles.errors import quoted
from votary.errors import DiskFullError, NotFoundError
from votary.json_types import Json
from votary.settings import Settings
from votary.store import tables
from votary.store.catalog import Catalog, State, StoredExperiment, no_version
from votary.store.database import Database
from votary.store.files import open_files
from votary.store.history import read_history
from votary.store.presence import Presence
from votary.store.sqlite import make_private

MARKER_PREFIX = "used-by-database-"
MAX_VERSION = 2**31 - 1
ALL_STATES = tables.ensembles.select()
MIN_FREE_BYTES = 2**20  # a disk with less counts as full, since not even a small change is sure to fit
FULL_SECONDS = 10  # how long the disk counts as full after a write to the database failed for lack of space
# The folders in the state folder that hold rows of `data`, or messages that may quote them. The state folder
# itself is left as it is, since the user may keep other things there.
PRIVATE_FOLDERS = ("files", "fetched", "applied", "workers")


class Store(Database):
    def __init__(self, settings: Settings) -> None:
        settings.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in PRIVATE_FOLDERS:
            make_private(settings.state / folder)
        super().__init__(settings.database)
        self.files = open_files(settings.files, settings.state / "fetched")
        self.presence = Presence(self, settings.state / "workers")
        self._folders = [
            settings.state,
            self.files.local.root,
            *([self.file.path.parent] if self.file else ()),
        ]
        self.disk_full = False  # as of the last `heartbeat`

    def heartbeat(self) -> None:
        """Report to the other workers. Raises if the database cannot be written, or a disk is full."""
        try:
            self.presence.heartbeat()
        finally:
            self.disk_full = time.monotonic() < self.full_at + FULL_SECONDS or any(
                map(_is_full, self._folders)
            )
        if self.disk_full:
            raise DiskFullError

    @contextmanager
    def editing(self, name: str) -> Iterator[Catalog]:
        """A transaction that holds this ensemble's lock, so that nobody else changes it meanwhile."""
        with self.writing() as db:
            yield Catalog(self, db, name)

    def states(self) -> list[State]:
        with self.reading() as db:
            return [State(*row) for row in db.execute(ALL_STATES)]

    def state(self, name: str) -> State:
        """The ensemble's state. For an unknown name, that is a state with no versions."""
        with self.reading() as db:
            row = db.execute(ALL_STATES.where(tables.ensembles.c.name == name)).first()
        return State(*row) if row else State(name)

    def manifest(self, name: str, number: int) -> Manifest:
        manifest: Manifest = self._version_column(tables.versions.c.manifest, name, number)
        return manifest

    def base(self, name: str, number: int) -> int | None:
        """The version that was live when this one was built."""
        base: int | None = self._version_column(tables.versions.c.base, name, number)
        return base

    def history(self, name: str, limit: int = 100) -> list[Json]:
        with self.reading() as db:
            return read_history(db, name, limit)

    def experiments(self, name: str) -> list[StoredExperiment]:
        """The ensemble's experiments, newest first."""
        return self._experiments(tables.experiments.c.ensemble == name)

    def experiment(self, name: str, experiment: str) -> StoredExperiment:
        column = tables.experiments.c
        if found := self._experiments(column.ensemble == name, column.name == experiment):
            return found[0]
        raise NotFoundError(
            f"{quoted(name)} has no experiment {quoted(experiment)}. GET …/experiments lists them.",
            code="unknown_experiment",
        )

    def running(self, state: State) -> StoredExperiment | None:
        if state.experiment is None:
            return None
        return next(iter(self._experiments(tables.experiments.c.id == state.experiment)), None)

    def publish(self, digests: Collection[str]) -> None:
        """Make these local files available to every replica, and protect them from clean-up for a day."""
        with self.writing() as db:
            db.execute(tables.orphans.delete().where(tables.orphans.c.digest.in_(digests)))
        self.files.add_marker(self.marker_name())
        self.files.publish(digests)

    def marker_name(self) -> str:
        """The name of an empty file by which clean-up notices that two databases share one file store."""
        with self.reading() as db:
            return f"{MARKER_PREFIX}{db.scalar(tables.identity.select())}"

    def _version_column(self, wanted: sa.Column[Any], name: str, number: int) -> Any:
        column = tables.versions.c
        query = sa.select(wanted).where(column.ensemble == name, column.number == number)
        with self.reading() as db:
            row = db.execute(query).first() if 0 < number <= MAX_VERSION else None
        if row is None:
            raise no_version(name, number)
        return row[0]

    def _experiments(self, *conditions: sa.ColumnElement[bool]) -> list[StoredExperiment]:
        table = tables.experiments
        with self.reading() as db:
            rows = db.execute(table.select().where(*conditions).order_by(table.c.id.desc()))
            return [StoredExperiment(*row) for row in rows]


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        usage = shutil.disk_usage(folder)
        return usage.free < MIN_FREE_BYTES < usage.total  # some network file systems report no sizes
    return False

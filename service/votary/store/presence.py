"""This worker among the others: its heartbeat, what it has loaded, its leases and its scratch folder.

A worker counts as gone after `SILENCE` seconds without a beat. Workers that share a state folder notice
sooner, because each holds a lock on a file there that the system frees when it dies.
"""

import fcntl
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from ensembles.errors import VotaryError
from votary.errors import reporting_full_disk
from votary.store.database import Database
from votary.store.tables import leases, workers

BEAT = 1.0
SILENCE = 6.0

Followed = dict[str, tuple[int, str | None]]  # by ensemble: a revision, and why it is not served


class Presence:
    def __init__(self, database: Database, home: Path) -> None:
        self.id = secrets.token_hex(8)
        self.followed: Followed = {}
        self._database, self._home = database, home
        self._held: set[str] = set()
        self._turn = threading.RLock()  # keeps beats in order, and off a lease that is being taken
        self._living = workers.c.seen_at > database.now - SILENCE

    @contextmanager
    def joined(self) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError):  # on a full disk the heartbeat has to do
                self._home.mkdir(exist_ok=True)
                draft = self._home / f"{self.id}.new"
                fcntl.flock(stack.enter_context(draft.open("w")), fcntl.LOCK_EX)
                draft.rename(draft.with_suffix(".lock"))
            try:
                yield
            finally:
                with suppress(VotaryError):
                    self._bury(self.id)

    def beat(self) -> None:
        for path in self._home.glob("*.lock"):
            if path.stem != self.id and _is_free(path):
                self._bury(path.stem)
        with self._turn, self._database.writing() as db:
            row = {"seen_at": self._database.now, "followed": dict(self.followed)}
            insert = self._database.insert(workers).values(id=self.id, **row)
            db.execute(insert.on_conflict_do_update(index_elements=["id"], set_=row))
            db.execute(leases.delete().where(leases.c.holder == self.id, leases.c.name.not_in(self._held)))

    def everyone(self) -> list[Followed]:
        """What each living worker has loaded."""
        with self._database.reading() as db:
            return list(db.scalars(sa.select(workers.c.followed).where(self._living)))

    @contextmanager
    def lease(self, name: str, waiting: Callable[[], None]) -> Iterator[None]:
        """Be the only one, across all replicas, to hold `name`. Calls `waiting` while another does."""
        while not self._take(name):
            waiting()
            time.sleep(0.1)
        try:
            yield
        finally:
            with self._turn:
                self._held.remove(name)
            with suppress(VotaryError):  # the first beat after an outage frees it
                self.beat()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder that does not outlive this worker, however it ends."""
        with reporting_full_disk():
            (self._home / self.id).mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._home / self.id, ignore_cleanup_errors=True) as folder:
                yield Path(folder).absolute()

    def _take(self, name: str) -> bool:
        with self._turn:
            if name in self._held:
                return False
            self.beat()
            living = sa.select(workers.c.id).where(self._living)
            with self._database.writing() as db:
                db.execute(leases.delete().where(leases.c.name == name, leases.c.holder.not_in(living)))
                insert = self._database.insert(leases).values(name=name, holder=self.id)
                if db.scalar(insert.on_conflict_do_nothing().returning(leases.c.name)) is None:
                    return False
            self._held.add(name)
            return True

    def _bury(self, worker: str) -> None:
        shutil.rmtree(self._home / worker, ignore_errors=True)
        with self._database.writing() as db:
            db.execute(workers.delete().where(workers.c.id == worker))
        (self._home / f"{worker}.lock").unlink(missing_ok=True)


def _is_free(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True

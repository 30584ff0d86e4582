"""What an SQLite database needs: private files, full durability, and a check that its files still exist."""

import fcntl
import logging
import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from votary.errors import DiskFullError, UnavailableError, reporting_full_disk

log = logging.getLogger(__name__)

RESERVE_BYTES = 2**18


def sqlite_engine(url: sa.URL, lock_timeout: float, **options: Any) -> sa.Engine:
    Path(str(url.database)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    engine = sa.create_engine(
        url, connect_args={"timeout": lock_timeout, "isolation_level": None}, max_overflow=-1, **options
    )
    sa.event.listen(engine, "connect", _sync_fully)
    return engine


def _sync_fully(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous=FULL")


def make_private(path: Path) -> None:
    """Take all permissions on a file or folder from the group and from others, if it exists."""
    try:
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            path.chmod(mode & ~0o077)
    except FileNotFoundError:
        pass
    except OSError as error:
        log.warning("Other users can read %s, and it cannot be made private: %s.", path, error.strerror)


class SqliteFile:
    """The database's file, with its write-ahead log."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()  # SQLite puts its other files beside the target of a link
        self._wal = Path(f"{self.path}-wal")
        self._held: sa.Connection | None = None
        self._opened_inodes: list[int | None] = []

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Guards a worker's first use of the file.

        Workers take turns, because switching to a write-ahead log fails on a busy database and does not
        wait. SQLite also needs some free space even to read. A reserve file holds that space, and is deleted
        when a worker has to start on a full disk.
        """
        reserve, folder = Path(f"{self.path}-reserve"), os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            self._make_private()
            yield
            with suppress(OSError), reserve.open("ab") as file:
                file.write(os.urandom(max(0, RESERVE_BYTES - file.tell())))  # a disk may compress zeros
        except DiskFullError:
            reserve.unlink(missing_ok=True)
            raise
        finally:
            os.close(folder)

    def hold(self, engine: sa.Engine) -> None:
        """Note which files are open. One connection is kept, since the last to close deletes the log."""
        self._held = engine.connect()
        self._held.exec_driver_sql("PRAGMA schema_version").all()  # the first read opens the log
        self._opened_inodes = self._inodes()

    def release(self) -> None:
        if self._held:
            self._held.close()

    def check_in_place(self) -> None:
        """SQLite goes on writing to a file that was deleted or replaced, where no restart would find it."""
        if self._inodes() != self._opened_inodes:
            raise UnavailableError(
                f"The database {self.path} was deleted or replaced while the server ran, so nothing can be "
                "stored. Predictions go on. Stop the server, restore a backup if you have one, and start it.",
                code="database_unavailable",
            )

    def _inodes(self) -> list[int | None]:
        return [_inode(self.path), _inode(self._wal)]

    def _make_private(self) -> None:
        """The database can hold callers' inputs. SQLite gives each new file of its own the same mode."""
        # An existing file is not opened, since closing it would release this process's locks on it.
        with suppress(FileExistsError, PermissionError), reporting_full_disk():
            self.path.touch(mode=0o600, exist_ok=False)
        for suffix in ("", "-wal", "-shm", "-journal"):
            make_private(Path(f"{self.path}{suffix}"))


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None

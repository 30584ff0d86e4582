"""Connections to SQLite or PostgreSQL, migrated before first use.

Nothing connects until a connection is asked for, so a worker can start during an outage. An outage raises
UnavailableError and a full disk DiskFullError; the next call simply tries again.
"""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from ensembles.errors import VotaryError
from votary.errors import BadRequestError, DiskFullError, UnavailableError

MIGRATIONS = Path(__file__).with_name("migrations")
REVISIONS = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
MIGRATION_LOCK = int.from_bytes(b"votary")
RESERVE_BYTES = 2**18
# SQLite reports a file that cannot grow under one of these names, and PostgreSQL under this SQLSTATE.
DISK_FULL_CODES = {"SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_WRITE", "53100"}


class Database:
    def __init__(self, url: str) -> None:
        self.engine = _engine(url)
        self.dialect = self.engine.dialect.name
        # The database's clock, since the replicas' clocks may disagree.
        self.now = sa.literal_column(
            "((julianday('now') - 2440587.5) * 86400)"
            if self.dialect == "sqlite"
            else "date_part('epoch', clock_timestamp())",
            sa.Double,
        )
        self._migrated = False
        self._migrating = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A connection for reads. Each statement sees the latest commit, and takes no lock."""
        with _translating_errors():
            self._migrate()
            with self.engine.connect() as db:
                yield db

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction, which is committed durably when the block ends."""
        with self.reading() as db, db.begin():
            self._begin(db)
            yield db

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self.dialect == "sqlite" else postgresql.insert(table)

    def close(self) -> None:
        self.engine.dispose()

    def _begin(self, db: sa.Connection) -> None:
        if self.dialect == "sqlite":
            # Take the write lock up front and wait for it. Upgrading a read lock fails at once if it is held.
            db.exec_driver_sql("BEGIN IMMEDIATE")

    def _migrate(self) -> None:
        if self._migrated:
            return
        path = Path(str(self.engine.url.database))
        opening = _opening_sqlite(path) if self.dialect == "sqlite" else nullcontext()
        with self._migrating, opening, _translating_errors(), self.engine.connect() as db:
            if _revision(db) != REVISIONS[-1]:
                self._upgrade(db)
            self._migrated = True

    def _upgrade(self, db: sa.Connection) -> None:
        from alembic import command, config  # slow to import, and a restart does not need it

        if self.dialect == "sqlite":
            db.exec_driver_sql("PRAGMA journal_mode=WAL")
        else:
            db.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
        self._begin(db)
        options = config.Config(attributes={"connection": db})
        options.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(options, "head")
        db.commit()


@contextmanager
def _opening_sqlite(path: Path) -> Iterator[None]:
    """Guards a worker's first use of an SQLite file.

    Workers take turns, because switching to a write-ahead log fails on a busy database instead of waiting.
    SQLite also needs some free space even to read. A reserve file holds that space, and is deleted when a
    worker has to start on a full disk.
    """
    reserve, folder = Path(f"{path}-reserve"), os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
        with suppress(OSError), reserve.open("ab") as file:
            file.write(os.urandom(max(0, RESERVE_BYTES - file.tell())))  # a disk may compress zeros
    except DiskFullError:
        reserve.unlink(missing_ok=True)
        raise
    finally:
        os.close(folder)


def _revision(db: sa.Connection) -> str | None:
    if not sa.inspect(db).has_table("alembic_version"):
        return None
    found: str | None = db.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if found is not None and found not in REVISIONS:
        raise UnavailableError(
            f"The database has layout {found}, and this release knows layouts up to {REVISIONS[-1]}. "
            "Upgrade Votary, or give it a database of its own.",
            code="newer_database",
        )
    return found


def _engine(text: str) -> sa.Engine:
    scheme = text.partition("://")[0].partition("+")[0]
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        scheme = ""
    # Statements' parameters can hold callers' inputs, which must stay out of errors and logs.
    common: dict[str, Any] = {"hide_parameters": True, "pool_timeout": 10}
    if scheme == "sqlite" and url.database not in (None, "", ":memory:"):
        Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
        engine = sa.create_engine(
            url, connect_args={"timeout": 15, "isolation_level": None}, max_overflow=-1, **common
        )
        sa.event.listen(engine, "connect", _sync_fully)
        return engine
    if scheme not in ("postgres", "postgresql"):
        raise VotaryError(
            "--database must look like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE.",
            code="bad_setting",
        )
    timeouts = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
    try:
        return sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={key: value for key, value in timeouts.items() if key not in url.query},
            pool_pre_ping=True,
            **common,
        )
    except ImportError:
        raise VotaryError(
            "PostgreSQL needs psycopg. Install it with: pip install 'votary[postgres]'", code="missing_extra"
        ) from None


def _sync_fully(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous=FULL")


@contextmanager
def _translating_errors() -> Iterator[None]:
    """Raise the service's own errors in place of the driver's. A broken constraint is left to the caller."""
    try:
        yield
    except sa.exc.IntegrityError:
        raise
    except sa.exc.DataError as error:
        raise BadRequestError(
            "The database cannot hold this value. Leave out NUL characters and huge numbers.",
            code="bad_value",
        ) from error
    except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
        cause = getattr(error, "orig", error)
        if DISK_FULL_CODES & {getattr(cause, "sqlite_errorname", None), getattr(cause, "sqlstate", None)}:
            raise DiskFullError from error
        reason = str(cause).partition("\n")[0]
        raise UnavailableError(
            f"The database is not available ({reason}). Predictions go on; try again once it is back.",
            code="database_unavailable",
        ) from error

"""Connections to SQLite or PostgreSQL, migrated before first use.

Nothing connects until a connection is asked for, so a worker can start during an outage. An outage raises
UnavailableError and a full disk DiskFullError; the next call simply tries again. A faulty statement is a bug,
so its error passes through as it is.
"""

import math
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from ensembles.errors import VotaryError
from votary.errors import BadRequestError, DiskFullError, UnavailableError
from votary.store.postgres import limit_stalling, postgres_engine
from votary.store.sqlite import SqliteFile, sqlite_engine

MIGRATIONS = Path(__file__).with_name("migrations")
REVISIONS = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
MIGRATION_LOCK = int.from_bytes(b"votary")
LOCK_SECONDS = 15  # how long a statement waits for a lock that another transaction holds
# SQLite reports a file that cannot grow under one of these names, and PostgreSQL under this SQLSTATE.
DISK_FULL_CODES = {"SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_WRITE", "53100"}
# The beginnings of the SQLSTATEs that mean an outage: a lost connection, a read-only server, a stalled
# transaction, a refused login, a deadlock, a missing privilege, a lack of resources, a lock's timeout, a
# shutdown, a failing disk and corruption.
OUTAGE_STATES = ("08", "25006", "25P03", "28", "40", "42501", "53", "55P03", "57", "58", "XX")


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
        self.file = SqliteFile(Path(str(self.engine.url.database))) if self.dialect == "sqlite" else None
        self.full_at = -math.inf  # the monotonic time at which a statement last failed for lack of space
        self._migrated = False
        self._migrating = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A connection for reads. Each statement sees the latest commit, and takes no lock."""
        try:
            self._migrate()
            self._check_in_place()
            with _translating_errors(), self.engine.connect() as db:
                yield db
        except DiskFullError:
            self.full_at = time.monotonic()
            raise

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction, which is committed durably when the block ends."""
        with self.reading() as db, db.begin():
            self._begin(db)
            yield db
        self._check_in_place()

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self.dialect == "sqlite" else postgresql.insert(table)

    def close(self) -> None:
        with self._migrating:
            self._migrated = False
            if self.file:
                self.file.release()
        self.engine.dispose()

    def _check_in_place(self) -> None:
        if self.file:
            self.file.check_in_place()

    def _begin(self, db: sa.Connection) -> None:
        if self.dialect == "sqlite":
            # Take the write lock up front and wait for it. Upgrading a read lock fails at once if it is held.
            db.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            limit_stalling(db)

    def _migrate(self) -> None:
        if self._migrated:
            return
        with self._migrating:
            if self._migrated:
                return
            opening = self.file.opening() if self.file else nullcontext()
            with opening, _translating_errors(), self.engine.connect() as db:
                if _revision(db) != REVISIONS[-1]:
                    self._upgrade(db)
                if self.file:
                    self.file.hold(self.engine)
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
        return sqlite_engine(url, LOCK_SECONDS, **common)
    if scheme not in ("postgres", "postgresql"):
        raise VotaryError(
            "--database must look like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE.",
            code="bad_setting",
        )
    return postgres_engine(url, LOCK_SECONDS, **common)


@contextmanager
def _translating_errors() -> Iterator[None]:
    """Raise the service's own errors in place of the driver's."""
    try:
        yield
    except sa.exc.DataError as error:
        raise BadRequestError(
            "The database cannot hold this value. Leave out NUL characters and huge numbers.",
            code="bad_value",
        ) from error
    except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
        cause = getattr(error, "orig", error)
        if DISK_FULL_CODES & {getattr(cause, "sqlite_errorname", None), getattr(cause, "sqlstate", None)}:
            raise DiskFullError from error
        if not _is_outage(error):
            raise
        reason = str(cause).partition("\n")[0]
        raise UnavailableError(
            f"The database is not available ({reason}). Predictions go on; try again once it is back.",
            code="database_unavailable",
        ) from error


def _is_outage(error: sa.exc.DBAPIError | sa.exc.TimeoutError) -> bool:
    """Whether the database is at fault, and neither the statement nor a constraint that it breaks."""
    if isinstance(error, sa.exc.TimeoutError) or error.connection_invalidated:
        return True
    if state := getattr(error.orig, "sqlstate", None):
        return bool(state.startswith(OUTAGE_STATES))
    if code := getattr(error.orig, "sqlite_errorcode", None):
        # SQLITE_ERROR stands for any faulty statement. The low byte of a code is its general kind.
        return code & 0xFF not in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH)
    return isinstance(error, sa.exc.OperationalError)  # such as a connection that could not be made

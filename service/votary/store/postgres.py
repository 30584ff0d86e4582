"""Connections to PostgreSQL that survive a failover, wait for no lock for ever, and work through PgBouncer.

Nothing is kept in a session, neither a setting nor a prepared statement, because a pooler in transaction mode
gives each transaction another one.
"""

from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.pool import ConnectionPoolEntry

from ensembles.errors import VotaryError

# The defaults of libpq's parameters. Those in the URL override them.
PARAMETERS = {
    "connect_timeout": 3,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "target_session_attrs": "read-write",  # of several hosts or addresses, use the primary
}
# The server ends a writing transaction that is silent for this long, so that a frozen replica frees its
# locks. Clean-up deletes a file within a transaction, so this is above the timeouts for S3.
STALL_SECONDS = 30


def postgres_engine(url: sa.URL, lock_timeout: float, **options: Any) -> sa.Engine:
    parameters = {key: value for key, value in PARAMETERS.items() if key not in url.query}
    try:
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={**parameters, "prepare_threshold": None},
            **options,
        )
    except ImportError:
        raise VotaryError(
            "PostgreSQL needs psycopg. Install it with: pip install 'votary[postgres]'", code="missing_extra"
        ) from None
    sa.event.listen(engine, "checkout", partial(_begin, lock_timeout))
    return engine


def limit_stalling(db: sa.Connection) -> None:
    db.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{STALL_SECONDS}s'")


def _begin(lock_timeout: float, connection: Any, entry: ConnectionPoolEntry, _: object) -> None:
    """Start the transaction for which a connection leaves the pool. One round trip also tests the connection.

    If it is broken, or leads to a server that has become read-only, the pool replaces all its connections.
    """
    import psycopg

    was_pooled, entry.info["used"] = "used" in entry.info, True
    try:
        query = "SELECT current_setting('transaction_read_only'), set_config('lock_timeout', %s, true)"
        if connection.execute(query, [f"{lock_timeout}s"]).fetchone()[0] == "on":
            raise psycopg.OperationalError("the server is read-only")
    except psycopg.Error as error:
        if was_pooled:
            raise sa.exc.InvalidatePoolError from error
        raise

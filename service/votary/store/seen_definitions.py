"""The log of the definitions that models folders have held, with the time at which each was first seen.

From it, any replica can tell whether an edit is older than a change to the ensemble. An edit that was refused
or had to wait therefore keeps its age across restarts.
"""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from votary.store.tables import applied_definitions, seen_definitions

_column = seen_definitions.c


@dataclass(frozen=True)
class SeenDefinition:
    """A row of the table `seen_definitions`."""

    id: int
    ensemble: str
    fingerprint: str
    definition: dict[str, Any]
    seen_at: float
    edited_at: dict[str, float]
    refused_at: float | None
    refusal: str | None


def latest_seen(db: sa.Connection, name: str, fingerprint: str | None = None) -> SeenDefinition | None:
    """The ensemble's latest entry or, given a fingerprint, its latest entry for that definition."""
    query = seen_definitions.select().where(_column.ensemble == name)
    if fingerprint:
        query = query.where(_column.fingerprint == fingerprint)
    row = db.execute(query.order_by(_column.id.desc()).limit(1)).first()
    return SeenDefinition(*row) if row else None


def add_seen(db: sa.Connection, **row: Any) -> SeenDefinition:
    return SeenDefinition(*db.execute(seen_definitions.insert().values(row).returning(*_column)).one())


def mark_refused(db: sa.Connection, seen: SeenDefinition, at: sa.ColumnElement[float], cause: str) -> None:
    """Note why a definition was refused. The time of its first refusal is kept."""
    refusal = {"refused_at": sa.func.coalesce(_column.refused_at, at), "refusal": cause}
    db.execute(seen_definitions.update().where(_column.id == seen.id).values(refusal))


def has_applied_successor(db: sa.Connection, seen: SeenDefinition) -> bool:
    """Whether a definition that was seen after this one has been applied."""
    applied = applied_definitions.c
    later = _column.ensemble == seen.ensemble, _column.seen_at > seen.seen_at
    is_applied = applied.ensemble == _column.ensemble, applied.fingerprint == _column.fingerprint
    return bool(db.scalar(sa.select(sa.exists().where(*later, *is_applied))))

"""The log of the definitions that models folders have applied, in order.

A replica that starts with an outdated folder finds its definition in this log, and so does not revert the
changes that were made since.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from votary.store.tables import applied_definitions


@dataclass(frozen=True)
class AppliedDefinition:
    id: int  # rises with each entry of the log
    fingerprint: str
    definition: dict[str, Any]  # as it was applied, which is without any superseded sections


def fingerprint_of(definition: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(definition).encode()).hexdigest()


def latest_applied(db: sa.Connection, name: str, fingerprint: str | None = None) -> AppliedDefinition | None:
    """The ensemble's latest entry or, given a fingerprint, its latest entry for that definition."""
    column = applied_definitions.c
    query = sa.select(column.id, column.fingerprint, column.definition).where(column.ensemble == name)
    if fingerprint:
        query = query.where(column.fingerprint == fingerprint)
    row = db.execute(query.order_by(column.id.desc()).limit(1)).first()
    return AppliedDefinition(*row) if row else None


def add_applied(db: sa.Connection, name: str, fingerprint: str, definition: dict[str, Any]) -> None:
    row = {"ensemble": name, "fingerprint": fingerprint, "definition": definition}
    db.execute(applied_definitions.insert().values(row))

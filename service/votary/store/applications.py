"""The definitions that models folders have applied, in order, so that an old folder reverts nothing."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from votary.store.tables import applications


@dataclass(frozen=True)
class Application:
    id: int
    fingerprint: str
    definition: dict[str, Any]


def fingerprint_of(definition: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(definition).encode()).hexdigest()


def latest_application(db: sa.Connection, name: str, fingerprint: str | None = None) -> Application | None:
    column = applications.c
    query = sa.select(column.id, column.fingerprint, column.definition).where(column.ensemble == name)
    if fingerprint:
        query = query.where(column.fingerprint == fingerprint)
    row = db.execute(query.order_by(column.id.desc()).limit(1)).first()
    return Application(*row) if row else None


def add_application(db: sa.Connection, name: str, definition: dict[str, Any]) -> None:
    row = {"ensemble": name, "fingerprint": fingerprint_of(definition), "definition": definition}
    db.execute(applications.insert().values(row))

"""An ensemble's history, and where a rollback goes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from votary.store import tables

ROLLBACK = "rollback"


@dataclass
class Trail:
    """The versions that led to the live one, oldest first, and those that a rollback has left."""

    steps: list[int | None] = field(default_factory=list)
    rolled_back: set[int | None] = field(default_factory=set)

    @classmethod
    def of(cls, moves: Iterable[tuple[str, int | None]]) -> "Trail":
        trail = cls()
        for route, version in moves:
            if route == ROLLBACK and version in trail.steps:
                trail.rolled_back.add(trail.steps[-1])
                while trail.steps[-1] != version:
                    trail.steps.pop()
            else:
                trail.steps.append(version)
            trail.rolled_back.discard(version)
        return trail

    def back(self, kept: Collection[int]) -> int | None:
        """One step further back, never to a version that was rolled back from."""
        barred = {*self.rolled_back, *self.steps[-1:]}
        return next((step for step in reversed(self.steps) if step in kept and step not in barred), None)


def read_trail(db: sa.Connection, name: str) -> Trail:
    column = tables.history.c
    moves = sa.select(column.route, column.version).where(column.ensemble == name, column.went_live)
    return Trail.of((route, version) for route, version in db.execute(moves.order_by(column.id)))


def read_kept(db: sa.Connection, name: str) -> set[int]:
    column = tables.versions.c
    return set(db.scalars(sa.select(column.number).where(column.ensemble == name)))


def read_history(db: sa.Connection, name: str, limit: int) -> list[dict[str, Any]]:
    """The latest entries, newest first."""
    table = tables.history
    rows = db.execute(table.select().where(table.c.ensemble == name).order_by(table.c.id.desc()).limit(limit))
    entries = [row._asdict() | row.report for row in rows]
    kept, left = read_kept(db, name), read_trail(db, name).rolled_back - {None}
    latest = next((entry for entry in entries if entry["went_live"]), None)
    for entry in entries:
        version = entry["version"]
        entry["scores"], entry["live"] = entry["scores_after"], entry is latest and version is not None
        entry["kept"], entry["rolled_back"] = version in kept, version in left
    return entries

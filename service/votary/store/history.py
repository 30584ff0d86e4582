"""Reads an ensemble's history, and works out from it which version a rollback returns to."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from votary.store import tables

FOLDER, ROLLBACK = "folder", "rollback"  # two of the routes by which a change comes
AUTO = "auto"  # the route of what an experiment does by itself


@dataclass
class UndoStack:
    """A change pushes its version, and a rollback pops back to its target. None stands for a retirement."""

    versions: list[int | None] = field(default_factory=list)  # oldest first, so the live one is last
    rolled_back: set[int | None] = field(default_factory=set)  # those that were rolled back from

    @classmethod
    def of(cls, moves: Iterable[tuple[str, int | None]]) -> "UndoStack":
        """Replay the route and the version of each history entry that went live, oldest first."""
        stack = cls()
        for route, version in moves:
            if route == ROLLBACK and version in stack.versions:
                stack.rolled_back.add(stack.versions[-1])
                while stack.versions[-1] != version:
                    stack.versions.pop()
            else:
                stack.versions.append(version)
            stack.rolled_back.discard(version)
        return stack

    def rollback_target(self, kept: Collection[int]) -> int | None:
        """The latest earlier version that is still kept, skipping any that was rolled back from."""
        barred = {*self.rolled_back, *self.versions[-1:]}
        return next((v for v in reversed(self.versions) if v in kept and v not in barred), None)


def read_undo_stack(db: sa.Connection, name: str) -> UndoStack:
    column = tables.history.c
    moves = sa.select(column.route, column.version).where(column.ensemble == name, column.went_live)
    return UndoStack.of((route, version) for route, version in db.execute(moves.order_by(column.id)))


class Move(NamedTuple):
    """A change of the live version."""

    at: float
    is_retreat: bool  # a rollback or a retirement
    previous: int | None = None
    version: int | None = None


def read_moves(db: sa.Connection, name: str, after: float) -> list[Move]:
    """The changes after this time that did not come from a models folder, newest first."""
    entry, experiment = tables.history.c, tables.experiments.c
    entries = sa.select(entry.at, entry.route, entry.previous, entry.version).where(
        entry.ensemble == name, entry.went_live, entry.route != FOLDER, entry.at > after
    )
    moves = [
        Move(at, route == ROLLBACK or new is None, old, new) for at, route, old, new in db.execute(entries)
    ]
    # A rollback that only ends an experiment leaves no entry in the history.
    ends = sa.select(experiment.ended_at).where(
        experiment.ensemble == name, experiment.outcome == "rolled_back", experiment.ended_at > after
    )
    moves += [Move(at, is_retreat=True) for at in db.scalars(ends)]
    # A canary that is stopped takes its change back, so the same change must not then come from a folder.
    stops = sa.select(experiment.ended_at, experiment.plan, experiment.arms).where(
        experiment.ensemble == name, experiment.outcome == "stopped", experiment.ended_at > after
    )
    for at, plan, arms in db.execute(stops):
        if plan["mode"] == "canary":
            moves.append(Move(at, False, arms[plan["arms"][1]], arms["control"]))
    return sorted(moves, key=lambda move: move.at, reverse=True)


def read_kept(db: sa.Connection, name: str) -> set[int]:
    """The numbers of the versions that have not been cleaned up."""
    column = tables.versions.c
    return set(db.scalars(sa.select(column.number).where(column.ensemble == name)))


def read_history(db: sa.Connection, name: str, limit: int) -> list[dict[str, Any]]:
    """The latest entries, newest first."""
    table = tables.history
    rows = db.execute(table.select().where(table.c.ensemble == name).order_by(table.c.id.desc()).limit(limit))
    entries = [row._asdict() | row.report for row in rows]
    kept, rolled_back = read_kept(db, name), read_undo_stack(db, name).rolled_back - {None}
    latest = next((entry for entry in entries if entry["went_live"]), None)
    for entry in entries:
        version = entry["version"]
        if "comparison" not in entry:  # An entry without that key may have scored the two on different rows.
            entry["scores"], entry["scores_before"] = entry["scores_after"], None
        entry["live"] = entry is latest and version is not None
        entry["kept"], entry["rolled_back"] = version in kept, version in rolled_back
    return entries

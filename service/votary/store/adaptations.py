"""The learned state of each version with `adapt: true`, and the history of its weights.

Revision 0 is the version as it was built. A rollback returns to 0, and the next revision then follows the
highest so far, so that a version and a revision always name one set of weights.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from votary.json_types import Json
from votary.store.database import Database
from votary.store.tables import adaptations, revisions

# The history keeps this many of the latest revisions, then every second of as many again, every fourth of
# twice as many, and so on. So a billion revisions leave about 1,200 entries.
DENSE_REVISIONS = 100

AS_BUILT = {"revision": 0, "parameters": None, "learned_from": None, "paused": None}


@dataclass(frozen=True, slots=True)
class Adaptation:
    ensemble: str
    version: int
    since: float  # it learns from the predictions made after this time: its build, or a rollback to it
    revision: int
    newest: int  # the highest revision so far
    parameters: list[float] | None  # what the combiner's `refit` gave; None at revision 0
    learned_from: str | None  # a digest of the labelled rows that it was given
    paused: str | None  # why it is not learning


def read_adaptations(
    store: Database, versions: Collection[tuple[str, int]]
) -> dict[tuple[str, int], Adaptation]:
    """The states of these versions, each named by its ensemble and number."""
    wanted = sa.tuple_(adaptations.c.ensemble, adaptations.c.version).in_(versions)
    with store.reading() as db:
        found = [Adaptation(*row) for row in db.execute(adaptations.select().where(wanted))]
    return {(each.ensemble, each.version): each for each in found}


def set_paused(store: Database, state: Adaptation, reason: str | None) -> None:
    with store.writing() as db:
        _update(db, state, paused=reason)


def add_revision(
    store: Database, state: Adaptation, parameters: list[float], learned_from: str, labels: int, weights: Json
) -> None:
    """Advance from `state`. Nothing happens if another process, or a rollback, has changed it meanwhile."""
    number = state.newest + 1
    learned = {"parameters": parameters, "learned_from": learned_from}
    with store.writing() as db:
        if not _update(db, state, revision=number, newest=number, **learned):
            return
        entry = {"revision": number, "at": store.now, "labels": labels, "weights": weights}
        db.execute(revisions.insert().values(ensemble=state.ensemble, version=state.version, **entry))
        ageing = {1 << k: number - (DENSE_REVISIONS << k) for k in range(number.bit_length())}
        thinned = [old for step, old in ageing.items() if old > 0 and old % (2 * step)]
        db.execute(revisions.delete().where(_of(revisions, state), revisions.c.revision.in_(thinned)))


def read_revisions(store: Database, state: Adaptation) -> list[Json]:
    """The kept entries of the history, newest first."""
    column = revisions.c
    query = sa.select(column.revision, column.at, column.labels, column.weights).where(_of(revisions, state))
    with store.reading() as db:
        return [row._asdict() for row in db.execute(query.order_by(column.revision.desc()))]


def _update(db: sa.Connection, state: Adaptation, **values: Any) -> bool:
    unchanged = adaptations.c.since == state.since, adaptations.c.newest == state.newest
    return bool(
        db.execute(adaptations.update().where(_of(adaptations, state), *unchanged).values(values)).rowcount
    )


def _of(table: sa.Table, state: Adaptation) -> sa.ColumnElement[bool]:
    return sa.and_(table.c.ensemble == state.ensemble, table.c.version == state.version)

"""An experiment's running sums, for what its records cannot tell: time spent, errors and dropped rows."""

from collections import defaultdict

import sqlalchemy as sa

from votary.store.database import Database
from votary.store.record_tables import tallies

Tallies = defaultdict[tuple[str, str], float]  # by arm, and the name of what is summed
ALL_ARMS = ""  # stands in for the arm in a sum over the whole experiment


def add_tallies(store: Database, db: sa.Connection, experiment: int, sums: Tallies) -> None:
    insert = store.insert(tallies)
    insert = insert.on_conflict_do_update(
        index_elements=list(tallies.primary_key), set_={"value": tallies.c.value + insert.excluded.value}
    )
    # Every worker locks the rows in the same order, so that two cannot deadlock.
    rows = [{"experiment": experiment, "arm": a, "name": n, "value": sums[a, n]} for a, n in sorted(sums)]
    db.execute(insert, rows)


def read_tallies(db: sa.Connection, experiment: int) -> Tallies:
    rows = db.execute(tallies.select().where(tallies.c.experiment == experiment))
    return defaultdict(float, {(row.arm, row.name): row.value for row in rows})


def delete_tallies(db: sa.Connection, experiment: int) -> None:
    db.execute(tallies.delete().where(tallies.c.experiment == experiment))

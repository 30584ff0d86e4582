"""An experiment's running sums, for what its records cannot tell: time spent, errors and dropped rows.

They also keep when a report first gave each verdict. Labels come in any order, so a later report could not
work that out.
"""

from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

import sqlalchemy as sa

from votary.errors import DiskFullError, UnavailableError
from votary.replies import Reached, Report
from votary.store import StoredExperiment
from votary.store.database import Database
from votary.store.record_tables import tallies
from votary.store.tables import experiments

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


def lock_experiment(db: sa.Connection, experiment: int, started_at: float) -> bool:
    """False if the experiment has been deleted. SQLite may have given its id to a new one."""
    same = experiments.c.id == experiment, experiments.c.started_at == started_at
    return db.scalar(sa.select(experiments.c.id).where(*same).with_for_update()) is not None


def remember_verdicts(store: Database, stored: StoredExperiment, report: Report, known: Tallies) -> None:
    """Keep what a report says was first reached, unless an earlier report has said it."""
    rows = [
        {"experiment": stored.id, "arm": name, "name": f"{verdict} {what}", "value": value}
        for name, arm in report.arms.items()
        for verdict, reached in arm.first_reached.items()
        if (name, f"{verdict} at") not in known
        for what, value in (("at", reached.at.timestamp()), ("after", reached.observations))
    ]
    if rows:
        # A store that cannot be written must still give its reports, and the next one tries again.
        with suppress(DiskFullError, UnavailableError), store.writing() as db:
            if lock_experiment(db, stored.id, stored.started_at):
                db.execute(store.insert(tallies).on_conflict_do_nothing(), rows)


def remembered_verdicts(known: Tallies, arm: str) -> dict[str, Reached]:
    return {
        verdict: Reached(
            at=datetime.fromtimestamp(known[arm, f"{verdict} at"], UTC),
            observations=int(known[arm, f"{verdict} after"]),
        )
        for verdict in ("better", "worse", "equivalent")
        if (arm, f"{verdict} at") in known
    }


def read_tallies(db: sa.Connection, experiment: int) -> Tallies:
    rows = db.execute(tallies.select().where(tallies.c.experiment == experiment))
    return defaultdict(float, {(row.arm, row.name): row.value for row in rows})


def delete_tallies(db: sa.Connection, experiment: int) -> None:
    db.execute(tallies.delete().where(tallies.c.experiment == experiment))

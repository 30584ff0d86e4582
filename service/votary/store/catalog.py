"""Writes to one ensemble's versions, history and experiments. No other code changes which version is live."""

from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from ensembles.builds.manifest import Manifest
from votary.errors import ConflictError, NotFoundError
from votary.json_types import Json
from votary.store import tables
from votary.store.adaptations import AS_BUILT
from votary.store.database import Database
from votary.store.history import ROLLBACK, read_kept


@dataclass(frozen=True, slots=True)
class State:
    """What workers should serve under a name. `live` is None before the first version and once retired."""

    name: str
    live: int | None = None
    experiment: int | None = None  # the id of the running one
    revision: int = 0  # rises whenever `live`, `experiment` or that experiment's plan changes
    newest: int = 0  # the highest version number so far


@dataclass(frozen=True, slots=True)
class StoredExperiment:
    id: int
    ensemble: str
    name: str
    plan: Json
    arms: dict[str, int]  # each arm's version number
    started_at: float
    ended_at: float | None
    outcome: str | None  # stopped, promoted or rolled_back
    promoted: str | None
    verdicts: dict[str, str] | None = None  # by arm, as of the last periodic look

    @property
    def is_canary(self) -> bool:
        return bool(self.plan["mode"] == "canary")


def no_version(name: str, number: int) -> NotFoundError:
    return NotFoundError(
        f'"{name}" has no version {number}: it never had, or it was cleaned up. '
        f"`votary versions {name}` lists those that are kept.",
        code="unknown_version",
    )


class Catalog:
    """One ensemble within the transaction `db`, which holds the lock on its row. See `Store.editing`."""

    def __init__(self, database: Database, db: sa.Connection, name: str) -> None:
        self.db, self.name, self._now = db, name, database.now
        ensembles = tables.ensembles
        db.execute(
            database.insert(ensembles).values(name=name, revision=0, newest=0).on_conflict_do_nothing()
        )
        row = db.execute(ensembles.select().where(ensembles.c.name == name).with_for_update()).one()
        self.state = State(*row)

    def add_version(self, manifest: Manifest) -> int:
        number = self.state.newest + 1
        self.db.execute(
            tables.versions.insert().values(
                ensemble=self.name,
                number=number,
                base=self.state.live,
                files=list(manifest["files"]),
                manifest=manifest,
            )
        )
        if manifest.get("definition", {}).get("combiner", {}).get("adapt"):
            state = {"ensemble": self.name, "version": number, "since": self._now, "newest": 0}
            self.db.execute(tables.adaptations.insert().values(state | AS_BUILT))
        self._update(newest=number)
        return number

    def set_live(self, number: int | None, route: str, report: Json) -> None:
        if number is not None:
            self._check_kept([number])
        if route == ROLLBACK:  # A promoted arm, by contrast, keeps what it learned in its experiment.
            column = tables.adaptations.c
            afresh = tables.adaptations.update().values(since=self._now, **AS_BUILT)
            self.db.execute(afresh.where(column.ensemble == self.name, column.version == number))
        self.add_history(number, route, report, went_live=True)
        self._update(live=number, revision=self.state.revision + 1)

    def add_history(self, number: int | None, route: str, report: Json, *, went_live: bool = False) -> None:
        self.db.execute(
            tables.history.insert().values(
                ensemble=self.name,
                at=self._now,
                route=route,
                version=number,
                previous=self.state.live,
                went_live=went_live,
                report=report,
            )
        )

    def start_experiment(self, name: str, arms: dict[str, int], plan: Json) -> None:
        table = tables.experiments
        self._check_kept(list(arms.values()))
        if self.db.scalar(sa.select(table.c.id).where(table.c.ensemble == self.name, table.c.name == name)):
            raise ConflictError(
                f'"{self.name}" has had an experiment named "{name}". Choose another name.',
                code="experiment_exists",
            )
        row = {"ensemble": self.name, "name": name, "plan": plan, "arms": arms, "started_at": self._now}
        started = self.db.scalar(table.insert().values(row).returning(table.c.id))
        self._update(experiment=started, revision=self.state.revision + 1)

    def running_experiment(self) -> StoredExperiment | None:
        table = tables.experiments
        row = self.db.execute(table.select().where(table.c.id == self.state.experiment)).first()
        return StoredExperiment(*row) if row else None

    def revise_experiment(self, plan: Json) -> None:
        """Replace the running experiment's plan, which every worker then follows."""
        table = tables.experiments
        self.db.execute(table.update().values(plan=plan).where(table.c.id == self.state.experiment))
        self._update(revision=self.state.revision + 1)

    def end_experiment(self, outcome: str, promoted: str | None = None) -> None:
        table = tables.experiments
        ending = table.update().values(ended_at=self._now, outcome=outcome, promoted=promoted)
        self.db.execute(ending.where(table.c.id == self.state.experiment))
        self._update(experiment=None, revision=self.state.revision + 1)

    def promote_after_end(self, experiment: int, arm: str) -> None:
        """Note that an arm was promoted from an experiment that had already ended."""
        table = tables.experiments
        self.db.execute(
            table.update().values(outcome="promoted", promoted=arm).where(table.c.id == experiment)
        )

    def _check_kept(self, numbers: list[int]) -> None:
        if missing := set(numbers) - read_kept(self.db, self.name):
            raise no_version(self.name, min(missing))

    def _update(self, **values: Any) -> None:
        self.db.execute(tables.ensembles.update().where(tables.ensembles.c.name == self.name).values(values))
        self.state = replace(self.state, **values)

"""Every way in which an ensemble changes: one `change()` for the API and the folder, one move of the live
pointer for those, rollback and promote.

A change is built outside any transaction. One transaction then adds the version and makes it live, provided
that its base is still live; otherwise the edit is applied again to the new base. All methods block, and
return once every living worker serves the result.
"""

import logging
import time
from collections.abc import Callable, Collection, Container, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel, Field

from ensembles.builds.manifest import Manifest
from ensembles.errors import BuildError, DefinitionError, VotaryError, quoted
from ensembles.files import with_names
from votary.changes.build_pool import BuildPool, Progress
from votary.changes.edits import Edit, Json, check_name, describe, files_of, normal, same
from votary.errors import ConflictError, PreconditionError, UnavailableError
from votary.periodic import PeriodicTask
from votary.registry import Registry, unknown_ensemble
from votary.settings import Settings
from votary.store import State, Store
from votary.store.catalog import Catalog
from votary.store.cleanup import drop_old_versions, drop_unneeded_files
from votary.store.history import ROLLBACK, read_kept, read_trail

log = logging.getLogger(__name__)

PATIENCE = 60  # seconds to wait for workers before answering with a warning


def _ignore(_: object) -> None:
    pass


@dataclass(frozen=True)
class ChangeOptions:
    """How a change was asked for."""

    route: str  # for the history: swap, remove, combiner, apply, folder, arm, promote, rollback, retire
    allow: Collection[str] = ()
    dry_run: bool = False
    if_match: Container[int] | None = None  # one of these must be live
    file_names: Mapping[str, str] = field(default_factory=dict)  # by digest, for messages
    progress: Progress = _ignore
    also: Callable[[Catalog], None] = _ignore  # more to write in the same transaction


class Outcome(BaseModel):
    """What a change did or, in a dry run, would do."""

    ensemble: str
    version: int | None = Field(description="The version that is live now.")
    previous: int | None = Field(description="The version that was live before.")
    changed: bool = False
    dry_run: bool = False
    changes: list[str] = []
    scores_before: dict[str, Any] | None = None
    scores_after: dict[str, Any] | None = None
    changed_share: float | None = Field(None, description="The share of `data` rows whose answer changed.")
    warnings: list[str] = []

    def report(self) -> Json:
        """The part that the history keeps."""
        return self.model_dump(include={"changes", "scores_before", "scores_after", "changed_share"})


class Changes:
    def __init__(
        self, store: Store, registry: Registry, settings: Settings, on_failure: Callable[[str], None]
    ) -> None:
        """`on_failure` is called with the name of each ensemble that fails to build."""
        self.builder = BuildPool(store, settings)
        self._on_failure = on_failure
        self._store, self._registry, self._keep = store, registry, settings.keep_versions
        self._cleaner = PeriodicTask("Cleaning up", lambda: drop_unneeded_files(store), 3600, delay=60)

    def __enter__(self) -> Self:
        self.builder.__enter__()
        self._cleaner.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.builder.__exit__()
        self._cleaner.__exit__()

    def change(self, name: str, edit: Edit, ask: ChangeOptions, *, create: bool = False) -> Outcome:
        """Apply `edit` to the live definition. With `create`, an ensemble with none is edited from {}."""
        outcome = self._apply(name, edit, ask, create=create, go_live=True)
        return outcome if ask.dry_run else self._spread(outcome, ask)

    def prepare(self, name: str, edit: Edit, ask: ChangeOptions) -> int:
        """The number of a version that has this edit and is not made live."""
        number = self._apply(name, edit, ask, create=False, go_live=False).version
        assert number
        return number

    def retire(self, name: str, ask: ChangeOptions) -> Outcome:
        return self._move(name, lambda catalog: self._check(catalog.state, ask), ask)

    def rollback(self, name: str, number: int | None, ask: ChangeOptions) -> Outcome:
        """Return to a version, by default one step further back. Ends a running experiment."""

        def choose(catalog: Catalog) -> int | None:
            state = catalog.state
            check_match(state, ask)
            target = number or read_trail(catalog.db, name).back(read_kept(catalog.db, name))
            if state.experiment is not None:
                catalog.end_experiment("rolled_back")
            elif target is None:
                raise ConflictError(
                    f"{quoted(name)} has no earlier version to go back to. "
                    f"Name one: `votary versions {name}` lists them.",
                    code="nothing_earlier",
                )
            return target or state.live

        assert ask.route == ROLLBACK
        return self._move(name, choose, ask)

    def start_experiment(
        self, name: str, experiment: str, *, control: int, arms: dict[str, int], plan: Json
    ) -> list[str]:
        """Pin the arms and have every worker load them. Returns warnings about workers that have not."""
        arms = {"control": control, **arms}
        for number in arms.values():
            self._load(name, number)
        with self._store.editing(name) as catalog:
            self._check(catalog.state, ChangeOptions("arm"))
            if catalog.state.live != control:
                raise ConflictError(
                    f"{quoted(name)} changed while the arms were built. Start the experiment again.",
                    code="concurrent_change",
                )
            catalog.start_experiment(experiment, arms, plan)
        log.info("Started an experiment", extra={"ensemble": name, "experiment": experiment, "arms": arms})
        return self._await_workers(name)

    def end_experiment(
        self, name: str, experiment: str, ask: ChangeOptions, promote: str | None = None
    ) -> Outcome:
        """Stop an experiment, and make the arm `promote` live. Stopping one that has ended does nothing."""
        found = self._store.experiment(name, experiment)

        def choose(catalog: Catalog) -> int | None:
            check_match(catalog.state, ask)
            if catalog.state.experiment == found.id:
                catalog.end_experiment("promoted" if promote else "stopped", promote)
            elif promote:
                self._check(catalog.state, ask)
                if catalog.state.live not in (found.arms["control"], found.arms[promote]):
                    raise ConflictError(
                        f"{quoted(name)} has changed since this experiment ended, and promoting would undo "
                        f"that. To do so all the same, roll back to version {found.arms[promote]}.",
                        code="concurrent_change",
                    )
                catalog.promote_late(found.id, promote)
            return found.arms[promote] if promote else catalog.state.live

        outcome = self._move(name, choose, ask)
        if not ask.dry_run:
            facts = {"ensemble": name, "experiment": experiment, "promoted": promote}
            log.info("Ended an experiment", extra=facts)
        return outcome

    def _apply(self, name: str, edit: Edit, ask: ChangeOptions, *, create: bool, go_live: bool) -> Outcome:
        if create:
            check_name(name)
        self._check(self._state(name, create), ask)

        def waiting() -> None:
            self.builder.check_open()
            ask.progress("Waiting for another change")

        with self._store.presence.lease(name, waiting):
            while True:
                state = self._state(name, create)
                self._check(state, ask)
                live = self._store.manifest(name, state.live) if state.live else None
                manifest = self._build(name, edit, live, ask)
                outcome = _compare(state, live, manifest or live, ask)
                outcome.changed = manifest is not None
                outcome.changed_share = manifest["changed_share"] if manifest else None
                if ask.dry_run:
                    return outcome
                if manifest:
                    ask.progress("Storing")
                    self._store.publish(set(manifest["files"]) - set(live["files"] if live else ()))
                if self._commit(state, manifest, outcome, ask, go_live):
                    return outcome

    def _build(self, name: str, edit: Edit, live: Manifest | None, ask: ChangeOptions) -> Manifest | None:
        """The new manifest, or None if the edit changes nothing."""
        before = normal(live["definition"]) if live else {}
        try:
            definition = normal(edit(deepcopy(before)))
            if same(definition, before):
                return None
            self._store.files.fetch({*files_of(definition), *(live["files"] if live else ())})
            return self.builder.build(definition, live, ask.allow, ask.progress)
        except (BuildError, DefinitionError) as error:
            error.args = (with_names(str(error), ask.file_names),)
            if not ask.dry_run:
                self._on_failure(name)
                # The message may quote a row of `data`.
                log.warning(
                    "Refused a change", extra={"ensemble": name, "route": ask.route, "code": error.code}
                )
            raise

    def _commit(
        self, base: State, manifest: Manifest | None, outcome: Outcome, ask: ChangeOptions, go_live: bool
    ) -> bool:
        """False if the ensemble has moved on since `base`."""
        with self._store.editing(base.name) as catalog:
            if catalog.state.revision != base.revision:
                return False
            ask.also(catalog)
            if manifest is None:
                return True
            outcome.version = catalog.add_version(manifest)
            if go_live:
                catalog.set_live(outcome.version, ask.route, outcome.report())
                drop_old_versions(catalog, self._keep)
            else:
                catalog.note(outcome.version, ask.route, outcome.report())
        _log("Made a version live" if go_live else "Built a version", outcome, ask)
        return True

    def _move(self, name: str, choose: Callable[[Catalog], int | None], ask: ChangeOptions) -> Outcome:
        """Move the live pointer to where `choose` says, which is asked first in a rehearsal."""
        if not self._store.state(name).newest:
            raise unknown_ensemble(name, list(self._registry.serving))
        while True:
            with self._store.editing(name) as catalog, catalog.db.begin_nested() as rehearsal:
                state = catalog.state
                target = choose(catalog)
                rehearsal.rollback()
            outcome = self._preview(state, target, ask)
            if ask.dry_run:
                return outcome
            if target and outcome.changed:
                self._load(name, target)
            with self._store.editing(name) as catalog:
                if catalog.state.revision != state.revision:
                    continue
                choose(catalog)
                if outcome.changed:
                    outcome.version = target
                    catalog.set_live(target, ask.route, outcome.report())
            if outcome.changed:
                _log("Made a version live" if target else "Retired an ensemble", outcome, ask)
            return self._spread(outcome, ask)

    def _preview(self, state: State, target: int | None, ask: ChangeOptions) -> Outcome:
        name = state.name
        live = self._store.manifest(name, state.live) if state.live else None
        wanted = self._store.manifest(name, target) if target else None
        outcome = _compare(state, live, wanted, ask)
        outcome.changed = target != state.live
        # The share was measured when the later of the two was built on the other.
        if live and wanted and target and state.live:
            if self._store.base(name, target) == state.live:
                outcome.changed_share = wanted["changed_share"]
            elif self._store.base(name, state.live) == target:
                outcome.changed_share = live["changed_share"]
        return outcome

    def _load(self, name: str, number: int) -> None:
        """Refuse a version that workers could not serve."""
        try:
            self._registry.version(name, number)
        except VotaryError:
            raise
        except Exception as error:
            raise BuildError(f"Version {number} cannot be loaded: {error}", code="not_loaded") from error

    def _state(self, name: str, create: bool) -> State:
        state = self._store.state(name)
        if state.live is None and not create:
            raise unknown_ensemble(name, list(self._registry.serving))
        return state

    def _check(self, state: State, ask: ChangeOptions) -> None:
        check_match(state, ask)
        if not ask.dry_run and (running := self._store.running(state)):
            raise ConflictError(
                f"The experiment {quoted(running.name)} is running on {quoted(state.name)}. "
                "Promote an arm or stop it first.",
                code="experiment_running",
            )

    def _spread(self, outcome: Outcome, ask: ChangeOptions) -> Outcome:
        ask.progress("Waiting for every worker")
        outcome.warnings += self._await_workers(outcome.ensemble)
        return outcome

    def _await_workers(self, name: str) -> list[str]:
        """Wait until every living worker has followed the store this far. Returns what went wrong."""
        self._registry.wake()
        deadline = time.monotonic() + PATIENCE
        presence = self._store.presence
        try:
            revision = self._store.state(name).revision
            while time.monotonic() < deadline:
                self.builder.check_open()
                reached = [followed.get(name, (0, None)) for followed in presence.everyone()]
                if all(at >= revision for at, _ in reached):
                    return sorted({f"A worker keeps its last version. {why}" for _, why in reached if why})
                time.sleep(0.02)
        except UnavailableError:
            pass
        return ["The change is stored, but not every worker has confirmed that it serves it."]


def check_match(state: State, ask: ChangeOptions) -> None:
    if ask.if_match is not None and (state.live or 0) not in ask.if_match:
        now = f"version {state.live} is" if state.live else "no version is"
        raise PreconditionError(
            f"If-Match does not hold: {now} live for {quoted(state.name)}. "
            "Look at what changed, then try again."
        )


def _compare(state: State, before: Manifest | None, after: Manifest | None, ask: ChangeOptions) -> Outcome:
    definitions = (normal(manifest["definition"]) if manifest else {} for manifest in (before, after))
    return Outcome(
        ensemble=state.name,
        version=state.live,
        previous=state.live,
        dry_run=ask.dry_run,
        changes=describe(*definitions),
        scores_before=before["scores"] if before else None,
        scores_after=after["scores"] if after else None,
    )


def _log(message: str, outcome: Outcome, ask: ChangeOptions) -> None:
    facts = outcome.model_dump(include={"ensemble", "version", "previous"})
    log.info(message, extra=facts | {"route": ask.route, "changes": " ".join(outcome.changes)})

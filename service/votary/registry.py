"""What this worker serves. It follows the store: load and warm a version first, then flip one reference.

A request takes one `Serving` and keeps it to the end, so it never sees two versions. When the store is
down, or a version cannot be loaded, the last one goes on serving and `problems` says why.
"""

import logging
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from ensembles.builds.manifest import Manifest
from ensembles.errors import VotaryError, quoted, suggestion
from ensembles.members.member import Loading
from votary.errors import NotFoundError, UnavailableError
from votary.periodic import PeriodicTask
from votary.settings import Settings
from votary.store import State, Store
from votary.store.presence import BEAT

if TYPE_CHECKING:
    from ensembles.ensemble import Ensemble

log = logging.getLogger(__name__)

POLL = 0.1
RETRY = 2.0
WITHHELD = "`votary list`, with the admin token, and the server's log tell why."
RECENT = 3  # versions of one ensemble that stay loaded, for a rollback or ?version=


@dataclass(frozen=True, eq=False)
class Version:
    name: str
    number: int
    ensemble: "Ensemble"
    manifest: Manifest = field(repr=False)


@dataclass(frozen=True, eq=False)
class RunningExperiment:
    """An experiment with its arms loaded, `control` among them."""

    id: int
    ensemble: str
    name: str
    plan: dict[str, Any]
    arms: dict[str, Version]
    started_at: float

    @property
    def mode(self) -> str:
        return str(self.plan["mode"])


@dataclass(frozen=True, slots=True, eq=False)
class Serving:
    live: Version
    experiment: RunningExperiment | None = None


def unknown_ensemble(name: str, names: list[str]) -> NotFoundError:
    hint = (
        suggestion(name, names) if names else "Add a definition to the models folder, or use `votary apply`."
    )
    return NotFoundError(f"There is no ensemble {quoted(name)}. {hint}", code="unknown_ensemble")


class Registry:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.serving: dict[str, Serving] = {}  # replaced, never changed, so it is safe to iterate
        self.broken: dict[str, str] = {}  # the models folder's problems, by ensemble
        self.starting = False  # set while the models folder is applied for the first time
        self._loading = Loading(
            files=store.files.readable,
            pickle=not settings.no_pickle,
            imports=settings.imports,
            trusted=settings.trusted_types,
        )
        self._store = store
        self._local = settings.loopback and not (settings.api_keys or settings.public)
        self._ready = False
        self._lock = threading.Lock()
        self._recent: dict[str, dict[int, Version]] = {}
        self._opening: WeakValueDictionary[tuple[str, int], threading.Lock] = WeakValueDictionary()
        self._loaders: dict[str, threading.Thread] = {}
        self._retry_at: dict[str, float] = {}
        self._follower = PeriodicTask("Following the store", self._follow, POLL)
        self._heartbeat = PeriodicTask("Reporting to the store", store.presence.beat, BEAT)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.callback(self._store.close)
        for part in (self._store.presence.joined(), self._heartbeat, self._follower):
            self._stack.enter_context(part)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def ready(self) -> bool:
        """Whether all that was there at start has been loaded or reported. Once true, it stays true."""
        return self._ready

    @property
    def problems(self) -> dict[str, str]:
        """By ensemble, why a definition or version is not served; and under "(store)", an outage."""
        unloaded = {name: why for name, (_, why) in dict(self._store.presence.followed).items() if why}
        outage = self._follower.fault
        return self.broken | unloaded | ({"(store)": outage} if outage else {})

    @property
    def callers_problems(self) -> dict[str, str]:
        """Those, for whoever lacks the admin token. A cause may name a host or a path, or quote `data`."""
        return self.problems if self._local else dict.fromkeys(self.problems, WITHHELD)

    def get(self, name: str) -> Serving:
        try:
            return self.serving[name]
        except KeyError:
            raise self._absent(name) from None

    def version(self, name: str, number: int) -> Version:
        """Any kept version, loaded if need be."""
        from ensembles.builds.versions import open_manifest

        if serving := self.serving.get(name):
            arms = serving.experiment.arms.values() if serving.experiment else ()
            for version in (serving.live, *arms):
                if version.number == number:
                    return version
        with self._lock:
            opening = self._opening.setdefault((name, number), threading.Lock())
        with opening:
            found = self._recent.get(name, {}).get(number)
            if found is None:
                manifest = self._store.manifest(name, number)
                found = Version(name, number, open_manifest(manifest, self._loading), manifest)
            self._remember(found)
            return found

    def wake(self) -> None:
        """Look at the store now."""
        self._follower.wake()

    def _absent(self, name: str) -> VotaryError:
        if not self._ready:
            return UnavailableError("The server is still loading. Try again shortly.", code="starting")
        if problem := self.callers_problems.get(name):
            stored = name not in self.broken
            error = UnavailableError if stored else NotFoundError
            code = "not_loaded" if stored else "unknown_ensemble"
            return error(f"{quoted(name)} is not being served. {problem}", code=code)
        return unknown_ensemble(name, list(self.serving))

    def _remember(self, version: Version) -> None:
        with self._lock:
            others = [v for v in self._recent.get(version.name, {}).values() if v.number != version.number]
            self._recent[version.name] = {v.number: v for v in [*others, version][-RECENT:]}

    def _follow(self) -> None:
        starting = self.starting  # read first: what the folder has applied by now is in `states`
        behind = False
        for state in self._store.states():
            revision, problem = self._store.presence.followed.get(state.name, (0, None))
            behind |= revision != state.revision
            due = revision != state.revision or (problem and time.monotonic() > self._retry_at[state.name])
            if due and state.name not in self._loaders:
                # A thread each, so that one ensemble's slow file holds up no other's rollback.
                loader = threading.Thread(target=self._load, args=(state,), name="Loading", daemon=True)
                self._loaders[state.name] = loader
                loader.start()
        self._ready |= not (behind or starting)

    def _load(self, state: State) -> None:
        name, followed = state.name, self._store.presence.followed
        problem = None
        try:
            self._flip(name, self._serving(state))
        except Exception as error:
            problem = f"Version {state.live} cannot be loaded: {error}"
            self._retry_at[name] = time.monotonic() + RETRY
            if followed.get(name) != (state.revision, problem):
                log.error(problem, extra={"ensemble": name}, exc_info=not isinstance(error, VotaryError))
        followed[name] = (state.revision, problem)
        del self._loaders[name]
        self._heartbeat.wake()
        self.wake()

    def _serving(self, state: State) -> Serving | None:
        if state.live is None:
            return None
        live = self.version(state.name, state.live)
        found = self._store.running(state)
        if found is None:
            return Serving(live)
        arms = {arm: self.version(state.name, number) for arm, number in found.arms.items()}
        return Serving(
            live, RunningExperiment(found.id, state.name, found.name, found.plan, arms, found.started_at)
        )

    def _flip(self, name: str, serving: Serving | None) -> None:
        if before := self.serving.get(name):
            self._remember(before.live)
        with self._lock:
            if serving:
                self.serving = dict(sorted({**self.serving, name: serving}.items()))
            else:
                self.serving = {other: kept for other, kept in self.serving.items() if other != name}
                self._recent.pop(name, None)

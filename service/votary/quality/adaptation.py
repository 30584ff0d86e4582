"""Advances each served version with `adapt: true` to a new revision, when its latest labelled rows change.

One worker of all the replicas does this, and writes the result to the store. Every worker, this one too,
then follows the store.
"""

import hashlib
import logging
import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from ensembles.combiners.adaptive import MIN_LABELS, Adaptive
from ensembles.combiners.fit_data import FitData
from ensembles.combiners.latest_rows import in_order, latest_rows
from ensembles.errors import listed
from votary.errors import UnavailableError
from votary.periodic import PeriodicTask
from votary.quality import pauses
from votary.quality.replay import Replay, has_members, runs_all
from votary.records.feedback_logs import SharedFeedback
from votary.records.outcomes.reading import EXPIRE_TOO_SOON, Outcomes
from votary.registry import Registry, Serving, Version
from votary.store import Store
from votary.store.adaptations import Adaptation, add_revision, read_adaptations, set_paused
from votary.store.cleanup import DAY
from votary.store.record_tables import outcome_versions

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
REST = 9  # After a look at a version it waits this many times as long, to take a tenth of a core at most.
LONGEST_WAIT = 60  # between looks, in seconds, where rows come due with time alone

_SHADOW = (
    "A shadow arm learns from what control's members answer, and control {}. Test it with `mode: split`."
)


class Window(NamedTuple):
    """A version's latest labelled rows, or why it must not learn from them."""

    recent: FitData | None = None  # the rows to learn from, if it may
    paused: str | None = None
    start: float = 0  # No earlier row can be among those to learn from again.


@dataclass
class _Watch:
    """What this worker remembers of its last look at a version. Losing it costs only a longer read."""

    since: float  # of the state
    seen: object = None
    start: float = 0
    earliest: float = 0  # for the next look, on the monotonic clock, as is the next
    latest: float = 0


class Adapter:
    def __init__(self, store: Store, registry: Registry, outcomes: Outcomes) -> None:
        self._store, self._registry, self._outcomes = store, registry, outcomes
        self._watches: dict[tuple[str, int], _Watch] = {}

    def task(self) -> PeriodicTask:
        return PeriodicTask("Adapting", self.advance, POLL_SECONDS)

    def advance(self) -> None:
        adapting = {
            (version.name, version.number): (serving, version)
            for serving in self._registry.serving.values()
            for version in serving.versions
            if version.revision is not None
        }
        self._watches = {key: watch for key, watch in self._watches.items() if key in adapting}
        if not (adapting and self._store.presence.is_leader()):
            return
        for key, state in read_adaptations(self._store, adapting).items():
            if key not in self._watches or self._watches[key].since != state.since:
                self._watches[key] = _Watch(state.since)
            if time.monotonic() >= self._watches[key].earliest:
                self._look(*adapting[key], state, self._watches[key])

    def _look(self, serving: Serving, version: Version, state: Adaptation, watch: _Watch) -> None:
        began, started = time.monotonic(), time.thread_time()
        token = self._outcomes.token(version.name), self._has_unmatched_labels(version.name)
        seen = token, serving.experiment and serving.experiment.id
        if (seen, state.newest) == watch.seen and began < watch.latest:
            return
        try:
            window = self._window(serving, version, state, watch.start, unmatched=token[1])
            newest = self._learn(version.as_built, state, window.recent)
        except UnavailableError:
            raise  # The store is down, and the next look tries again.
        except Exception:
            log.exception("A refit failed", extra={"ensemble": version.name, "version": version.number})
            window, newest = Window(paused="The last refit failed. The server's log tells why."), state.newest
        self._note_pause(replace(state, newest=newest), window.paused)
        delay = version.ensemble.description.get("label_delay")
        watch.seen, watch.start = (seen, newest), window.start
        watch.earliest = time.monotonic() + REST * (time.thread_time() - started)
        watch.latest = began + min(delay / 10, LONGEST_WAIT) if delay else math.inf

    def _window(
        self, serving: Serving, version: Version, state: Adaptation, start: float, unmatched: bool
    ) -> Window:
        if not self._outcomes.settings.outcome_days:
            return Window(paused="It learns from outcomes, and VOTARY_OUTCOME_DAYS is 0. Raise that.")
        if version.ensemble.description.get("label_delay", 0) >= self._outcomes.settings.outcome_days * DAY:
            return Window(paused=EXPIRE_TOO_SOON)
        in_shadow = bool(serving.experiment and serving.experiment.mode == "shadow")
        if in_shadow:
            known = {member.key for member in serving.live.ensemble.members}
            pairs = zip(version.ensemble.names, version.ensemble.members, strict=True)
            if lacking := [name for name, member in pairs if member.key not in known]:
                return Window(paused=_SHADOW.format(f"does not have its {listed(lacking)}"))
        if unmatched:
            return Window(
                paused="Labels arrive, but no prediction is recorded. Give requests an `id` or `id_column`."
            )
        window = self._read(version, max(start, state.since), in_shadow)
        # If rows have expired since the last look, earlier ones may be needed again.
        return self._read(version, state.since, in_shadow) if start and not window.start else window

    def _read(self, version: Version, since: float, in_shadow: bool) -> Window:
        ensemble, history = version.as_built.ensemble, self._outcomes.read(version, since)
        alike = [each for each in history.versions if has_members(each, ensemble.roster)]
        if usable := [each for each in alike if runs_all(each, ensemble.roster)]:
            window = window_of(Replay(ensemble, ensemble.roster, usable))
        elif alike and in_shadow:
            window = Window(paused=_SHADOW.format("skips a native member, or one that refuses the rows"))
        else:
            window = Window()
        if history.queued and window.recent is None and not window.paused:
            return Window(
                paused="The labels that a queue asks for are a biased sample. Label other rows too."
            )
        return window

    def _note_pause(self, state: Adaptation, reason: str | None) -> None:
        if reason == state.paused:
            return
        fields = {"ensemble": state.ensemble, "version": state.version}
        if not reason:
            log.info("Adapting resumes", extra=fields)
        elif not state.paused:  # A reason's figures change with every label.
            log.warning("Adapting is paused. %s", reason, extra=fields)
        set_paused(self._store, state, reason)

    def _learn(self, version: Version, state: Adaptation, recent: FitData | None) -> int:
        """Store a revision if the rows have changed. Returns the newest that the store should then have."""
        if recent is None or (digest := _digest(recent)) == state.learned_from:
            return state.newest
        combiner = version.ensemble.combiner
        assert isinstance(combiner, Adaptive)
        parameters = combiner.refit(recent)
        if not np.isfinite(parameters).all():
            raise ArithmeticError("The recorded outputs or the labels are too large to square.")
        weights = combiner.revised(parameters).describe(version.ensemble.names, None)["weights"]
        add_revision(self._store, state, parameters.tolist(), digest, len(recent), weights)
        self._registry.wake()
        return state.newest + 1

    def _has_unmatched_labels(self, name: str) -> bool:
        """Whether there are labels, and no outcome at all. An experiment also takes the server's own ids."""
        with self._store.reading() as db:
            recorded = db.scalar(sa.select(sa.exists().where(outcome_versions.c.ensemble == name)))
            return not recorded and bool(SharedFeedback(name, True).log("label").count(db))


def window_of(replay: Replay) -> Window:
    ensemble, times = replay.ensemble, replay.times
    assert isinstance(ensemble.combiner, Adaptive)
    memory, known_at = ensemble.combiner.memory, replay.joined("known_at")
    trusted = replay.has_label & replay.joined("trusted")
    # Untrusted labels give a reason, but never keep it from learning the trusted ones.
    paused = pauses.only_untrusted(known_at[trusted], known_at[replay.has_label & ~trusted])
    trusted &= replay.is_whole
    (rows,) = trusted.nonzero()
    if len(rows) < MIN_LABELS:
        return Window(paused=paused)
    rows = rows[in_order(times[rows])]
    labels = replay.joined("labels")[rows]
    shares = ensemble.reference.labels if ensemble.classes and ensemble.reference else None
    latest = latest_rows(labels, memory, shares)
    start = float(times[rows[latest.oldest]]) if latest.is_full else 0
    span = (times >= times[rows[latest.oldest]]) & (times <= times[rows[-1]])
    bias = None
    if ensemble.classes and shares is not None:
        default = ensemble.description.get("default_label")
        bias = pauses.one_class(
            labels, times[rows], times[span & ~trusted], shares, ensemble.classes, default
        )
    if not bias:
        probabilities = None
        if ensemble.classes:
            probabilities = np.concatenate([each.records["probabilities"] for each in replay.versions])[span]
        answers = replay.joined("answers")[span]
        bias = pauses.unlike(times[span], trusted[span], answers, probabilities, ensemble.classes)
    if bias:
        return Window(None, f"{paused} {bias}" if paused else bias, start)
    if not len(latest.rows):
        return Window(None, paused, start)
    replayed = replay.replayed(rows[latest.rows])
    return Window(replayed.fit_data[in_order(replayed.times)], paused, start)


def _digest(recent: FitData) -> str:
    return hashlib.sha256(recent.panel.values.tobytes() + recent.truth.tobytes()).hexdigest()

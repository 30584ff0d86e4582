"""The quality of each ensemble's latest labelled rows, for Prometheus."""

import logging
import threading
import time
from collections.abc import Iterator

from ensembles.errors import VotaryError
from votary.monitoring.snapshot import Key
from votary.records.outcomes.reading import Outcomes
from votary.registry import Registry, Version

log = logging.getLogger(__name__)

WAIT_SECONDS = 2  # After this a scrape gets the figures that the one before it got.
REST = 50  # Measuring takes at most one part in so many of a core, however often it is scraped.
# Fewer say little, and whoever may scrape could tell a single row's label from them.
MIN_LABELLED = 50


class QualityGauges:
    """Measures only when scraped, on a thread of its own, so that a slow database hides no other metric."""

    def __init__(self, outcomes: Outcomes, registry: Registry) -> None:
        self._outcomes, self._registry = outcomes, registry
        self._values: dict[Key, float] = {}
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._next_at = 0.0

    def read(self) -> dict[Key, float]:
        with self._lock:
            if not (self._thread and self._thread.is_alive()) and time.monotonic() >= self._next_at:
                self._thread = threading.Thread(target=self._measure, name="Measuring quality", daemon=True)
                self._thread.start()
                self._thread.join(WAIT_SECONDS)
        return {key: value for key, value in self._values.items() if key[1] in self._registry.serving}

    def _measure(self) -> None:
        began = time.thread_time()
        values: dict[Key, float] = {}
        for name, serving in self._registry.serving.items():
            try:
                values |= dict(self._gauges(serving.live))
            except Exception as error:
                values |= {key: value for key, value in self._values.items() if key[1] == name}
                if not isinstance(error, VotaryError):  # `votary_store_up` tells of an outage.
                    log.exception("Quality could not be measured", extra={"ensemble": name})
        self._values = values
        # The first time also compiles and imports, which should not hold up the second for minutes.
        spent = time.thread_time() - began if self._next_at else 0
        self._next_at = time.monotonic() + REST * spent

    def _gauges(self, live: Version) -> Iterator[tuple[Key, float]]:
        if not self._outcomes.token(live.name):
            return
        from votary.quality.report import make_quality

        quality, name = make_quality(live, self._outcomes.recent(live)), live.name
        if quality.labelled_share is None:
            return
        yield ("quality_labelled_share", name), quality.labelled_share
        yield ("quality_unlike", name), quality.unlike
        if not (enough := {each.version: each for each in quality.versions if each.labelled >= MIN_LABELLED}):
            return
        # An experiment's arm must not hide the live version. But after a swap, labels are for earlier ones.
        shown = enough.get(live.number) or enough[max(enough)]
        yield ("quality_version", name), shown.version
        yield ("quality_labelled", name), shown.labelled
        for metric, score in shown.scores.items():
            figures = {"quality": score, "quality_on_data": (shown.on_data or {}).get(metric)}
            figures |= dict(zip(("quality_low", "quality_high"), shown.intervals[metric] or (), strict=False))
            yield from (
                ((gauge, name, metric), value) for gauge, value in figures.items() if value is not None
            )
            yield ("quality_fallen", name, metric), metric in shown.fallen
        for member, figures_of in shown.members.items():
            metric, score = next(iter(figures_of.scores.items()))
            if score is not None and figures_of.labelled >= MIN_LABELLED:
                yield ("member_quality", name, member, metric), score

"""Requests: totals since the start, and the last few minutes of each ensemble's predictions."""

from collections import defaultdict
from collections.abc import Container, Iterable
from time import time

import numpy as np

from votary.monitoring.snapshot import Snapshot, accumulate, histogram
from votary.replies import Period

Request = tuple[str, str, int, float, float]  # route, ensemble, status, seconds taken, time

SECONDS = tuple(float(f"{step}e{power}") for power in range(-5, 2) for step in (1, 1.5, 2.5, 3.5, 5, 7))
SLOT = 2  # the seconds in one step of the timeline
SLOTS = 150
SCORING = ("predict", "explain", "infer", "invocations")  # the endings of the scoring routes' names


def count_requests(snapshot: Snapshot, requests: Iterable[Request], ensembles: Container[str]) -> None:
    """A name that is not in `ensembles` is counted under "", so that callers cannot create series."""
    groups = defaultdict(list)
    for route, name, status, seconds, ended in requests:
        groups[route, name if name in ensembles else "", status, ended // SLOT].append(seconds)
    for (route, name, status, slot), durations in groups.items():
        counts = histogram(SECONDS, durations)
        snapshot.count(("requests", route, name, str(status)), len(durations))
        if status >= 400:
            snapshot.count(("request_errors", route, name, str(status)), len(durations))
        accumulate(snapshot.histograms, ("request_duration_seconds", route, name), counts)
        if name and route.endswith(SCORING):
            accumulate(snapshot.timeline, (name, int(slot), status >= 400), counts)


def forget_old_slots(snapshot: Snapshot) -> None:
    oldest = time() // SLOT - SLOTS - 2
    snapshot.timeline = {key: counts for key, counts in snapshot.timeline.items() if key[1] >= oldest}


def read_timeline(snapshot: Snapshot, name: str, lag: float) -> tuple[Period, list[Period]]:
    """The last minute, and each slot, up to `lag` seconds ago: by then every worker has published."""
    end = int((time() - lag) // SLOT)
    slots = range(end - SLOTS, end)
    counts = np.zeros((SLOTS, 2, len(SECONDS) + 1))
    for (ensemble, slot, failed), found in snapshot.timeline.items():
        if ensemble == name and slot in slots:
            counts[slot - slots.start, int(failed)] = found[:-1]
    minute = 60 // SLOT
    periods = [_period(slot, counts[i : i + 1]) for i, slot in enumerate(slots)]
    return _period(end - minute, counts[-minute:]), periods


def _period(first_slot: int, counts: np.ndarray) -> Period:
    answered, failed = counts.sum(axis=0)
    return Period(
        start=first_slot * SLOT,
        seconds=len(counts) * SLOT,
        requests=int(answered.sum() + failed.sum()),
        errors=int(failed.sum()),
        median_ms=_quantile_ms(answered, 0.5),
        p99_ms=_quantile_ms(answered, 0.99),
    )


def _quantile_ms(counts: np.ndarray, share: float) -> float | None:
    if not counts.any():
        return None
    below = counts.cumsum()
    rank = share * below[-1]
    bucket = int(np.searchsorted(below, rank))
    low, high = (0, *SECONDS, SECONDS[-1])[bucket : bucket + 2]
    return 1000 * float(high - (high - low) * (below[bucket] - rank) / counts[bucket])

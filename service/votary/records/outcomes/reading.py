"""`Outcomes`, through which the rest of the service reads outcomes, joined with their labels."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from ensembles.data.schema import Label, Labels
from ensembles.data.table import Floats
from votary.records.feedback_logs import SharedFeedback
from votary.records.join import Mask, decode_labels, take
from votary.records.keyed_log import new_entries
from votary.records.keys import Keys
from votary.records.log import Records, read_logs
from votary.records.outcomes.attach import CLOCK_SKEW, Attached, Predictions
from votary.records.outcomes.history import History, VersionRows
from votary.records.outcomes.labels import match, read_labels
from votary.records.outcomes.sample import Sample, lock_sample, read_sample
from votary.records.outcomes.versions import RecordedVersion, read_versions
from votary.registry import Version
from votary.settings import Settings
from votary.store import Store
from votary.store.cleanup import DAY
from votary.store.record_tables import log_chunks

RECENT_LABELS = 2000
MAX_RECENT_ROWS = 500_000  # With sparse labels, the recent period ends at about this many rows.
EXPIRE_TOO_SOON = "Outcomes expire before `label_delay` has passed. Raise VOTARY_OUTCOME_DAYS."


class _Joined(NamedTuple):
    """For each prediction."""

    trusted: Attached
    untrusted: Attached
    queued: Mask
    predictions: Predictions  # These go on with any outside the period that have the same keys.
    times: Floats


@dataclass(frozen=True)
class Outcomes:
    store: Store
    settings: Settings

    def read(self, live: Version, since: float = 0, until: float = math.inf) -> History:
        """The rows that any version answered in this period, by the live one's `label_delay` and default.

        Those say how labels come, so a correction to them should apply to the past too.
        """
        now, own = time.time(), live.ensemble.classes
        since = max(since, now - self.settings.outcome_days * DAY)
        with self.store.reading() as db:
            if not (sample := read_sample(db, live.name)):
                return History(list(own) if own else None, [])
            logs = [(v, _read_period(db, sample, v, since, until)) for v in read_versions(db, live.name)]
            logs = [(version, records) for version, records in logs if len(records)]
            keys = np.concatenate([np.empty(0, np.uint64), *(records["key"] for _, records in logs)])
            times = np.concatenate([np.empty(0), *(records["time"] for _, records in logs)])
            joined = _join(db, sample, keys, times, (since, until), live)
        return _history(live, sample, logs, joined, now)

    def recent(self, live: Version, labels: int = RECENT_LABELS) -> History:
        """The period of about the latest so many labelled rows, however late their labels came."""
        until = time.time() - _delay(live)
        with self.store.reading() as db:
            sample = read_sample(db, live.name)
            logs = [version.log.name for version in read_versions(db, live.name)]
            if sample and not _delay(live):
                times = _latest_labelled(db, sample, 2 * labels)[-labels:]
                if not len(times):
                    return self.read(live, _start_of_latest(db, live.name, logs, until, labels))
                since = max(times[0], _start_of_latest(db, live.name, logs, times[-1], MAX_RECENT_ROWS))
                return self.read(live, since, times[-1])
            # The latest labels may be for rows that are not due yet, so the period grows until it has enough.
            rows = labels
            while True:
                since = _start_of_latest(db, live.name, logs, until, rows)
                history = self.read(live, since, until)
                enough = sum(each.has_label.sum() for each in history.versions) >= labels / 2
                if enough or not since or rows == MAX_RECENT_ROWS:
                    return history
                rows = min(8 * rows, MAX_RECENT_ROWS)

    def token(self, name: str) -> object:
        """A value that changes whenever more of an ensemble's rows may have a label, time aside."""
        with self.store.reading() as db:
            sample = read_sample(db, name)
            return sample and (sample.changes, sample.pending(True).count(db) and sample.rows)

    def mark_queued(self, name: str, keys: Keys) -> None:
        """Note that a label queue has handed out the rows with these `row_keys`.

        A queue picks the rows on which arms differ, so their labels would bias any other use.
        """
        if not (self.settings.outcome_days and len(keys)):
            return
        with self.store.writing() as db:
            sample = lock_sample(self.store, db, name)
            keys = sample.salted(keys)
            marks = new_entries(keys[sample.holds(keys)], db.scalar(sa.select(self.store.now)), 0)
            sample.queued.append(db, marks)
            sample.update(db, labels=sample.labels + len(marks), changes=sample.changes + 1)


def _common_classes(by_version: Sequence[Sequence[Label]]) -> list[Label]:
    """The classes of all these versions, each as the first of them spells it.

    Feedback is stored as the live version spells it, so a late label "1" must meet an earlier version's 1.
    """
    classes: list[Label] = []
    for own in by_version:
        known = Labels(classes)
        classes += [label for label in own if known.find(label) is None]
    known = Labels(classes)
    if all(len({*map(known.find, own)} - {None}) == len(own) for own in by_version):
        return classes
    # Some version tells two spellings apart, such as "a" and "A", so none can stand for another.
    return list(dict.fromkeys(chain(*by_version)))


def _decode_any(values: Floats, classes: Sequence[Label], spellings: Sequence[Label]) -> tuple[Floats, Mask]:
    """As `decode_labels`, for labels that were sent when a class was spelled otherwise, such as 1 for 1.0."""
    known = Labels(classes)
    labels, has_label = decode_labels(values, spellings)
    return np.array([known.find(label) for label in spellings])[labels], has_label


def _delay(live: Version) -> float:
    return float(live.ensemble.description.get("label_delay", 0))


def _read_period(
    db: sa.Connection, sample: Sample, version: RecordedVersion, since: float, until: float
) -> Records:
    records = version.log.read_period(db, since, until)
    times = np.ascontiguousarray(records["time"])
    wanted = (times >= since) & (times <= until)
    if sample.share < sample.swept_share:
        wanted &= sample.holds(records["key"])
    return records if wanted.all() else records.take(wanted.nonzero()[0])


def _join(
    db: sa.Connection, sample: Sample, keys: Keys, times: Floats, period: tuple[float, float], live: Version
) -> _Joined:
    """A label may belong to a prediction outside the period, so those that could take one are added."""
    (since, until), delay = period, _delay(live)
    predictions = Predictions(keys, times)
    # An id that was labelled before the period must not get the default when it is scored again.
    first = since - CLOCK_SKEW if live.ensemble.description.get("default_label") is None else 0
    labels = [read_labels(db, sample, trust, predictions.keys, first) for trust in (True, False)]
    attached = [predictions.attach(each, delay) for each in labels]
    others = [new_entries(keys[:0], 0, 0)]
    if until < math.inf:
        others.append(sample.predictions.find(db, predictions.keys, np.nextafter(until, math.inf)))
    unsure = np.concatenate([each.unsure for each in attached])
    if len(unsure) and sample.predictions.has_before(db, since):
        found = sample.predictions.find(db, unsure)
        others.append(found[found["time"] < since])
    if len(outside := np.concatenate(others)):
        times = np.concatenate([times, outside["time"]])
        predictions = Predictions(np.concatenate([keys, outside["key"]]), times)
        attached = [predictions.attach(each, delay) for each in labels]
    queued = predictions.marked(sample.queued.find_among_others(db, predictions.keys, since - CLOCK_SKEW))
    return _Joined(attached[0], attached[1], queued, predictions, times)


def _history(
    live: Version,
    sample: Sample,
    logs: list[tuple[RecordedVersion, Records]],
    joined: _Joined,
    now: float,
) -> History:
    own, delay = live.ensemble.classes, _delay(live)
    by_version = [own, *(version.classes or () for version, _ in logs)] if own else []
    classes, spellings = _common_classes(by_version), list(chain(*by_version))
    trusted = ~np.isnan(joined.trusted.values)
    untrusted = ~trusted & ~np.isnan(joined.untrusted.values)
    values, sent_at = joined.trusted.values, joined.trusted.times
    if untrusted.any():
        values = np.where(trusted, values, joined.untrusted.values)
        sent_at = np.where(trusted, sent_at, joined.untrusted.times)
    labels, has_label = _decode_any(values, classes, spellings) if own else decode_labels(values, None)
    due = joined.times <= now - delay if delay else np.ones(len(values), bool)
    repeated = due & joined.predictions.superseded(trusted | untrusted, due)
    queued = due & ~repeated & joined.queued
    counts = due & ~repeated & ~queued
    known_at, defaulted = np.maximum(sent_at, joined.times + delay), np.zeros(len(values), bool)
    if (default := live.ensemble.description.get("default_label")) is not None:
        # Any label rules out the default, even if it is no class of these versions.
        defaulted = ~trusted & ~untrusted
        labels = np.where(defaulted, classes.index(default) if own else default, labels)
        known_at = np.where(defaulted, joined.times + delay, known_at)
        has_label, trusted = has_label | defaulted, trusted | defaulted

    versions, start, other_task = [], 0, 0
    read = np.zeros(len(values), bool)
    for version, records in logs:
        span = slice(start, start := start + len(records))
        if bool(version.classes) != bool(own):
            other_task += len(records)
            continue
        read[span] = True
        rows = slice(None) if counts[span].all() else counts[span].nonzero()[0]
        places = np.array([*map(Labels(classes).find, version.classes or ()), -1])
        by_row: list[Any] = [each[span][rows] for each in (labels, has_label, trusted, known_at)]
        if counts[span].any():
            versions.append(VersionRows(version, take(records, rows), places, *by_row))
    masks = {"waiting": ~due, "repeated": repeated, "queued": queued}
    masks |= {"defaulted": defaulted & counts, "untrusted": untrusted & counts}
    tallies = {name: int(np.count_nonzero(mask & read)) for name, mask in masks.items()}
    return History(classes or None, versions, sample.share, other_task=other_task, **tallies)


def _start_of_latest(db: sa.Connection, ensemble: str, logs: list[str], until: float, rows: int) -> float:
    """A time from which these logs have at least so many records up to `until`, or else 0."""
    chunk = log_chunks.c
    query = sa.select(chunk.oldest, chunk.rows).where(
        chunk.ensemble == ensemble, chunk.log.in_(logs), chunk.newest <= until
    )
    since = until
    for oldest, count in db.execute(query.order_by(chunk.newest.desc()).limit(rows)).all():
        since, rows = min(since, oldest or 0), rows - count
        if rows <= 0:
            return since
    return 0


def _latest_labelled(db: sa.Connection, sample: Sample, count: int) -> Floats:
    """In order, when the predictions were made that the latest labels are for."""
    times = [np.empty(0)]
    for trusted in (True, False):
        log = SharedFeedback(sample.ensemble, trusted).log("label")
        start = _start_of_latest(db, log.ensemble, [log.name], math.inf, int(count / max(sample.share, 1e-3)))
        found = match(db, sample, np.concatenate(list(read_logs(db, [log], start))))
        entries = sample.predictions.find(db, found.items["key"][found.matched])
        attached = Predictions(entries["key"], entries["time"]).attach(found.items, 0)
        times.append(entries["time"][~np.isnan(attached.values)])
    return np.sort(np.concatenate(times))

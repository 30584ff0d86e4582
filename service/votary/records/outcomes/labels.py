"""Matches feedback to outcomes as it arrives, and keeps its labels beside them.

Only keys are compared, never labels, so that a reply cannot tell a caller what anybody else has sent.
"""

import math
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from votary.records.feedback_logs import CHUNKS_AT_ONCE
from votary.records.join import Mask, find_keys, matching, run_ends, sort_keys
from votary.records.keyed_log import new_entries
from votary.records.keys import Keys
from votary.records.log import Records
from votary.records.outcomes.sample import Sample
from votary.store import Store
from votary.store.record_tables import log_chunks

PENDING_SECONDS = 600
PENDING_SHARE = 1 / 32  # of the limit on outcomes' bytes, for each level of trust


@dataclass(frozen=True)
class Matches:
    """Items of feedback under their salted keys. One that matched has its prediction's key."""

    sample: Sample
    items: Records
    matched: Mask

    def store(self, db: sa.Connection, now: float, trusted: bool, max_bytes: int) -> None:
        """Keep the labels among the items."""
        has_label = ~np.isnan(self.items["value"])
        if not has_label.any():
            return
        sample = self.sample.locked(db)
        self.items["time"] = now
        pending, log = self.items[has_label & ~self.matched], sample.pending(trusted)
        aliases = pending["alias"]
        pending = pending[sample.holds(pending["key"]) | (sample.holds(aliases) & (aliases != 0))]
        _keep(db, sample, self.items[has_label & self.matched], trusted)
        if len(pending):
            most = int(PENDING_SHARE * max_bytes / pending.itemsize)
            # The oldest make room, since their predictions have had the most time to come.
            surplus, oldest = log.count(db) + len(pending) - most, [pending[:0]]
            while surplus > 0 and len(chunk := log.take_oldest(db, math.inf, 1)):
                surplus -= len(chunk)
                oldest.append(chunk)
            _settle(db, sample, trusted, np.concatenate(oldest))
            log.append(db, pending[max(0, len(pending) - most) :])


def match(db: sa.Connection, sample: Sample, sent: Records) -> Matches:
    """`sent` has plain keys. An item stands for its alias only if a prediction has that, and none its key."""
    items = sent.copy()
    items["key"] = sample.salted(sent["key"])
    matched = _are_predicted(db, sample, items["key"])
    (others,) = (~matched & (sent["alias"] != 0)).nonzero()
    aliases = items["alias"][others] = sample.salted(sent["alias"][others])
    respelled = others[found := _are_predicted(db, sample, aliases)]
    items["key"][respelled], matched[respelled] = aliases[found], True
    return Matches(sample, items, matched)


def read_labels(db: sa.Connection, sample: Sample, trusted: bool, keys: Keys, since: float) -> Records:
    """The labels for these sorted keys from `since` on, and perhaps others."""
    # Pending labels are read first, so that one which is just being settled is not missed.
    late = matching(sample.pending(trusted).read_whole(db), keys)
    found = sample.matched(trusted).find_among_others(db, keys, since)
    return (
        np.concatenate([found, new_entries(late["key"], late["time"], late["value"])]) if len(late) else found
    )


def settle_pending(store: Store, sample: Sample, until: float) -> None:
    """Of the labels that were pending by `until`, keep those whose predictions have come."""
    for trusted in (True, False):
        log, chunk = sample.pending(trusted), log_chunks.c
        overdue = sa.exists().where(
            chunk.ensemble == log.ensemble, chunk.log == log.name, chunk.oldest <= until
        )
        with store.reading() as db:
            due = db.scalar(sa.select(overdue))
        while due:
            with store.writing() as db:
                sample.locked(db)
                items = log.take_oldest(db, until, CHUNKS_AT_ONCE)
                _settle(db, sample, trusted, items)
            due = len(items) > 0


def _settle(db: sa.Connection, sample: Sample, trusted: bool, items: Records) -> None:
    """Of labels that were taken from the pending ones, keep those whose predictions have come."""
    if len(items):
        sample = sample.locked(db)
        known = sample.predictions.find(db, np.concatenate([items["key"], items["alias"]]))
        found = matching(items, np.sort(known["key"]))
        sample.matched(trusted).append(db, new_entries(found["key"], found["time"], found["value"]))
        sample.update(db, labels=sample.labels + len(found))


def _keep(db: sa.Connection, sample: Sample, items: Records, trusted: bool) -> None:
    """The items have one time, so only their order says which of a key's is the latest."""
    keys, rows = sort_keys(items["key"])
    items = items.take(np.sort(rows[run_ends(keys)]))
    sample.matched(trusted).append(db, new_entries(items["key"], items["time"], items["value"]))
    sample.update(db, labels=sample.labels + len(items), changes=sample.changes + 1)


def _are_predicted(db: sa.Connection, sample: Sample, keys: Keys) -> Mask:
    ordered, rows = sort_keys(keys)
    known = np.sort(sample.predictions.find(db, ordered[sample.holds(ordered)])["key"])
    found = np.empty(len(keys), bool)
    found[rows] = find_keys(known, ordered)[1]
    return found

"""Joins a log of answers to a log of feedback, by key.

Of several records with one key the first counts. Of several items of feedback the latest trusted one counts,
or else the latest. Records may have any layout that includes `key` and `time`.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.data.table import Floats, Indices
from votary.records.keys import Keys, class_hashes
from votary.records.log import Records

Mask = NDArray[np.bool_]

ROW_BITS = 24
MAX_ROWS = 10_000_000  # in one join; it must be below 2**ROW_BITS


class SentFeedback(NamedTuple):
    """Blocks of items, by their senders' trust."""

    trusted: Iterable[Records]
    untrusted: Iterable[Records]
    since: float  # Older items do not count.


class Joined(NamedTuple):
    """The arrays have one element for each record."""

    records: Records  # one for each key, oldest first
    values: Floats  # the feedback that counts, or NaN
    untrusted: Mask  # whether that value is from an untrusted sender
    replaced: int  # the records whose value took the place of a different one
    overruled: int  # those that kept a trusted value against a later, different, untrusted one
    repeated: int  # the records left out because an earlier one has their key
    unmatched: int  # the keys in the period's feedback that no record has


def join(records: Records, feedback: SentFeedback, period: tuple[float, float]) -> Joined:
    """`period` is when the records were made."""
    recorded = len(records)
    records = _by_time(records)
    keys, rows = sort_keys(records["key"])
    if not (first := run_starts(keys)).all():
        keys, rows = keys[first], rows[first]
        kept = np.zeros(recorded, bool)
        kept[rows] = True
        records, rows = take(records, kept.nonzero()[0]), (kept.cumsum() - 1)[rows]
    trusted = _latest(keys, feedback.trusted, feedback.since, period)
    others = _latest(keys, feedback.untrusted, feedback.since, period)
    has_trusted, disputed = ~np.isnan(trusted.values), _differ(trusted.values, others.values)
    overruled = disputed & (others.times > trusted.times)
    replaced = np.where(has_trusted, trusted.changed | (disputed & ~overruled), others.changed)
    values, untrusted = np.empty(len(keys)), np.zeros(len(keys), bool)
    values[rows] = np.where(has_trusted, trusted.values, others.values)
    untrusted[rows[~has_trusted & ~np.isnan(others.values)]] = True
    unmatched = np.sort(np.concatenate([keys[:0], *trusted.unmatched, *others.unmatched]))
    return Joined(
        records,
        values,
        untrusted,
        replaced=int(replaced.sum()),
        overruled=int(overruled.sum()),
        repeated=recorded - len(keys),
        unmatched=int(run_starts(unmatched).sum()),
    )


def matching(items: Records, keys: Keys) -> Records:
    """The items of feedback that are for one of these sorted keys, each under the key that it matches."""
    sent, rows, _, known = _match(items, keys)
    found = items.take(rows[known])
    found["key"] = sent[known]
    return found


def condense(items: Records) -> Records:
    """Only the items that a join needs: each key's latest, and the last one that had another value."""
    if len(items) < 2:
        return items
    items = _by_time(items)
    keys, rows = sort_keys(items["key"])
    needed = run_ends(keys)
    changes = _changes(keys, items["value"][rows])
    needed[changes[run_ends(keys[changes])]] = True
    return items if needed.all() else items.take(np.sort(rows[needed]))


def decode_labels(values: Floats, classes: Sequence[Label] | None) -> tuple[NDArray[Any], Mask]:
    """Joined values as indices in `classes`, or without classes as numbers; and which rows have a label."""
    if not classes:
        return values, ~np.isnan(values)
    hashes = class_hashes(classes)
    order = hashes.argsort()
    labels = order[np.minimum(hashes[order].searchsorted(values), len(order) - 1)]
    return labels, hashes[labels] == values


def take(records: Records, rows: Indices | slice) -> Records:
    """`records[rows]`, but faster: NumPy's `take` copies whole records, and indexing goes field by field."""
    return records[rows] if isinstance(rows, slice) else records.take(rows)


def sort_by_high_bits(hashes: Keys, rows: Indices) -> tuple[Keys, Indices]:
    """The hashes without their low `ROW_BITS`, sorted, and their rows. Equal ones keep the rows' order.

    Packing the row into the low bits lets a plain sort do this, which is several times as fast as argsort.
    """
    low = np.uint64(2**ROW_BITS - 1)
    packed = hashes & ~low | rows.view(np.uint64)
    packed.sort()
    return packed & ~low, (packed & low).view(np.intp)


def run_starts(ordered: NDArray[Any]) -> Mask:
    """Marks the first of each run of equal values."""
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def _by_time(records: Records) -> Records:
    times = np.ascontiguousarray(records["time"])
    return records if (times[1:] >= times[:-1]).all() else records.take(times.argsort(kind="stable"))


def sort_keys(keys: Keys) -> tuple[Keys, Indices]:
    """The keys in order, and their rows. Equal ones keep the rows' order."""
    keys, rows = np.ascontiguousarray(keys), np.arange(len(keys))
    if len(keys) <= 2**ROW_BITS:
        _, rows = sort_by_high_bits(keys, rows)
        keys = keys[rows]
    if (keys[1:] < keys[:-1]).any():
        order = keys.argsort(kind="stable")  # This is quick when nearly all are in place.
        keys, rows = keys[order], rows[order]
    return keys, rows


def run_ends(ordered: NDArray[Any]) -> Mask:
    return np.roll(run_starts(ordered), -1)


def _changes(keys: Keys, values: Floats) -> Indices:
    """Of items sorted by key and time, those that the next one of their key replaces with another value."""
    return np.flatnonzero((keys[:-1] == keys[1:]) & (values[:-1] != values[1:]))


def find_keys(keys: Keys, wanted: Keys) -> tuple[Indices, Mask]:
    """The place of each wanted key among the sorted `keys`, and whether it is there."""
    place = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return place, keys[place] == wanted if len(keys) else np.zeros(len(wanted), bool)


class _Matches(NamedTuple):
    """Items of feedback, sorted by the key that they stand for."""

    keys: Keys
    rows: Indices  # among the items
    places: Indices  # among the records' keys
    known: Mask  # whether a record has the key


def _match(items: Records, keys: Keys) -> _Matches:
    """An item stands for its alias only if a record has that, and none has its own key."""
    sent, rows = sort_keys(items["key"])
    places, known = find_keys(keys, sent)
    unknown = rows[~known]
    aliases, order = sort_keys(items["alias"][unknown])
    _, found = find_keys(keys, aliases)
    if (found := found & (aliases != 0)).any():
        respelled = items["key"].copy()
        respelled[unknown[order[found]]] = aliases[found]
        sent, rows = sort_keys(respelled)
        places, known = find_keys(keys, sent)
    return _Matches(sent, rows, places, known)


class _Latest(NamedTuple):
    """The feedback of one level of trust, for each of the records' sorted keys."""

    values: Floats  # NaN where there is none
    times: Floats
    changed: Mask  # whether another value was sent before
    unmatched: list[Keys]  # the keys that were sent in the period, and that no record has


def _latest(keys: Keys, feedback: Iterable[Records], since: float, period: tuple[float, float]) -> _Latest:
    latest = _Latest(np.full(len(keys), np.nan), np.full(len(keys), since), np.zeros(len(keys), bool), [])
    for block in feedback:
        block = _by_time(block)
        block = block[np.searchsorted(block["time"], since) :]
        sent, rows, places, known = _match(block, keys)
        at, values, last = block["time"][rows], block["value"][rows], run_ends(sent)
        latest.unmatched.append(sent[~known & (at >= period[0]) & (at <= period[1])])
        changes = _changes(sent, values)
        latest.changed[places[changes[known[changes]]]] = True
        last &= known
        places, at, values = places[last], at[last], values[last]
        latest.changed[places] |= _differ(latest.values[places], values)
        newer = at >= latest.times[places]
        latest.values[places[newer]], latest.times[places[newer]] = values[newer], at[newer]
    return latest


def _differ(one: Floats, other: Floats) -> Mask:
    """Where both have a value, and not the same one."""
    return (one < other) | (one > other)

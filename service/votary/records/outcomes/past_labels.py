"""Finds the labels of past decisions."""

from collections import defaultdict

import numpy as np
import sqlalchemy as sa

from ensembles.data.table import Floats
from votary.json_types import Json
from votary.records.feedback_logs import SharedFeedback
from votary.records.join import decode_labels, matching
from votary.records.keys import Keys, row_keys
from votary.records.log import Records, read_logs
from votary.records.outcomes.attach import CLOCK_SKEW, Predictions
from votary.records.outcomes.labels import read_labels
from votary.records.outcomes.sample import read_sample
from votary.records.outcomes.versions import read_versions
from votary.registry import Version
from votary.store import Store


def add_labels(store: Store, live: Version, recorded_id: str, decisions: list[Json]) -> None:
    """Give each of the decisions under one id its `label` and `label_trusted`, if a label has come for it."""
    delay, own = live.ensemble.description.get("label_delay", 0), live.ensemble.classes
    keys = row_keys([recorded_id], [decision["row"] for decision in decisions])
    times = np.array([decision["at"].timestamp() for decision in decisions])
    with store.reading() as db:
        classes = own and [*own, *(c for each in read_versions(db, live.name) for c in each.classes or ())]
        found = _among_outcomes(db, live.name, keys, times, delay) or _in_feedback(
            db, live.name, keys, times, delay
        )
    for trusted in (False, True):
        labels, has_label = decode_labels(found[trusted], classes)
        for place in has_label.nonzero()[0].tolist():
            label = classes[labels[place]] if classes else float(labels[place])
            decisions[place] |= {"label": label, "label_trusted": trusted}


def _among_outcomes(
    db: sa.Connection, name: str, keys: Keys, times: Floats, delay: float
) -> dict[bool, Floats] | None:
    """The labels by trust, if the decisions have outcomes. Those were timed a moment apart from them."""
    if not (sample := read_sample(db, name)):
        return None
    entries = sample.predictions.find(db, keys := sample.salted(keys))
    by_key = defaultdict(list)
    for place, key in enumerate(entries["key"].tolist()):
        by_key[key].append(place)
    if not by_key.keys() >= set(keys.tolist()):
        return None
    places = [np.array(by_key[key]) for key in keys.tolist()]
    nearest = [
        each[np.abs(entries["time"][each] - at).argmin()] for each, at in zip(places, times, strict=True)
    ]
    if np.abs(entries["time"][nearest] - times).max() > CLOCK_SKEW:
        return None
    predictions = Predictions(entries["key"], entries["time"])
    return {
        trusted: predictions.attach(read_labels(db, sample, trusted, predictions.keys, 0), delay).values[
            nearest
        ]
        for trusted in (True, False)
    }


def _in_feedback(db: sa.Connection, name: str, keys: Keys, times: Floats, delay: float) -> dict[bool, Floats]:
    """The same from a search of the unexpired feedback, for an id that the server chose or did not sample."""
    predictions = Predictions(keys, times)

    def sent(trusted: bool) -> Records:
        blocks = read_logs(db, SharedFeedback(name, trusted).logs("label"), times.min() - CLOCK_SKEW)
        return np.concatenate([matching(block, predictions.keys) for block in blocks])

    return {trusted: predictions.attach(sent(trusted), delay).values for trusted in (True, False)}

"""Finds the labels of past decisions."""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from ensembles.data.schema import Label
from ensembles.data.table import Floats
from votary.json_types import Json
from votary.records.feedback_logs import SharedFeedback
from votary.records.join import Mask, decode_labels, matching
from votary.records.keys import Keys, row_keys
from votary.records.log import Records, read_logs
from votary.records.outcomes.attach import CLOCK_SKEW, Predictions
from votary.records.outcomes.labels import read_labels
from votary.records.outcomes.sample import read_sample
from votary.records.outcomes.versions import read_versions
from votary.registry import Version
from votary.store import Store


def add_labels(
    store: Store,
    live: Version,
    recorded_id: str,
    decisions: list[Json],
    among: Sequence[tuple[Label, ...]] = (),
) -> None:
    """Give each of the decisions under one id its `label` and `label_trusted`, if a label has come for it.

    `among` has the classes of each one's version. By default they are the live version's.
    """
    delay, own = live.ensemble.description.get("label_delay", 0), live.ensemble.classes
    among = among or [tuple(own or ())] * len(decisions)
    keys = row_keys([recorded_id], [decision["row"] for decision in decisions])
    times = np.array([decision["at"].timestamp() for decision in decisions])
    with store.reading() as db:
        recorded = [each.classes for each in read_versions(db, live.name)]
        found, has_outcome = _among_outcomes(db, live.name, keys, times, delay)
        if not has_outcome.all():
            sent = _in_feedback(db, live.name, keys, times, delay)
            found = {trusted: np.where(has_outcome, found[trusted], sent[trusted]) for trusted in found}
    classes = [label for each in (own, *recorded, *dict.fromkeys(among)) for label in each or ()]
    for trusted in (False, True):
        labels, is_class = decode_labels(found[trusted], classes)
        for place in (~np.isnan(found[trusted])).nonzero()[0].tolist():
            if classes and is_class[place]:
                decisions[place] |= {"label": classes[labels[place]], "label_trusted": trusted}
            elif not among[place]:
                decisions[place] |= {"label": float(found[trusted][place]), "label_trusted": trusted}


def _among_outcomes(
    db: sa.Connection, name: str, keys: Keys, times: Floats, delay: float
) -> tuple[dict[bool, Floats], Mask]:
    """The labels by trust, and which decisions have an outcome. That was timed a moment apart from them."""
    found = {trusted: np.full(len(keys), np.nan) for trusted in (True, False)}
    if not (sample := read_sample(db, name)):
        return found, np.zeros(len(keys), bool)
    entries = sample.predictions.find(db, keys := sample.salted(keys))
    nearest = np.full(len(keys), -1)
    for place, (key, at) in enumerate(zip(keys, times, strict=True)):
        gaps = np.where(entries["key"] == key, np.abs(entries["time"] - at), np.inf)
        if gaps.min(initial=np.inf) <= CLOCK_SKEW:
            nearest[place] = gaps.argmin()
    predictions, has_outcome = Predictions(entries["key"], entries["time"]), nearest >= 0
    for trusted, values in found.items():
        attached = predictions.attach(read_labels(db, sample, trusted, predictions.keys, 0), delay)
        values[has_outcome] = attached.values[nearest[has_outcome]]
    return found, has_outcome


def _in_feedback(db: sa.Connection, name: str, keys: Keys, times: Floats, delay: float) -> dict[bool, Floats]:
    """The labels in the unexpired feedback, for an id that the server chose or did not sample."""
    predictions = Predictions(keys, times)

    def sent(trusted: bool) -> Records:
        blocks = read_logs(db, SharedFeedback(name, trusted).logs("label"), times.min() - CLOCK_SKEW)
        return np.concatenate([matching(block, predictions.keys) for block in blocks])

    return {trusted: predictions.attach(sent(trusted), delay).values for trusted in (True, False)}

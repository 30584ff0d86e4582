"""Expiry and the cap, in process on each database."""

import time
from functools import partial

import numpy as np
import pytest
import sqlalchemy as sa

from votary.errors import QuotaError
from votary.experiments.lifecycle import feedback_claims
from votary.experiments.plan import Plan
from votary.records.decisions import DAY
from votary.records.feedback import Feedback, FeedbackWriter
from votary.records.feedback_logs import FEEDBACK, FIRST_FEEDBACK, ITEMS_PER_RECORD, SharedFeedback
from votary.records.join import join
from votary.records.keys import row_keys
from votary.records.log import RecordLog
from votary.records.retention import delete_expired
from votary.settings import Settings
from votary.store.record_tables import log_chunks
from votary.store.tables import ensembles, experiments

PLAN = Plan(mode="shadow", metric="mae", salt="", arms=["control", "b"], margin=0, max_rows=1000)


class Shop:
    """An ensemble whose experiments and feedback are as old as a test says."""

    def __init__(self, store):
        self.store, self.claims = store, partial(feedback_claims, store)
        with store.writing() as db:
            db.execute(ensembles.insert().values(name="shop", revision=1, newest=1))

    def experiment(self, ids, days):
        began = time.time() - days * DAY
        row = {"ensemble": "shop", "name": str(began), "plan": PLAN.model_dump(), "arms": {}}
        records = PLAN.blank(len(ids))
        records["key"], records["time"] = keys(ids), began
        with self.store.writing() as db:
            number = db.scalar(
                experiments.insert().values(started_at=began, **row).returning(experiments.c.id)
            )
            PLAN.log("shop", number).append(db, records)
        return self.claims("shop")[0]

    def sent(self, labels, days, trusted=False, log=None):
        log = log or SharedFeedback("shop", trusted).log("label")
        items = np.zeros(len(labels), log.layout)
        items["key"], items["value"], items["time"] = (
            keys(labels),
            list(labels.values()),
            time.time() - days * DAY,
        )
        with self.store.writing() as db:
            log.append(db, items)

    def send(self, ids, max_items, trusted=False):
        feedback = Feedback(None, trusted=trusted)
        feedback.add({"id": list(ids), "label": [1.0] * len(ids)})
        FeedbackWriter(self.store, max_items * FEEDBACK.itemsize).save("shop", feedback)

    def expire(self, max_items=10**6):
        settings = Settings(feedback_days=30, feedback_bytes=max_items * FEEDBACK.itemsize)
        delete_expired(self.store, settings, self.claims)

    def joined(self, claim):
        with self.store.reading() as db:
            found = join(claim.records.read_whole(db), claim.feedback(db), (claim.started_at, np.inf))
        return found._replace(records=None, values=found.values.tolist(), untrusted=found.untrusted.tolist())

    def items(self):
        """How many items of feedback the database holds."""
        query = sa.select(log_chunks.c.rows).where(log_chunks.c.log.like("%label"))
        with self.store.reading() as db:
            return sum(db.scalars(query))


def keys(ids):
    return row_keys(list(map(str, ids)), [0] * len(ids))


@pytest.fixture
def shop(store):
    return Shop(store)


def test_feedback_expires_unless_it_labels_a_row_of_a_stored_experiment(shop):
    claim = shop.experiment("abcd", days=100)
    shop.sent({"a": 1, "b": 1, "c": 1, "junk": 1}, days=99, log=RecordLog("shop", "label", FIRST_FEEDBACK))
    shop.sent({"a": 2, "d": 2, "more junk": 2}, days=98, trusted=True)
    shop.sent({"b": 3, "d": 3}, days=97)
    shop.sent({"recent": 4}, days=29)
    before = shop.joined(claim)
    assert (before.values, before.untrusted) == ([2, 3, 1, 2], [False, True, True, False])
    assert (before.replaced, before.overruled, before.unmatched) == (2, 1, 3)
    shop.expire()
    assert shop.joined(claim) == before._replace(unmatched=1)
    assert shop.items() == 8

    shop.sent({"a": 5, "c": 5}, days=0)
    assert shop.joined(claim).values == [2, 3, 5, 2]
    with shop.store.writing() as db:
        claim.delete(db)
    assert shop.items() == 3


def test_each_experiment_keeps_the_labels_of_its_own_time(shop):
    first, second = shop.experiment("ab", days=100), shop.experiment("ab", days=60)
    shop.sent({"a": 1, "b": 1}, days=90)
    shop.sent({"a": 2}, days=50)
    shop.expire()
    assert shop.joined(first).values == [2, 1]
    np.testing.assert_equal(shop.joined(second).values, [2, np.nan])


def test_relabelling_for_ever_takes_bounded_room(shop):
    claim = shop.experiment("ab", days=100)
    for day in range(20):
        shop.sent({"a": day, "b": 7}, days=90 - day)
        shop.expire()
        assert shop.items() <= 2 * ITEMS_PER_RECORD
    found = shop.joined(claim)
    assert (found.values, found.replaced) == ([19, 7], 1)


def test_untrusted_feedback_at_the_cap_is_refused_and_crowds_out_nothing(shop):
    claim = shop.experiment([0, 1], days=1)
    shop.send([0], max_items=100, trusted=True)
    shop.send(range(1, 101), max_items=100)
    with pytest.raises(QuotaError, match=r"100 recent items of untrusted .* VOTARY_FEEDBACK_BYTES"):
        shop.send(["one more"], max_items=100)
    shop.send(range(200, 299), max_items=100, trusted=True)
    shop.expire(max_items=100)
    assert shop.items() == 200  # All are too recent to go, since their predictions may still be queued.
    assert shop.joined(claim).untrusted == [False, True]


def test_a_full_log_makes_room_from_its_oldest_unclaimed_feedback(shop):
    claim = shop.experiment([0, 1], days=20)
    shop.sent({"kept": 1}, days=15, trusted=True)
    for day in range(10):
        shop.sent(dict.fromkeys(range(10 * day, 10 * day + 10), 1), days=10 - day)
    shop.expire(max_items=100)
    found = shop.joined(claim)
    assert (found.values, found.unmatched) == ([1, 1], 1 + 20)
    shop.send(range(100, 180), max_items=100)


def test_an_item_that_a_request_repeats_is_stored_once(shop):
    shop.send(["same"] * 5000, max_items=100)
    assert shop.items() == 1

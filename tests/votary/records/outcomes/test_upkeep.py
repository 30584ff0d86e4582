"""The limits on outcomes' age and size, in process on each database."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sqlalchemy as sa

from tests.servers import people
from tests.votary.records.outcomes.shop import Shop, built
from votary.records import keyed_log
from votary.records.keys import row_keys
from votary.records.outcomes.sample import read_sample
from votary.records.retention import delete_expired
from votary.store.record_tables import OUTCOME_LOGS, log_chunks, outcome_versions

ROWS = people(1000, seed=1)
LIMIT = 300_000


def stored_bytes(shop):
    size = sa.select(sa.func.sum(sa.func.length(log_chunks.c.data)))
    with shop.store.reading() as db:
        return db.scalar(size.where(log_chunks.c.log.startswith(OUTCOME_LOGS))) or 0


def ids(day):
    return [f"{day}-{row}" for row in ROWS.index]


def test_past_the_limit_every_day_keeps_the_same_share_and_late_labels_find_it(store):
    shop, days = Shop(store, built(), outcome_bytes=LIMIT), range(80, 0, -10)
    for day in days:
        shop.predict(ROWS, ids(day), day)
        assert stored_bytes(shop) <= LIMIT
    receipts = [shop.label(ROWS.churn.set_axis(ids(day))) for day in days]
    assert LIMIT / 2 < stored_bytes(shop) <= LIMIT
    quality = shop.quality()
    counts = [period.labelled for period in quality.periods]
    assert counts == [period.rows for period in quality.periods] == [each.matched for each in receipts]
    assert counts == pytest.approx([quality.sampled * len(ROWS)] * len(days), abs=80)
    assert {cause.code for each in receipts for cause in each.unmatched} == {"not_sampled"}


def test_a_request_larger_than_the_limit_is_sampled_and_the_share_recovers(store):
    shop = Shop(store, built(), outcome_bytes=50_000)
    shop.predict(ROWS, days=89)
    assert 0 < stored_bytes(shop) <= 50_000
    assert shop.quality().sampled < 0.3
    for days in range(2, 6):
        shop.later(days)
    assert (stored_bytes(shop), shop.quality().sampled) == (0, 1)


def test_labels_that_are_sent_over_and_over_push_out_no_outcome(store):
    shop = Shop(store, built(), outcome_bytes=LIMIT)
    shop.predict(ROWS)
    for turn in range(12):
        shop.label(ROWS.churn, trusted=False)
        shop.label(ROWS.churn.set_axis(ids(turn)), trusted=False)
        shop.upkeep.run()
        assert stored_bytes(shop) <= LIMIT
    assert (shop.quality().labelled, shop.quality().sampled) == (len(ROWS), 1)


def test_labels_outlast_the_feedback_and_expire_with_their_outcomes(store):
    shop = Shop(store, built())
    shop.predict(ROWS, ids("old"), days=80)
    shop.label(ROWS.churn.set_axis(ids("old")), days=79)
    shop.serve(built())
    shop.predict(ROWS[:10], days=50)
    shop.label(ROWS.churn[:10], days=49)
    delete_expired(store, shop.settings, lambda name: [])
    assert [version.labelled for version in shop.quality().versions] == [1000, 10]
    shop.later(days=11)
    assert [version.labelled for version in shop.quality().versions] == [10]
    assert stored_bytes(shop) == 10 * (shop.history().versions[0].records.itemsize + 48)
    with store.reading() as db:
        assert db.scalars(sa.select(outcome_versions.c.number)).all() == [2]


def test_a_replica_with_outcomes_off_deletes_none(store):
    shop = Shop(store, built())
    shop.predict(ROWS)
    shop.label(ROWS.churn)
    shop.configure(outcome_days=0)
    shop.later(days=1)
    assert [each.code for each in shop.label(ROWS.churn[:10]).unmatched] == ["outcomes_off"]
    shop.configure()
    assert shop.quality().labelled == len(ROWS)


def test_a_retired_ensembles_outcomes_stay_until_they_expire(store):
    shop = Shop(store, built())
    shop.predict(ROWS)
    shop.label(ROWS.churn)
    with store.editing("shop") as catalog:
        catalog.set_live(None, "retire", {})
    shop.later(days=1)
    assert shop.quality().labelled == len(ROWS)
    shop.later(days=91)
    assert stored_bytes(shop) == 0


def test_a_sweep_that_was_cut_short_is_finished_without_thinning_further(store, monkeypatch):
    shop = Shop(store, built(), outcome_bytes=LIMIT)
    shop.predict(ROWS)
    shop.configure(outcome_bytes=LIMIT // 2)
    with monkeypatch.context() as patch:
        patch.setattr(type(shop.upkeep), "_sweep", lambda *_: None)
        shop.upkeep.run()
    before = shop.history()
    shop.upkeep.run()
    assert before.share == shop.history().share < 1
    assert np.array_equal(before.versions[0].records, shop.history().versions[0].records)
    assert stored_bytes(shop) < LIMIT / 3


def test_replicas_that_record_label_and_sweep_at_once_lose_nothing_in_the_sample(open_store, monkeypatch):
    monkeypatch.setattr(keyed_log, "NODE_ROWS", 100)
    shops = [Shop(open_store(), built(), outcome_bytes=LIMIT) for _ in range(3)]
    sent = [[f"{replica}-{turn}" for turn in range(4)] for replica in range(len(shops))]

    def work(shop, turns):
        for turn in turns:
            shop.predict(ROWS[:500], ids(turn)[:500])
            shop.label(ROWS.churn.set_axis(ids(turn))[:500])
            shop.upkeep.run()

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, shops, sent))
    with shops[0].store.reading() as db:
        sample = read_sample(db, "shop")
    keys = sample.salted(row_keys([each for turns in sent for turn in turns for each in ids(turn)[:500]], 0))
    quality = shops[0].quality()
    assert quality.labelled == quality.rows == sample.holds(keys).sum() < len(keys)

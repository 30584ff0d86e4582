"""What is recorded and how labels join it, in process on each database."""

import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import sqlalchemy as sa

from ensembles.data.from_frames import as_table
from ensembles.members.outputs import Outputs
from tests.servers import ROW, people
from tests.votary.records.outcomes.shop import CASCADE, DAY, Shop, build, built
from votary.records.feedback import Feedback
from votary.records.keys import row_keys
from votary.records.outcomes.intake import FeedbackIntake
from votary.records.outcomes.past_labels import add_labels
from votary.records.retention import delete_expired
from votary.store.record_tables import OUTCOME_LOGS, log_chunks, outcome_versions

ROWS = people(400, seed=1)
ONE = ROWS[:1]


@pytest.fixture
def shop(store):
    return Shop(store, built())


def labels_by_age(shop, **options):
    """The label of each labelled row, by its age in days."""
    found = [(each.version.classes, each.labelled()) for each in shop.history(**options).versions]
    return {
        round((time.time() - at) / DAY): classes[label]
        for classes, each in found
        for at, label in zip(each.times, each.labels, strict=True)
    }


@pytest.mark.parametrize("combiner", ["vote", CASCADE], ids=["vote", "cascade"])
def test_the_members_outputs_are_kept_as_the_combiner_read_them(store, combiner):
    shop = Shop(store, ensemble := build(combiner=combiner))
    shop.predict(ROWS, pieces=150)
    shop.label(ROWS.churn)
    (rows,) = shop.history().versions
    found, expected = rows.labelled(), ensemble.combine(Outputs(as_table(ensemble.schema, ROWS[list(ROW)])))
    ran = np.broadcast_to(expected.result.ran, found.votes.shape)
    assert ran.all() == (combiner == "vote")
    np.testing.assert_allclose(found.outputs, expected.panel.values, atol=1e-12)
    np.testing.assert_array_equal(found.votes[ran], expected.result.votes[ran])
    np.testing.assert_array_equal(found.answers, expected.result.predictions)
    np.testing.assert_array_equal(found.labels, ROWS.churn == "yes")


def test_outcomes_hold_no_input_and_no_plain_hash_of_an_id(shop):
    plain = row_keys([spelling.format(row) for row in ROWS.index for spelling in ("{}", "{}.0")], 0)
    shop.predict(ROWS[:200])
    shop.label(ROWS.churn)  # Half of these stay pending, under both spellings.
    shop.outcomes.mark_queued("shop", plain)
    with shop.store.reading() as db:
        chunks = sa.select(log_chunks.c.data).where(log_chunks.c.log.startswith(OUTCOME_LOGS))
        stored = b"".join(db.scalars(chunks))
        described = str(db.execute(outcome_versions.select()).all())
    assert not any(each.tobytes() in stored for each in (*plain, *ROWS.income.to_numpy()))
    assert "Oslo" not in described


def test_the_receipt_counts_matches_and_is_the_same_whatever_the_labels(shop):
    shop.predict(ROWS[:3])
    shop.label({0: "yes"})
    right, wrong = (
        shop.label({0: label, "1.0": "no", "never": "no"}, trusted=False) for label in ("yes", "no")
    )
    assert right == wrong
    assert (right.matched, [(each.code, each.items) for each in right.unmatched]) == (2, [("unknown_id", 1)])
    quality = shop.quality()
    assert (quality.labelled_by_class, quality.untrusted) == ({"no": 1, "yes": 1}, 1)
    assert shop.history().versions[0].trusted.sum() == 1


def test_a_label_that_overtakes_its_prediction_counts_for_good(shop):
    assert shop.label({"0.0": "yes", "never": "no"}).matched == 0
    token = shop.outcomes.token("shop")
    shop.predict(ONE)
    assert shop.outcomes.token("shop") != token
    assert labels_by_age(shop) == {0: "yes"}
    shop.later(days=0.1)
    assert labels_by_age(shop) == {0: "yes"}
    with shop.store.reading() as db:
        assert not db.scalars(sa.select(log_chunks.c.id).where(log_chunks.c.log.endswith("pending"))).all()


def test_feedback_waits_for_queued_outcomes_without_holding_a_connection(shop):
    def catch_up():
        assert shop.store.engine.pool.checkedout() == idle
        shop.predict(ONE)

    idle = shop.store.engine.pool.checkedout()
    shop.intake = FeedbackIntake(shop.store, shop.settings, catch_up)
    assert shop.label({0: "yes"}).matched == 1


def test_each_past_decision_has_its_label_from_its_outcome_or_else_from_the_feedback(shop):
    shop.predict(ONE, days=60)
    shop.label({0: "yes"}, days=59)
    delete_expired(shop.store, shop.settings, lambda name: [])
    decisions = [{"row": row, "at": datetime.now(UTC) - timedelta(60)} for row in (0, 1, 2)]
    feedback = Feedback(shop.live.ensemble.classes, trusted=False)
    feedback.add({"id": ["0"], "row": [1], "label": ["no"]})
    shop.intake.save("shop", feedback)
    add_labels(shop.store, shop.live, "0", decisions)
    assert [each.get("label") for each in decisions] == ["yes", "no", None]


def test_a_label_sent_twice_counts_once_and_a_correction_replaces_it(shop):
    shop.predict(ONE, days=3)
    for days, label in ((2, "yes"), (1, "yes"), (0, "no")):
        shop.label({0: label}, days)
    for _ in range(2):
        assert labels_by_age(shop) == {3: "no"}
        assert shop.history().versions[0].known_at == pytest.approx([time.time() - 2 * DAY], abs=600)
        shop.later(days=1)


def test_an_id_that_is_scored_again_has_each_label_on_the_prediction_before_it(shop):
    for days in (40, 30, 20, 10):
        shop.predict(ONE, days=days)
        shop.serve(built())
    shop.label({0: "yes"}, days=25)
    shop.label({0: "no"}, days=15)
    assert labels_by_age(shop) == {30: "yes", 20: "no"}
    assert (shop.quality().rows, shop.quality().repeated) == (2, 2)
    assert labels_by_age(shop, until=time.time() - 22 * DAY) == {30: "yes"}

    shop.serve(built(label_delay="12d"))
    assert labels_by_age(shop) == {40: "yes", 30: "no"}
    assert (shop.quality().waiting, shop.quality().repeated) == (1, 1)
    assert labels_by_age(shop, since=time.time() - 35 * DAY) == {30: "no"}


def test_the_default_label_waits_for_the_delay_and_spares_a_retry(store):
    shop = Shop(store, built(label_delay="10d", default_label="no"))
    for name, days in (("charged back", 21), ("charged back", 20), ("fine", 16), ("fine", 15), ("new", 5)):
        shop.predict(ONE, [name], days)
    shop.label({"charged back": "yes"}, days=19)
    assert labels_by_age(shop) == {20: "yes", 15: "no"}
    quality = shop.quality()
    assert (quality.rows, quality.defaulted, quality.repeated, quality.waiting) == (2, 1, 2, 1)


def test_an_id_that_was_labelled_before_the_period_gets_no_default_in_it(store):
    shop = Shop(store, built(label_delay="1d", default_label="no"))
    shop.predict(ONE, ["fraud"], days=20)
    shop.label({"fraud": "yes"}, days=18)
    shop.predict(ROWS[:2], ["fraud", "fine"], days=5)
    quality = shop.quality(since=time.time() - 10 * DAY)
    assert (quality.rows, quality.defaulted, quality.repeated) == (1, 1, 1)


@pytest.mark.parametrize("trusted", [True, False])
def test_a_label_of_a_class_that_no_version_of_the_period_has_is_not_taken_for_the_default(store, trusted):
    shop = Shop(store, built(label_delay="10d", default_label="no"))
    shop.predict(ROWS[:2], days=20)
    feedback = Feedback(("no", "yes"), trusted=trusted, other_classes=lambda: ["abuse"])
    feedback.add({"id": ["0"], "label": ["abuse"]})
    shop.intake.save("shop", feedback)
    quality = shop.quality()
    assert (quality.rows, quality.labelled, quality.defaulted) == (2, 1, 1)


def test_an_id_with_a_label_of_another_class_gets_no_default_when_it_is_scored_again(store):
    shop = Shop(store, built(label_delay="1d", default_label="no"))
    shop.predict(ONE, ["x"], days=20)
    feedback = Feedback(("no", "yes"), trusted=True, other_classes=lambda: ["abuse"])
    feedback.add({"id": ["x"], "label": ["abuse"]})
    store.now = shop.clock - 18 * DAY
    shop.intake.save("shop", feedback)
    store.now = shop.clock
    shop.predict(ONE, ["x"], days=5)
    quality = shop.quality(since=time.time() - 10 * DAY)
    assert (quality.defaulted, quality.repeated) == (0, 1)


def test_a_sweep_joins_labels_by_the_delay_of_a_live_version_that_has_answered_nothing(store):
    shop = Shop(store, built())
    for days, label in ((80, "yes"), (50, "no")):
        shop.predict(ONE, days=days)
        shop.label({0: label}, days - 35)
    shop.serve(built(label_delay="30d"))
    shop.later(days=1)
    assert labels_by_age(shop) == {80: "yes", 50: "no"}


def test_a_sweep_joins_labels_by_the_live_versions_delay_and_not_by_the_newest_ones(store):
    shop = Shop(store, built(label_delay="30d"))
    for days, label in ((80, "yes"), (50, "no")):
        shop.predict(ONE, days=days)
        shop.label({0: label}, days - 35)
    first = shop.live
    shop.serve(built())
    shop.predict(ONE, ["other"])
    with store.editing("shop") as catalog:
        catalog.set_live(first.number, "rollback", {})
    shop.live = first
    shop.later(days=1)
    assert labels_by_age(shop) == {80: "yes", 50: "no"}


def test_rows_that_a_queue_handed_out_stay_out(shop):
    shop.predict(ROWS[:10])
    for _ in range(2):
        shop.outcomes.mark_queued("shop", row_keys(["1", "2", "3"], 0))
    assert shop.label(ROWS.churn[:10]).matched == 10
    for _ in range(2):
        assert (shop.quality().labelled, shop.quality().queued) == (7, 3)
        shop.later(days=2)


@pytest.mark.parametrize("keys", [{}, {"label_delay": "20d"}])
def test_the_recent_period_is_that_of_the_latest_labels_however_late(store, keys):
    shop = Shop(store, built(**keys))
    for days in (60, 50, 40, 30, 2):
        shop.predict(ROWS, [f"{days}-{row}" for row in ROWS.index], days)
        if days >= 40:
            shop.label(ROWS.churn.add_prefix(f"{days}-"), days - 35)
    (rows,) = shop.outcomes.recent(shop.live, labels=100).versions
    ages = np.round((time.time() - rows.times[rows.has_label]) / DAY)
    assert (ages == 40).sum() == len(ROWS)
    assert keys or (ages == 40).all()

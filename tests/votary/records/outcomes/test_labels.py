from tests.servers import people
from tests.votary.records.outcomes.shop import Shop, built


def test_labels_that_keep_overtaking_their_predictions_all_count(store):
    """They are three times as many as may be pending, and come after labels that will never match."""
    shop, rows = Shop(store, built(), outcome_bytes=200 * 1024), people(600, seed=1)
    shop.label({f"unknown {each}": "no" for each in range(200)})
    for start in range(0, len(rows), 100):
        assert shop.label(rows.churn[start : start + 100]).matched == 0
        shop.predict(rows[start : start + 100])
    assert shop.quality().labelled == len(rows)


def test_of_too_many_unmatched_labels_in_one_request_the_latest_wait(store):
    shop, rows = Shop(store, built(), outcome_bytes=200 * 1024), people(10, seed=1)
    shop.label({f"unknown {each}": "no" for each in range(200)} | dict(rows.churn))
    shop.predict(rows)
    assert shop.quality().labelled == len(rows)

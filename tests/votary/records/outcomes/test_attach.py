import numpy as np
import pytest

from votary.records.keyed_log import new_entries
from votary.records.outcomes.attach import CLOCK_SKEW, Predictions


def owner(keys, times, key, sent, delay):
    """The prediction that a label belongs to, by the rule as it is written."""
    own = sorted((at, row) for row, at in enumerate(times) if keys[row] == key)
    for latest in (sent - delay, sent):
        if earlier := [row for at, row in own if at <= latest]:
            return earlier[-1]
    return own[0][1] if own and own[0][0] <= sent + CLOCK_SKEW else None


@pytest.mark.parametrize("seed", range(20))
def test_a_label_joins_its_latest_earlier_prediction_that_is_old_enough(seed):
    rng = np.random.default_rng(seed)
    ids, delay = rng.integers(0, 2**64, 30, np.uint64), (0, 200)[seed % 2]
    keys, times = rng.choice(ids[:25], 3 * seed), rng.uniform(0, 1000, 3 * seed)
    labels = new_entries(rng.choice(ids, 40), rng.uniform(0, 1000, 40), np.arange(40))
    values, first = np.full(len(keys), np.nan), np.full(len(keys), np.inf)
    for key, sent, value in np.sort(labels, order="time"):
        if (row := owner(keys, times, key, sent, delay)) is not None:
            values[row], first[row] = value, min(first[row], sent)
    predictions = Predictions(keys, times)
    found = predictions.attach(labels, delay)
    np.testing.assert_array_equal(found.values, values)
    np.testing.assert_array_equal(found.times, first)

    has_label, due, same = ~np.isnan(values), times < 800, keys[:, None] == keys
    others = (same & (has_label | (due & (times > times[:, None])))).any(axis=1)
    np.testing.assert_array_equal(predictions.superseded(has_label, due), ~has_label & others)
    before_a_mark = (keys[:, None] == labels["key"]) & (times[:, None] <= labels["time"] + CLOCK_SKEW)
    np.testing.assert_array_equal(predictions.marked(labels), before_a_mark.any(axis=1))

"""Which labelled rows a refit reads."""

import numpy as np
import pytest

from ensembles.combiners.latest_rows import in_order, latest_rows

SHARES = np.array([0.75, 0.25])


def mixed(count, rate):
    return (np.random.default_rng(0).random(count) < rate) * 1


@pytest.mark.parametrize("rate", [0.25, 0.01, 0.9])
def test_mixed_labels_all_count_whatever_their_shares_were_in_data(rate):
    latest = latest_rows(mixed(5000, rate), 1000, SHARES)
    assert (latest.rows.tolist(), latest.oldest, latest.is_full) == (list(range(4000, 5000)), 4000, True)


def test_a_long_run_counts_by_its_last_rows_wherever_it_lies():
    day = np.tile([1, 0, 1, 0, 0, 0, 0, 1], 50)
    rows = latest_rows(np.concatenate([day, np.zeros(2000, int), day]), 1000, SHARES).rows
    assert rows.tolist() == [*range(400), *range(2400 - 49, 2800)]


@pytest.mark.parametrize(("first", "then"), [(0, 1), (1, 0)])
def test_the_turn_of_a_sorted_stream_gives_no_rows_of_nearly_one_class(first, then):
    for count in range(60):
        labels = np.repeat([first, then], [1000, count])
        assert np.bincount(labels[latest_rows(labels, 1000, SHARES).rows], minlength=2).max() <= 49


def test_it_looks_back_only_so_far():
    latest = latest_rows(np.append(mixed(1000, 0.25), np.zeros(30_000, int)), 1000, SHARES)
    assert (len(latest.rows), latest.oldest, latest.is_full) == (0, 6000, True)


def test_requests_keep_their_order_and_any_stretch_of_one_is_a_fair_sample():
    times = np.repeat([2.0, 1.0, 3.0], [5000, 3, 1])
    order = in_order(times)
    assert sorted(order) == list(range(5004))
    assert (np.diff(times[order]) >= 0).all()
    assert np.histogram(order[-101:-1], 5, (0, 5000))[0] == pytest.approx(20, abs=3)

"""When `adapt` pauses, on seeded streams: soon under a bias, and hardly ever without one."""

import numpy as np
import pytest

from votary.quality.pauses import one_class, only_untrusted, unlike

TWO = ("no", "yes")


def traffic(count, seed, width=2, broken_from=None):
    """Labels and probabilities that go with them, until a broken member favours the last class."""
    random = np.random.default_rng(seed)
    labels = (random.random(count) < 0.24) * 1 if width == 2 else random.integers(width, size=count)
    scores = random.normal(size=(count, width)) + 2.5 * np.eye(width)[labels]
    if broken_from is not None:
        scores[broken_from:] = random.normal(size=(count - broken_from, width)) + np.eye(width)[-1]
    return labels, np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True), random


def pauses(labels, probabilities, has_label, ends):
    """Whether it is paused once each of these numbers of rows has been answered."""
    width = probabilities.shape[1]
    classes, shares = (TWO, [0.76, 0.24]) if width == 2 else (range(width), np.full(width, 1 / width))
    for end in ends:
        (rows,) = has_label[:end].nonzero()
        span = np.arange(rows[0], rows[-1] + 1)
        seen = probabilities[span]
        yield bool(
            one_class(labels[rows], rows, span[~has_label[span]], shares, classes)
            or unlike(span * 1.0, has_label[span], seen.argmax(axis=1), seen, classes)
        )


@pytest.mark.parametrize("width", [2, 26])
@pytest.mark.parametrize(("before", "after"), [(1, 1), (0.2, 0.2), (1, 0.1), (0.1, 0.9)])
def test_a_member_that_breaks_does_not_pause_it_whatever_fair_share_is_labelled(width, before, after):
    looks = []
    for seed in range(5):
        labels, probabilities, random = traffic(4000, seed, width, broken_from=2000)
        has_label = random.random(4000) < np.repeat([before, after], 2000)
        looks += pauses(labels, probabilities, has_label, range(400, 4001, 200))
    assert np.mean(looks) <= 0.02


@pytest.mark.parametrize(("shares", "within"), [((0, 1), 25), ((1, 0), 100), ((0.1, 1), 100)])
def test_labels_that_favour_a_class_pause_it_soon_and_for_good(shares, within):
    for seed in range(5):
        labels, probabilities, random = traffic(6000, seed)
        has_label = random.random(6000) < np.append(np.ones(2000), np.take(shares, labels[2000:]))
        first = has_label.nonzero()[0][2000 + within]
        assert all(pauses(labels, probabilities, has_label, range(first, 6000, 400)))


def test_a_request_that_is_sorted_by_class_does_not_hide_the_bias():
    answers = np.repeat([0, 1], [700, 300])
    has_label = (answers == 1) | (np.arange(1000) % 10 == 0)
    assert '"yes" makes up 81%' in unlike(np.zeros(1000), has_label, answers, None, TWO)


def test_labels_for_large_answers_alone_pause_a_regression():
    answers = np.random.default_rng(0).normal(size=1000)
    assert "a number over" in unlike(
        np.arange(1000.0), np.append(answers[:-1] > 0, True), answers, None, None
    )
    assert not unlike(np.arange(1000.0), np.arange(1000) % 3 == 0, answers, None, None)


def test_a_class_that_is_far_rarer_than_in_data_is_no_bias():
    labels = (np.random.default_rng(0).random(4000) < 0.01) * 1
    first = labels.argmax() + 1
    for end in range(max(first, 100), 4000, 10):
        assert not one_class(labels[:end], np.arange(end), np.arange(end), [0.5, 0.5], TWO)


def test_traffic_of_one_class_is_no_bias_where_its_rows_all_have_labels():
    labels = np.append(traffic(500, 0)[0], np.zeros(500, int))
    times, shares = np.arange(1000), [0.76, 0.24]
    assert not one_class(labels, times, times[:0], shares, TWO)
    assert not one_class(labels, times, times[::100], shares, TWO)
    assert "rows of every kind" in one_class(labels, times, times[::4], shares, TWO)
    assert "feedback still arrives" in one_class(labels, times, times[:0], shares, TWO, default="no")
    assert "once another class has labels" in one_class(labels[500:], times[500:], times[:0], shares, TWO)


def test_untrusted_labels_are_a_reason_only_once_the_trusted_ones_have_stopped():
    assert only_untrusted(np.empty(0), np.ones(1))
    assert not only_untrusted(np.empty(0), np.empty(0))
    assert not only_untrusted(np.arange(0, 1000, 100), np.arange(1000))
    assert only_untrusted(np.arange(100), np.arange(100, 130))

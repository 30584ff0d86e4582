"""How often a reader who keeps looking is misled. A report's history holds 60 earlier looks."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from benchmarks.trials import Trial, paired
from benchmarks.verdicts import MODES, SCENARIOS, false_winners, late_labels, median_labels

RUNS = 100


def first_winner(report):
    """After how many observations an interval first left out 0."""
    looks = report.arms["b"].history
    return next((look.observations for look in looks if look.interval[0] * look.interval[1] > 0), np.inf)


def misled(make, days=(10_000,), runs=RUNS):
    """The share of runs in which any look called a winner."""
    trials = (make(np.random.default_rng(seed)) for seed in range(runs))
    return np.mean([any(first_winner(trial.report(day)) < np.inf for day in days) for trial in trials])


def shadow(random):
    return Trial(*paired(random, 12_000))


def even_split(random):
    return Trial(*paired(random, 12_000), arm=random.integers(0, 2, 12_000), shares=[0.5, 0.5], centre=0.86)


def uneven_split(random):
    arm = (random.random(12_000) < 0.1).astype(int)
    return Trial(*paired(random, 12_000, 0.99, 0.99, 0.01), arm=arm, shares=[0.9, 0.1], centre=0.99)


def split_without_data(random):
    arm = (random.random(12_000) < 0.1).astype(int)
    return Trial(*paired(random, 12_000), arm=arm, shares=[0.9, 0.1])


def rare_large_losses(random):
    """One arm is a little off on every row, and the other as much in all, on one row in 500."""
    errors = np.stack([np.full(12_000, 0.2), 100.0 * (random.random(12_000) < 0.002)], 1)
    return Trial(errors, np.zeros(12_000), metric="mae", classes=None, range=(0, 100))


def recall_in_a_split(random):
    arm = (random.random(12_000) < 0.3).astype(int)
    return Trial(*paired(random, 12_000), arm=arm, shares=[0.7, 0.3], metric="recall", centre=0.86)


@pytest.mark.parametrize(
    "make", [shadow, even_split, uneven_split, split_without_data, rare_large_losses, recall_in_a_split]
)
def test_equal_arms_rarely_have_a_winner(make):
    assert misled(make) <= 0.05


@pytest.mark.parametrize("mode", ["shadow", "split"])
def test_many_rows_from_one_unit_do_not_make_a_winner(mode):
    def make(random, told=True):
        # A unit's rows all turn out alike, and a few units send most of them.
        answers, labels = paired(random, 1000, disagreement=0.2)
        units = (1000 * random.random(6000) ** 3).astype(int)
        split = {"arm": random.integers(0, 2, 1000)[units], "shares": [0.5, 0.5], "centre": 0.86}
        settings = {"units": units if told else None, "days": np.linspace(0, 30, 6000)}
        return Trial(answers[units], labels[units], **settings | (split if mode == "split" else {}))

    assert misled(make, days=(3, 10, 20, 30)) <= 0.05
    assert misled(lambda random: make(random, told=False), runs=20) > 0.5


# The tests above have these two scenarios without the queue.
REPEATED = set(product(["all labels", "busy units"], ["shadow", "split"]))


@pytest.mark.parametrize(("scenario", "mode"), sorted(set(product(SCENARIOS, MODES)) - REPEATED))
@pytest.mark.slow
def test_a_reader_who_keeps_looking_is_rarely_misled(scenario, mode):
    assert false_winners(SCENARIOS[scenario], mode, 100) < 0.05


def test_late_labels_do_not_make_a_winner_under_a_label_delay():
    assert false_winners(partial(late_labels, label_delay=90 * 86_400), "shadow", 60) < 0.05


def test_the_early_labels_of_that_trial_would_mislead():
    arm = late_labels(np.random.default_rng(0), "shadow").report(45).arms["b"]
    assert arm.interval[0] > 0
    assert arm.verdict == "withheld"
    assert "label_delay" in arm.reason


@pytest.mark.parametrize(("mode", "most"), [("shadow", 3900), ("queue", 170)])
@pytest.mark.slow
def test_a_point_of_accuracy_is_found_with_few_labels_in_half_of_the_runs(mode, most):
    assert median_labels(mode, 1500) <= most


def test_labels_for_a_random_tenth_of_the_rows_still_give_a_verdict():
    def verdict(random):
        lag = np.where(random.random(100_000) < 0.1, 0, np.inf)
        return Trial(*paired(random, 100_000, 0.86, 0.875), lag=lag).report().arms["b"].verdict

    assert {verdict(np.random.default_rng(seed)) for seed in range(10)} == {"better"}

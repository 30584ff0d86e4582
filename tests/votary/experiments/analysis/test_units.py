"""Observations while the shares change."""

import numpy as np
import pytest

from benchmarks.trials import Trial, paired

STEPS = np.array([0.01, 0.05, 0.25, 0.5])
STAGES = [[1 - share, share] for share in STEPS.tolist()]
CANARY = {"mode": "canary", "shares": STAGES[0], "stages": STAGES, "centre": 0.86}


def canary(random, rows, units=None, worse_by=0, **settings):
    """Accuracy falls from 95% to 55% as the share grows."""
    stage = np.arange(rows) * 4 // rows
    draws = random.random(rows) if units is None else random.random(units.max() + 1)[units]
    right = random.random((rows, 1)) < np.linspace(0.95, 0.55, rows)[:, None] - [0, worse_by]
    arm = (draws < STEPS[stage]).astype(int)
    return Trial(right, np.ones(rows, int), arm=arm, stage=stage, units=units, **CANARY | settings)


@pytest.mark.parametrize("population", [None, 3000], ids=["rows", "units that return"])
@pytest.mark.slow
def test_a_trend_does_not_pass_for_a_difference_while_the_shares_change(population):
    def arm(random):
        units = population and random.integers(0, population, 12_000)
        return canary(random, 12_000, units).report().arms["b"]

    arms = [arm(np.random.default_rng(seed)) for seed in range(100)]
    assert np.mean([bool({"better", "worse"} & set(each.first_reached)) for each in arms]) < 0.05
    assert np.mean([each.verdict == "withheld" for each in arms]) < 0.02
    assert np.mean([each.difference for each in arms]) == pytest.approx(0, abs=0.005)


def test_a_fixed_population_goes_on_telling_the_arms_apart_after_the_first_step():
    random = np.random.default_rng(0)
    arm = canary(random, 40_000, np.arange(40_000) % 2000, worse_by=0.05).report().arms["b"]
    assert arm.own_observations == pytest.approx(1000, abs=60)  # Each unit that moves counts once.
    assert arm.interval[0] < -0.05 < arm.interval[1] < 0


def test_a_canary_needs_only_to_be_no_worse_than_the_margin():
    random = np.random.default_rng(0)
    answers, labels = paired(random, 4000, 0.86, 0.88)
    settings = {"arm": random.integers(0, 2, 4000), "shares": [0.5, 0.5], "centre": 0.86, "margin": 0.04}
    assert Trial(answers, labels, **settings).report().arms["b"].verdict == "undecided"
    arm = Trial(answers, labels, mode="canary", stages=[[0.5, 0.5]], **settings).report().arms["b"]
    assert (arm.verdict, arm.interval[1] > 0.04) == ("equivalent", True)


def test_a_unit_counts_with_the_shares_of_its_first_row_until_its_arm_changes():
    stages = [[0.25, 0.25, 0.5], [0.75, 0.25, 0]]
    #        unit, stage, arm, right
    rows = [(1, 0, 1, 1), (2, 0, 2, 1), (1, 1, 1, 0), (2, 1, 0, 1), (3, 1, 0, 1)]
    units, stage, arm, right = np.transpose(rows)
    settings = {"shares": stages[0], "stages": stages, "centre": 0}
    found = Trial(np.tile(right, (3, 1)).T, [1] * 5, arm=arm, stage=stage, units=units, **settings).report()
    # Unit 1 gives 0.5 / 0.5 with a bound of 2, and unit 3 gives -1 / 0.75 with a bound of 4.
    expected = np.average([1, -4 / 3], weights=[1 / 2, 1 / 4])
    arm = found.arms["b"]
    assert (arm.observations, arm.own_observations, arm.counted) == (2, 1, 3)
    assert arm.difference == pytest.approx(expected)

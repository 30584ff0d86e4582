"""Quick, seeded versions of `python -m benchmarks WORKLOADS canary`."""

import numpy as np
import pytest

from benchmarks.automatic import World, estimated, plan_for, runs

pytestmark = pytest.mark.slow

CANARY = plan_for("canary")


def test_an_arm_that_is_ten_points_worse_costs_at_most_25_errors():
    done = runs(CANARY, world := World((-0.1,), rows=30_000), 20)
    assert np.mean([run.extra_errors for run in done]) <= 25
    assert np.mean([run.did("worse") for run in done]) >= 0.9
    assert_estimate_is_near_the_median(CANARY, world, done)


def test_an_arm_that_is_worse_by_the_margin_is_rarely_promoted():
    wide = CANARY.model_copy(update={"margin": 0.04})
    assert np.mean([run.promoted for run in runs(wide, World((-0.04,), rows=15_000), 25)]) < 0.05
    assert np.mean([run.promoted for run in runs(wide, World(rows=15_000), 10)]) >= 0.8


@pytest.mark.parametrize("hardships", [("rising", "busy"), ("late",)], ids=" and ".join)
def test_an_equal_arm_is_rarely_stopped_or_called_better(hardships):
    done = runs(CANARY, World(rows=10_000, **dict.fromkeys(hardships, True)), 25)
    assert np.mean([run.called_a_winner for run in done]) < 0.05
    assert np.mean([run.did("observations") for run in done]) >= 0.5


@pytest.mark.parametrize(("mode", "gain"), [("shadow", 0.02), ("queue", 0.02), ("split", 0.05)])
def test_the_estimate_is_within_a_factor_of_two_of_the_median(mode, gain):
    plan, world = plan_for(mode), World((gain,), rows=30_000)
    assert_estimate_is_near_the_median(plan, world, runs(plan, world, 15))


def assert_estimate_is_near_the_median(plan, world, done):
    assert 0.5 < estimated(plan, world).labels / np.median([run.labels for run in done]) < 2

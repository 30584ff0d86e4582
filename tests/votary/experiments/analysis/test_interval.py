import math

import numpy as np
import pytest
from scipy.optimize import brentq

from votary.experiments.analysis.interval import observations_needed, wealth_of


def interval(x, bounds=1.0, alpha=0.05, paired=True):
    low, high = wealth_of(x, x, bounds, np.array([len(x)])).interval(alpha, paired=paired)
    return float(low[0]), float(high[0])


def outcomes(n, wins, losses):
    return np.repeat([1.0, -1.0, 0.0], [wins, losses, n - wins - losses])


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((100, 0, 0), (-0.059982, 0.059982)),
        ((1000, 25, 15), (-0.010824, 0.031949)),
        ((5000, 125, 75), (0.000682, 0.019631)),
    ],
)
def test_intervals_match_the_reference_values(counts, expected):
    assert interval(outcomes(*counts)) == pytest.approx(expected, abs=5e-7)


def test_each_end_solves_its_equation_with_a_bound_for_each_observation():
    random, bets = np.random.default_rng(0), 0.8 / 2.0 ** np.arange(10)
    for _ in range(60):
        n, alpha = int(10 ** random.uniform(0, 4.5)), 10 ** random.uniform(-8, -0.3)
        bounds = 10 ** random.uniform(-3, 9) * random.choice([1, 5, 50], n)
        z = random.uniform(random.uniform(-1, 1), 1, n) * (random.random(n) < random.random())

        def end(z, alpha=alpha, bounds=bounds):
            sums = np.log1p(np.outer(bets, z)).sum(axis=1)
            u = brentq(lambda u: np.logaddexp.reduce(sums + bets * u) - math.log(20 / alpha), -1e9, 1e9)
            return u / (1 / bounds).sum()

        assert interval(z * bounds, bounds, alpha, paired=False) == pytest.approx(
            (-end(z), end(-z)), rel=1e-7
        )


def test_every_look_is_the_interval_of_its_own_observations():
    x, ends = np.random.default_rng(0).choice([-1.0, 0, 0, 0.5], 2000), np.array([1, 256, 257, 700, 2000])
    looks = np.transpose(wealth_of(x, x, 1.0, ends).interval(0.05, paired=True))
    assert looks == pytest.approx(np.array([interval(x[:end]) for end in ends]))


def test_the_forecast_is_about_where_the_interval_leaves_out_zero():
    needed = observations_needed(0.01, 0.04, 1, 0.01, 0.05, paired=True)
    before, after = (
        interval(outcomes(n, n // 40, 3 * n // 200)) for n in (int(0.8 * needed), int(1.2 * needed))
    )
    assert before[0] < 0 < after[0]
    assert observations_needed(0, 0.04, 1, 0, 0.05, paired=True) is None

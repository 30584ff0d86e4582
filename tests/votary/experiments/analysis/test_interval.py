import math

import numpy as np
import pytest
from scipy.optimize import brentq

from votary.experiments.analysis.interval import radius


@pytest.mark.parametrize(
    ("n", "total", "squares", "low", "high"),
    [
        (100, 0, 0, -0.073835, 0.073835),
        (1000, 10, 40, -0.015466, 0.035466),
        (5000, 50, 200, -0.000393, 0.020393),
    ],
)
def test_intervals_are_the_published_ones(n, total, squares, low, high):
    half = float(radius(n, squares, 1, 0.05))
    assert (total / n - half, total / n + half) == pytest.approx((low, high), abs=5e-7)


def test_the_radius_solves_its_equation_at_any_size():
    random = np.random.default_rng(0)
    bets = 0.8 / 2.0 ** np.arange(10)
    for _ in range(200):
        n, bound, alpha = (
            int(10 ** random.uniform(0, 7)),
            10 ** random.uniform(-3, 9),
            10 ** random.uniform(-8, -0.3),
        )
        scaled = n * random.random() ** 4

        def excess(u, scaled=scaled, alpha=alpha):
            terms = bets * u - (-np.log(1 - bets) - bets) * scaled
            return np.logaddexp.reduce(terms) - math.log(10 * 2 / alpha)

        expected = bound * brentq(excess, 0, 1e9) / n
        assert float(radius(n, scaled * bound**2, bound, alpha)) == pytest.approx(expected, rel=1e-7)

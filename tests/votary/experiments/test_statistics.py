import math
from collections import Counter

import numpy as np
import pytest
from scipy.optimize import brentq

from votary.experiments.plan import Plan
from votary.experiments.statistics import BROKEN_SPLIT, digests, draw, pick, radius, split_evidence


def cumulative(*shares):
    arms = [str(arm) for arm in range(len(shares))]
    plan = Plan(mode="split", metric="accuracy", salt="", arms=arms, shares=shares, margin=0, max_rows=1)
    return plan.cumulative_shares


def test_a_draw_is_the_published_one():
    assert draw("user-42", "exp-1") == 0.3567037630330452
    assert int(digests(["user-42"], "exp-1")[0]) >> 11 == 0.3567037630330452 * 2**53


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


def test_units_fall_into_arms_by_their_shares():
    shares = cumulative(0.7, 0, 0.2, 0.1)
    counts = Counter(pick(shares, draw(f"user-{i}", "salt")) for i in range(20_000))
    assert [counts[arm] / 20_000 for arm in range(4)] == pytest.approx([0.7, 0, 0.2, 0.1], abs=0.01)


def test_an_arm_of_share_zero_is_never_picked():
    assert pick(cumulative(*[0.1] * 10, 0), 1 - 2**-53) == 9
    assert pick(cumulative(0, 1), 0.0) == 1


def test_a_fair_split_is_not_called_broken_and_a_lopsided_one_is():
    random = np.random.default_rng(0)
    fair = [random.multinomial(50_000, [0.9, 0.1]).tolist() for _ in range(500)]
    assert max(split_evidence(counts, [0.9, 0.1]) for counts in fair) < BROKEN_SPLIT
    assert split_evidence([45_000, 4_400], [0.9, 0.1]) > BROKEN_SPLIT

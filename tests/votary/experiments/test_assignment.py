from collections import Counter

import pytest

from votary.experiments.assignment import draw, pick
from votary.experiments.plan import Plan
from votary.records.keys import digests


def cumulative(*shares):
    arms = [str(arm) for arm in range(len(shares))]
    plan = Plan(mode="split", metric="accuracy", salt="", arms=arms, shares=shares, margin=0, max_rows=1)
    return plan.cumulative_shares


def test_a_draw_is_the_published_one():
    assert draw("user-42", "exp-1") == 0.3567037630330452
    assert int(digests(["user-42"], "exp-1")[0]) >> 11 == 0.3567037630330452 * 2**53


def test_units_fall_into_arms_by_their_shares():
    shares = cumulative(0.7, 0, 0.2, 0.1)
    counts = Counter(pick(shares, draw(f"user-{i}", "salt")) for i in range(20_000))
    assert [counts[arm] / 20_000 for arm in range(4)] == pytest.approx([0.7, 0, 0.2, 0.1], abs=0.01)


def test_an_arm_of_share_zero_is_never_picked():
    assert pick(cumulative(*[0.1] * 10, 0), 1 - 2**-53) == 9
    assert pick(cumulative(0, 1), 0.0) == 1

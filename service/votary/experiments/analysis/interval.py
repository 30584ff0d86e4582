"""Compares one arm with control: the difference, a confidence sequence for it, and the verdict.

A confidence sequence holds at every sample size at once, so a verdict stays valid however often the report
is read. With several challengers, `alpha` is divided among them (the Bonferroni correction).
"""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import ArrayLike

from ensembles.data.table import Floats
from votary.experiments.analysis.dataset import Dataset
from votary.experiments.plan import Plan
from votary.records.join import Mask
from votary.replies import Look, Verdict

MAX_LOOKS = 60

# The confidence sequence is a mixture over these values of λ. Each penalty is the empirical-Bernstein
# ψ(λ) = -log(1 - λ) - λ.
BETS = 0.8 / 2.0 ** np.arange(10)
PENALTIES = -np.log1p(-BETS) - BETS


@dataclass
class Comparison:
    history: list[Look]  # The last look covers all observations.
    verdict: Verdict
    observations_needed: int | None  # roughly how many more observations a verdict will take


def compare(plan: Plan, data: Dataset, arm: int, scores: Floats, control: Floats) -> Comparison | None:
    """None if there is no observation yet.

    `scores` and `control` have the two arms' clipped scores for each labelled row, or NaN if one has none.
    """
    weights = data.labelled.weights
    heaviest = 1.0 if weights is None else float(weights.max(initial=1))
    if plan.shares is None:
        paired = scores - control
        x = data.observations.means(paired if weights is None else paired * weights)
        bound = plan.range[1] - plan.range[0]
    elif plan.shares[arm] and plan.shares[0]:
        share = plan.shares[arm] / (plan.shares[arm] + plan.shares[0])
        x, bound = _split_observations(
            plan, data, np.fmax(scores, control), data.labelled.records["arm"] == arm, share
        )
    else:
        return None
    times = data.labelled.records["time"][data.observations.first]
    if (absent := np.isnan(x)).any():
        x, times = x[~absent], times[~absent]
    return _judge(plan, x, times, bound * heaviest) if len(x) else None


def _split_observations(
    plan: Plan, data: Dataset, y: Floats, in_arm: Mask, share: float
) -> tuple[Floats, float]:
    """For a split, observations whose mean is the difference between the arms, and a bound on their size.

    This is inverse probability weighting: a centred score is divided by its arm's share, and negated for
    control. `share` is the challenger's share of the units that either arm gets.
    """
    low, high = plan.range
    observations, weights = data.observations, data.labelled.weights
    means = observations.means(y)
    centre: Floats | float
    if plan.centre is None:
        # Any centre that is known before an observation keeps the interval valid, and one near the mean
        # makes it narrow. Without a score on `data`, take the mean of the earlier observations.
        present = ~np.isnan(means)
        values = np.where(present, means, 0)
        centre = (values.cumsum() - values + (low + high) / 2) / (present.cumsum() - present + 1)
        reach = high - low
    else:
        centre = min(max(plan.centre, low), high)
        reach = max(centre - low, high - centre)
    if weights is None:
        centred = means - centre
    else:
        centred = observations.means(y * weights) - centre * observations.means(
            np.where(np.isnan(y), np.nan, weights)
        )
    return centred / np.where(in_arm[observations.first], share, share - 1), reach / min(share, 1 - share)


def _judge(plan: Plan, x: Floats, times: Floats, bound: float) -> Comparison:
    """`x` has the observations in order, none larger than `bound` in size, and `times` has their times."""
    alpha = plan.alpha / (len(plan.arms) - 1)
    ends = np.linspace(0, len(x), min(MAX_LOOKS, len(x)) + 1).round().astype(np.intp)
    n = ends[1:]
    squares = np.add.reduceat(x * x, ends[:-1]).cumsum()
    means = np.add.reduceat(x, ends[:-1]).cumsum() / n
    radii = radius(n, squares, bound, alpha)
    reached = np.maximum.accumulate(times[n - 1])
    history = [
        Look(at=datetime.fromtimestamp(at, UTC), observations=count, difference=m, interval=(m - r, m + r))
        for at, count, m, r in zip(reached.tolist(), n.tolist(), means.tolist(), radii.tolist(), strict=True)
    ]
    difference = history[-1].difference
    if radii[-1] < abs(difference):
        return Comparison(
            history, "better" if (difference > 0) == plan.row_metric.higher_is_better else "worse", None
        )
    if radii[-1] <= plan.margin - abs(difference):
        return Comparison(history, "equivalent", None)
    # Suppose that the difference and the variance stay as they are, and see when the interval would suffice.
    growth = 1.1 ** np.arange(1, 250)
    later = radius(len(x) * growth, squares[-1] * growth, bound, alpha)
    enough = growth[later < max(abs(difference), plan.margin - abs(difference))]
    return Comparison(history, "undecided", int(np.ceil(len(x) * (enough[0] - 1))) if len(enough) else None)


def radius(n: ArrayLike, squares: ArrayLike, bound: float, alpha: float) -> Floats:
    """Half the width of an empirical-Bernstein confidence sequence for the mean of n observations.

    `squares` is their sum of squares, and none exceeds `bound` in size. The interval holds at every n at
    once, with probability 1 - alpha.
    """
    penalty = PENALTIES * np.asarray(squares, float)[..., None] / bound**2
    goal = math.log(2 * len(BETS) / alpha)
    # Solve log sum exp(bet * u - penalty) = goal. That is convex and rising in u, so Newton's method
    # descends to the root from where the first term alone reaches the goal.
    u = ((goal + penalty) / BETS).min(axis=-1)
    for _ in range(8):
        terms = np.exp(BETS * u[..., None] - penalty - goal)
        total = terms.sum(axis=-1)
        u = u - np.log(total) * total / (terms @ BETS)
    return np.asarray(bound * u / np.asarray(n, float))

"""One arm against control: the difference, its interval, how that narrowed, and the verdict."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from votary.experiments.evidence import Evidence
from votary.experiments.metrics import Mask
from votary.experiments.plan import Plan
from votary.experiments.shapes import Look, Verdict
from votary.experiments.statistics import Floats, radius

MOST_LOOKS = 60


@dataclass
class Comparison:
    history: list[Look]  # the last is the present
    verdict: Verdict
    more: int | None  # roughly how many more observations a verdict will take


def compare(plan: Plan, evidence: Evidence, arm: int, scores: Floats, control: Floats) -> Comparison | None:
    """`scores` and `control` are for each labelled row, clipped to the range, and NaN where there is none."""
    weights = evidence.labelled.weights
    heaviest = 1.0 if weights is None else float(weights.max(initial=1))
    if plan.shares is None:
        paired = scores - control
        x = evidence.observations.means(paired if weights is None else paired * weights)
        bound = plan.range[1] - plan.range[0]
    elif plan.shares[arm] and plan.shares[0]:
        share = plan.shares[arm] / (plan.shares[arm] + plan.shares[0])
        x, bound = _split(
            plan, evidence, np.fmax(scores, control), evidence.labelled.records["arm"] == arm, share
        )
    else:
        return None
    times = evidence.labelled.records["time"][evidence.observations.first]
    if (absent := np.isnan(x)).any():
        x, times = x[~absent], times[~absent]
    return _judge(plan, x, times, bound * heaviest) if len(x) else None


def _split(plan: Plan, evidence: Evidence, y: Floats, in_arm: Mask, share: float) -> tuple[Floats, float]:
    """Observations whose mean is the difference between two arms that never saw the same unit."""
    low, high = plan.range
    observations, weights = evidence.observations, evidence.labelled.weights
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
        centred = observations.means(y * weights) - centre * observations.means(weights + 0 * y)
    return centred / np.where(in_arm[observations.first], share, share - 1), reach / min(share, 1 - share)


def _judge(plan: Plan, x: Floats, times: Floats, bound: float) -> Comparison:
    alpha = plan.alpha / (len(plan.arms) - 1)
    ends = np.linspace(0, len(x), min(MOST_LOOKS, len(x)) + 1).round().astype(np.intp)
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
        return Comparison(history, "better" if (difference > 0) == plan.higher_is_better else "worse", None)
    if radii[-1] <= plan.margin - abs(difference):
        return Comparison(history, "equivalent", None)
    # Suppose that the difference and the spread stay as they are, and see when the interval would suffice.
    growth = 1.1 ** np.arange(1, 250)
    later = radius(len(x) * growth, squares[-1] * growth, bound, alpha)
    enough = growth[later < max(abs(difference), plan.margin - abs(difference))]
    return Comparison(history, "undecided", int(np.ceil(len(x) * (enough[0] - 1))) if len(enough) else None)

"""Compares one arm with control: the difference, its interval at each look, and the verdicts it allows.

With several challengers, `alpha` is divided among them (the Bonferroni correction).
"""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from votary.experiments.analysis.evidence import Evidence
from votary.experiments.analysis.interval import GROWTH, wealth_of
from votary.experiments.plan import Plan
from votary.replies import Look, Verdict

MAX_LOOKS = 60


@dataclass
class Comparison:
    history: list[Look]  # The last look covers all observations.
    growth_needed: float | None  # roughly by what factor the observations must grow to give a verdict


def compare(plan: Plan, evidence: Evidence) -> Comparison:
    """There must be at least one observation."""
    alpha, paired, count = plan.alpha / (len(plan.arms) - 1), plan.mode == "shadow", len(evidence)
    ends = np.linspace(0, count, min(MAX_LOOKS, count) + 1).round().astype(np.intp)[1:]
    least, most = evidence.limits or (evidence.values, evidence.values)
    wealth = wealth_of(least, most, evidence.bounds, ends)
    means = (evidence.values / evidence.bounds).cumsum()[ends - 1] / wealth.size
    lows, highs = wealth.interval(alpha, paired=paired)
    reached = np.maximum.accumulate(evidence.times[ends - 1])
    history = [
        Look(at=datetime.fromtimestamp(at, UTC), observations=n, difference=mean, interval=(low, high))
        for at, n, mean, low, high in zip(
            *(each.tolist() for each in (reached, ends, means, lows, highs)), strict=True
        )
    ]
    later = claims(plan, *wealth.forecast().interval(alpha, paired=paired))
    enough = GROWTH[np.any(list(later.values()), axis=0)]
    return Comparison(history, float(enough[0]) if len(enough) else None)


def claims(plan: Plan, low: Any, high: Any) -> dict[Verdict, Any]:
    """For each verdict, strongest first, whether an interval supports it. The ends are numbers or arrays.

    A canary asks only that an arm is no worse than the margin, so there `equivalent` is one-sided.
    """
    least, most = (low, high) if plan.row_metric.higher_is_better else (-high, -low)
    ceiling = math.inf if plan.mode == "canary" else plan.margin
    return {"better": least > 0, "worse": most < 0, "equivalent": (least >= -plan.margin) & (most <= ceiling)}

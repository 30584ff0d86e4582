"""Roughly how many labels and rows an experiment will need, in each mode, before it starts.

It supposes that live rows are like those of `data`, and finds when the report's own interval would suffice.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ensembles.builds.scores import predictions_of
from ensembles.data.table import Floats
from ensembles.errors import quoted
from votary.experiments.actions import CANARY_STEPS
from votary.experiments.analysis.interval import observations_needed
from votary.experiments.label_queue.sampling import chances
from votary.experiments.plan import Plan
from votary.experiments.planning import default_margin
from votary.experiments.samples import Sample
from votary.experiments.standing import duration
from votary.replies import ArmEstimate, Estimate, Need

Count = Callable[[float], float | None]  # the observations for a verdict, given the arm's true gain


@dataclass(frozen=True)
class Spread:
    """How the scores vary from row to row. Differences are weighted as the metric weighs its rows."""

    gain: float | None  # the mean difference, positive if the arm is better; None without `data`
    control: float  # the mean square of control's centred score
    arm: float
    heaviest: float = 1  # the largest weight of a row
    differences: Floats | None = None
    chances: Floats | None = None  # each row's, to enter the label queue


def estimate(plan: Plan, samples: Iterable[tuple[str, Sample | None]], margin: float | None) -> Estimate:
    """`samples` has every challenger. `margin` is the one that was asked for, if any."""
    arms = {}
    for name, sample in samples:
        spread = _spread(plan, sample)
        gain = None if spread.gain is None else plan.row_metric.sign * spread.gain
        arms[name] = ArmEstimate(difference=gain, **_needs(plan, name, spread, margin))
    return Estimate(summary=_summary(plan, arms), arms=arms)


def _spread(plan: Plan, sample: Sample | None) -> Spread:
    metric = plan.row_metric
    if sample is None or plan.metric == "reward":
        widest = (plan.width / 2) ** 2  # No score within the range can vary more.
        return Spread(None, widest, widest)
    both = sample.control, sample.arm
    control, arm = (metric.row_scores(predictions_of(each), sample.labels).clip(*plan.range) for each in both)
    weights = metric.row_weights(sample.labels)
    weights = np.ones(len(arm)) if weights is None else weights
    centre = (control * weights).mean()
    differences = metric.sign * (arm - control) * weights
    probabilities = None
    if plan.needs_probabilities:
        probabilities = np.stack([np.asarray(each.probabilities) for each in both], axis=1)
    pair = Plan.model_validate(plan.model_dump() | {"arms": plan.arms[:2]})
    return Spread(
        float(differences.mean()),
        float(np.square((control - centre) * weights).mean()),
        float(np.square((arm - centre) * weights).mean()),
        float(weights.max(initial=1)),
        differences,
        chances(pair, np.stack([each.predictions for each in both], axis=1), probabilities),
    )


def _needs(plan: Plan, name: str, spread: Spread, margin: float | None) -> dict[str, Need]:
    usual, wide = (
        default_margin(plan, canary=canary) if margin is None else margin for canary in (False, True)
    )
    alpha = plan.alpha / (len(plan.arms) - 1)

    def need(count: Count, labelled: float = 1) -> Need:
        """`labelled` is the share of the rows that need a label."""
        found, equal = None if spread.gain is None else count(spread.gain), count(0)
        return Need(
            labels=_rounded(found, labelled),
            rows=_rounded(found),
            labels_if_equal=_rounded(equal, labelled),
            rows_if_equal=_rounded(equal),
        )

    def target(gain: float) -> float:
        return max(abs(gain), usual - abs(gain))

    def paired(square: float) -> Count:
        bound = plan.width * spread.heaviest
        return lambda gain: observations_needed(
            gain, max(square - gain**2, 0), bound, target(gain), alpha, paired=True
        )

    def split(gain: float) -> float | None:
        shares = (
            plan.shares if plan.mode == "split" and plan.shares else [1 / len(plan.arms)] * len(plan.arms)
        )
        own = shares[plan.arms.index(name)]
        found = own and _in_split(plan, spread, gain, own / (own + shares[0]), target(gain), alpha)
        return found / (own + shares[0]) if found else None

    needs = {"split": need(split), "canary": need(lambda gain: _in_canary(plan, spread, gain, wide))}
    if spread.differences is not None and spread.chances is not None:
        squares, queued = np.square(spread.differences), spread.chances
        needs["shadow"] = need(paired(float(squares.mean())))
        weighted = np.divide(squares, queued, out=np.zeros(len(queued)), where=queued > 0)
        needs["queue"] = need(paired(float(weighted.mean())), float(queued.mean()))
    return needs


def _in_split(
    plan: Plan, spread: Spread, gain: float, share: float, target: float, alpha: float
) -> int | None:
    low, high = plan.range
    reach = plan.width if plan.centre is None else min(max(plan.centre - low, high - plan.centre), plan.width)
    variance = spread.arm / share + spread.control / (1 - share) - gain**2
    bound = reach * spread.heaviest / min(share, 1 - share)
    return observations_needed(gain, max(variance, 0), bound, target, alpha, paired=False)


def _in_canary(plan: Plan, spread: Spread, gain: float, margin: float) -> float | None:
    """Each step gathers a part of the evidence: its rows, over those that its share would need alone."""
    rows, missing, own = 0.0, 1.0, 0
    ends = [observations for _, observations in CANARY_STEPS[1:]]
    for (share, _), end in zip(CANARY_STEPS, [*ends, None], strict=True):
        alone = _in_split(plan, spread, gain, share, max(gain + margin, -gain), plan.alpha) or math.inf
        lasts = math.inf if end is None else (end - own) / share
        if missing * alone <= lasts:
            return rows + missing * alone if math.isfinite(alone) else None
        rows, missing, own = rows + lasts, missing - lasts / alone, end or 0
    return None


def _rounded(rows: float | None, share: float = 1) -> int | None:
    """To two significant digits."""
    return None if rows is None else math.ceil(float(f"{rows * share:.2g}"))


def _summary(plan: Plan, arms: dict[str, ArmEstimate]) -> str:
    """For the plan's own mode, and the arm that will take longest."""
    mode = "queue" if plan.labels == "queue" else plan.mode
    needs: dict[str, Need] = {name: need for name, arm in arms.items() if (need := getattr(arm, mode))}
    known = {name: need for name, need in needs.items() if need.labels is not None}
    if known:
        name = max(known, key=lambda name: known[name].rows or 0)
        need, labels = known[name], known[name].labels
        among = f" among {need.rows:,} rows" if mode == "queue" else ", one for each row or unit"
        text = f"Going by `data`, a verdict on {quoted(name)} takes about {labels:,} labels{among}"
        if need.labels_if_equal not in (None, labels):
            text += f", or {need.labels_if_equal:,} if it is really equal to control"
    elif labels := max((need.labels_if_equal or 0 for need in needs.values()), default=0):
        text = f"With no scores on `data` to go by, a verdict on equal arms takes up to {labels:,} labels"
    elif needs:
        return "Equal arms would get no verdict with this `margin`."
    else:
        return "Without labelled `data`, the labels that it needs cannot be estimated. The report will say."
    if not plan.deadline:
        return f"{text}."
    seconds = max(plan.deadline - (plan.label_delay or 0), 1)
    daily = _rounded((labels or 0) * 86_400 / seconds)
    return f"{text}. Its deadline leaves {duration(seconds)} for that: {daily:,} labels a day."

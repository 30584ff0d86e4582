"""Roughly how many labels and rows an experiment will need, in each mode, before it starts.

It supposes that live rows are like those of `data`, and finds when the report's own interval would suffice.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ensembles.builds.scores import predictions_of
from ensembles.data.table import Floats
from ensembles.errors import quoted
from ensembles.metrics import class_means
from votary.experiments.actions import CANARY_STEPS, time_waiting
from votary.experiments.analysis.interval import observations_needed
from votary.experiments.label_queue.sampling import chances
from votary.experiments.plan import Plan
from votary.experiments.planning import default_margin
from votary.experiments.samples import Sample
from votary.experiments.standing import duration
from votary.replies import ArmEstimate, Estimate, Need

Count = Callable[[float], float | None]  # the observations for a verdict, given the arm's true gain
LEAST_CHANCE = 0.02  # below which a few rows would weigh too much
# With a lower chance, too few rows of a rare class are drawn for an interval that holds to first order.
RARE_SHARE, RARE_CHANCE = 0.05, 0.1


class Queued(NamedTuple):
    """The label queue's observations."""

    square: float  # their mean square
    bound: float
    share: float  # of the rows that are queued


@dataclass(frozen=True)
class Spread:
    """How the scores vary from row to row. Differences are weighted as the metric weighs its rows."""

    gain: float | None  # the mean difference, positive if the arm is better; None without `data`
    control: float  # the mean square of control's centred score
    arm: float
    heaviest: float = 1  # the largest weight of a row
    differences: Floats | None = None
    queued: Queued | None = None


def estimate(plan: Plan, samples: Iterable[tuple[str, Sample | None]], margin: float | None) -> Estimate:
    """`samples` has every challenger. `margin` is the one that was asked for, if any."""
    arms = {}
    for name, sample in samples:
        spread = _spread(plan, sample)
        gain = None if spread.gain is None else plan.row_metric.sign * spread.gain
        arms[name] = ArmEstimate(difference=gain, **_needs(plan, name, spread, margin))
    return Estimate(summary=_summary(plan, arms), arms=arms)


def least_chance(plan: Plan, samples: Iterable[Sample | None]) -> float:
    """For a macro average, the chance with which the queue should take a row that no arm disputes.

    Such rows show the classes' shares, and an error in a share matters as much as the arms differ on that
    class. In simulations, a chance of 1.5 times the typical difference took about the fewest labels.
    """
    typical = []
    for sample in filter(None, samples):
        gains = _class_gains(plan, sample)[list(plan.row_metric.macro_classes)]
        typical.append(float(np.sqrt(np.square(gains).mean())))
    has_rare_class = any(0 < share < RARE_SHARE for share in plan.class_shares or ())
    floor = RARE_CHANCE if has_rare_class and plan.metric == "balanced_accuracy" else LEAST_CHANCE
    return min(max(1.5 * max(typical), floor), 1) if typical else plan.least_chance


def _scores(plan: Plan, sample: Sample) -> list[Floats]:
    """Control's and the arm's."""
    both = predictions_of(sample.control), predictions_of(sample.arm)
    return [plan.row_metric.row_scores(each, sample.labels).clip(*plan.range) for each in both]


def _class_gains(plan: Plan, sample: Sample) -> Floats:
    (control, arm), counts = _scores(plan, sample), np.bincount(sample.labels, None, len(plan.classes or ()))
    return np.nan_to_num(class_means(arm - control, sample.labels, counts))


def _spread(plan: Plan, sample: Sample | None) -> Spread:
    metric = plan.row_metric
    if sample is None or plan.metric == "reward":
        widest = (plan.width / 2) ** 2  # No score within the range can vary more.
        return Spread(None, widest, widest)
    control, arm = _scores(plan, sample)
    weights = metric.row_weights(sample.labels)
    weights = np.ones(len(arm)) if weights is None else weights
    centre = (control * weights).mean()
    differences = metric.sign * (arm - control) * weights
    return Spread(
        float(differences.mean()),
        float(np.square((control - centre) * weights).mean()),
        float(np.square((arm - centre) * weights).mean()),
        float(weights.max(initial=1)),
        differences,
        _queued(plan, sample, differences, weights),
    )


def _queued(plan: Plan, sample: Sample, differences: Floats, weights: Floats) -> Queued:
    """This follows `Queue.evidence`."""
    pair, both = Plan.model_validate(plan.model_dump() | {"arms": plan.arms[:2]}), sample[:2]
    offset, bound = 0.0, plan.width * weights.max(initial=1)
    if plan.row_metric.macro_classes:
        if plan.labels != "queue":
            pair.least_chance = least_chance(plan, [sample])
        pulls, offset = weights * _class_gains(plan, sample)[sample.labels], float(differences.mean())
        differences, bound = differences - pulls, bound + abs(offset) + abs(pulls).max() / pair.least_chance
    probabilities = None
    if plan.needs_probabilities:
        probabilities = np.stack([np.asarray(each.probabilities) for each in both], axis=1)
    chance = chances(pair, np.stack([each.predictions for each in both], axis=1), probabilities)
    squares = np.divide(np.square(differences), chance, out=np.zeros(len(chance)), where=chance > 0)
    return Queued(float(squares.mean()) + offset**2, float(bound), float(chance.mean()))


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

    def paired(square: float, bound: float) -> Count:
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
    if spread.differences is not None and (queued := spread.queued):
        square = float(np.square(spread.differences).mean())
        needs["shadow"] = need(paired(square, plan.width * spread.heaviest))
        needs["queue"] = need(paired(queued.square, queued.bound), queued.share)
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
        if mode == "queue" and len(arms) > 1:
            text += ", besides those that the other arms ask for"
    elif labels := max((need.labels_if_equal or 0 for need in needs.values()), default=0):
        text = f"With no scores on `data` to go by, a verdict on equal arms takes up to {labels:,} labels"
    elif needs:
        return "Equal arms would get no verdict with this `margin`."
    else:
        return "Without labelled `data`, the labels that it needs cannot be estimated. The report will say."
    if not plan.deadline:
        return f"{text}."
    waiting = time_waiting(plan.mode, plan.label_delay)
    if (seconds := plan.deadline - waiting) <= 0:
        return (
            f"{text}. But it waits for `label_delay` at each share, so by its deadline it may have had only "
            f"a small one, which takes many more labels: give a deadline of over {duration(waiting)}."
        )
    daily = _rounded((labels or 0) * 86_400 / seconds)
    return f"{text}. Its deadline leaves {duration(seconds)} for that: {daily:,} labels a day."

"""Scores the members and the strategies on the same rows, and recommends one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.builds.assembly import check_combiner
from ensembles.builds.leaks.findings import find_leaks
from ensembles.builds.scores import member_predictions, metrics_of, predictions_of, result_to_score
from ensembles.combiners.combine import combine
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import FitData
from ensembles.compare.display import CURRENT, MAX_MEMBERS, ComparisonReport, number
from ensembles.compare.strategies import strategies
from ensembles.data.table import Floats
from ensembles.decisions.threshold import apply_threshold
from ensembles.definition.model import parse_combiner
from ensembles.definition.yaml_file import line_of
from ensembles.errors import BuildError, VotaryError, quoted
from ensembles.metrics import Z95, Estimate, Metric, ModelPredictions, class_costs, cost_metric, metric_named
from ensembles.result import Result

CASCADE_LIMITS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A member alone, or a combiner, with its score and its cost."""

    name: str
    combiner: dict[str, Any]
    estimate: Estimate
    cost: float  # microseconds a row, estimated from counts of operations
    member: int | None = None  # the member's index, if it is one member alone

    @property
    def line(self) -> str:
        """The line to paste into the definition."""
        if "from" in self.combiner:
            return "# Leave `combiner` out, so that the file's own is used."
        return line_of("combiner", self.combiner)


def compare(
    fit_data: FitData, current: CombinerOptions, wanted: object, progress: Callable[[str], None]
) -> ComparisonReport:
    """The report, as `votary compare --json` prints it.

    `wanted` is a metric's name, `{"cost": {CLASS: NUMBER, …}}`, or None for the task's default.
    """
    fit_data.require_labels("A comparison")
    metric = _metric(wanted, fit_data)
    members = _members(fit_data, metric)
    tried = strategies(not fit_data.roster.is_regression)
    if current.written() not in [options.written() for options in tried.values()]:
        tried = {CURRENT: current} | tried
    combined, skipped = [], {}
    for name, options in tried.items():
        progress(f"Trying {name}")
        try:
            result, cost = _evaluate(options, fit_data)
        except BuildError as error:
            skipped[name] = str(error)
            continue
        if estimate := metric.estimate(predictions_of(result), fit_data.truth):
            combined.append(Candidate(name, options.written(), estimate, cost))
    if not members + combined:
        raise VotaryError(f"{metric.name} cannot be measured on these rows and members. Pick another metric.")
    ranked = sorted(members + combined, key=lambda c: -metric.sign * c.estimate.score)
    shown = [c for c in ranked if c.member is not None][:MAX_MEMBERS]
    adds = _gains_from_members(fit_data, metric)

    def row(candidate: Candidate) -> dict[str, Any]:
        behind = candidate.estimate.minus(ranked[0].estimate)
        return {
            "name": candidate.name,
            "score": candidate.estimate.score,
            "margin": Z95 * candidate.estimate.standard_error,
            "difference": behind.score,
            "difference_margin": Z95 * behind.standard_error,
            "cost_us": candidate.cost,
            "line": candidate.line if candidate.member is None or candidate in shown else None,
            "current": candidate.combiner == current.written(),
        } | ({} if candidate.member is None else {"adds": adds[candidate.member]})

    progress("Measuring the members' diversity")
    return {
        "metric": metric.name,
        "higher_is_better": metric.higher_is_better,
        "rows": len(fit_data),
        "recommendation": _recommendation(members, combined, ranked[0], metric),
        "members": [row(c) for c in ranked if c.member is not None],
        "strategies": [row(c) for c in ranked if c.member is None],
        "skipped": skipped,
        "warnings": find_leaks(fit_data).warnings,
        "diversity": _diversity(fit_data, [c.member for c in shown if c.member is not None]),
        "cascade": _cascades(fit_data, metric),
    }


def _metric(wanted: object, fit_data: FitData) -> Metric:
    metrics, classes = metrics_of(fit_data), fit_data.roster.classes
    if wanted is None:
        return next(iter(metrics.values()))
    if classes and isinstance(wanted, dict) and list(wanted) == ["cost"]:
        return cost_metric(class_costs(wanted["cost"], classes, "unknown_metric"))
    try:
        return metric_named(wanted, metrics, classes)
    except VotaryError as error:
        costs = " Costs are written {cost: {CLASS: NUMBER, …}}." if classes else ""
        raise VotaryError(f"{error}{costs}", code=error.code) from None


def _evaluate(options: CombinerOptions, fit_data: FitData) -> tuple[Result, float]:
    """The combiner's answers, out of fold if it learns from labels, and its microseconds a row."""
    check_combiner(options, fit_data)
    combiner = options.learn(fit_data)
    result = combine(fit_data.roster, combiner, fit_data.threshold, fit_data.outputs).result
    costs = [member.cost for member in fit_data.roster.members]
    cost = np.atleast_2d(result.ran).mean(axis=0) @ costs + sum(model.cost for model in combiner.models)
    return result_to_score(options, fit_data, result), float(cost) / 1000


def _members(fit_data: FitData, metric: Metric) -> list[Candidate]:
    """Each member is scored as a vote that gives it all the weight, so its line builds what was scored."""
    roster, candidates = fit_data.roster, []
    for m, predictions in enumerate(member_predictions(fit_data)):
        alone: dict[str, Any] = {"kind": "vote"}
        if predictions.values is not None:
            soft = (
                apply_threshold(predictions.values, fit_data.threshold)
                if fit_data.threshold
                else predictions.values.argmax(axis=1)
            )
            # A member's `predict` may differ from its likeliest class. Only a hard vote reproduces that.
            own_rule = (
                metric.reads == "answers"
                and not fit_data.threshold
                and not np.array_equal(soft, predictions.answers)
            )
            if predictions.are_probabilities and not own_rule:
                predictions = predictions._replace(answers=soft)
            else:
                alone["voting"] = "hard"
                predictions = ModelPredictions(
                    predictions.answers, np.eye(roster.width)[predictions.answers], are_probabilities=False
                )
        alone["weights"] = dict.fromkeys(roster.names, 0) | {roster.names[m]: 1}
        if estimate := metric.estimate(predictions, fit_data.truth):
            candidates.append(Candidate(roster.names[m], alone, estimate, roster.members[m].cost / 1000, m))
    return candidates


def _recommendation(
    members: list[Candidate], combined: list[Candidate], best: Candidate, metric: Metric
) -> dict[str, Any]:
    """The cheapest choice within one standard error of both the best score and the best member."""
    best_member = max(members, key=lambda c: metric.sign * c.estimate.score, default=best)

    def is_near_best(candidate: Candidate) -> bool:
        gaps = (candidate.estimate.minus(other.estimate) for other in (best, best_member))
        return all(metric.sign * gap.score >= -gap.standard_error for gap in gaps)

    def cost_tier(candidate: Candidate, among: list[Candidate]) -> int:
        """Costs are rough estimates, so they are compared in factors of two below the highest."""
        return int(math.log2(candidate.cost / (max(c.cost for c in among) or 1.0) + 1e-9))

    if alone := [c for c in members if is_near_best(c)]:
        chosen = min(alone, key=lambda c: (cost_tier(c, alone), -metric.sign * c.estimate.score))
        verdict = f"Member {quoted(chosen.name)} alone is as good as any combination"
    else:
        # Strategies are listed simplest first, and `min` keeps the first of equals.
        chosen = min(filter(is_near_best, combined), key=lambda c: cost_tier(c, combined))
        verdict = "Keep the combiner as it is" if chosen.name == CURRENT else f"Use the {chosen.name}"
    sentence = f"{verdict}: {metric.name} {number(chosen.estimate.score)}"
    if chosen.member is None and members:
        sentence += (
            f", against {number(best_member.estimate.score)} for the best member, {quoted(best_member.name)}"
        )
    if chosen.estimate.score != best.estimate.score:
        sentence += (
            f". The best score, {number(best.estimate.score)} ({best.name}), is within the noise of it"
        )
    return {
        "name": chosen.name,
        "combiner": chosen.combiner,
        "line": chosen.line,
        "why": f"{sentence}.",
    }


def _gains_from_members(fit_data: FitData, metric: Metric) -> list[float | None]:
    """How much better the equal vote is with each member than without it."""
    soft = all(member.gives in ("probabilities", "numbers") for member in fit_data.roster.members)
    ballots = fit_data.panel.values if soft else fit_data.panel.one_hot_votes()

    def score(mean: Floats) -> float | None:
        answers = apply_threshold(mean, fit_data.threshold) if fit_data.threshold else mean.argmax(axis=1)
        predictions = (
            ModelPredictions(mean[:, 0]) if fit_data.roster.is_regression else ModelPredictions(answers, mean)
        )
        found = metric.score(predictions, fit_data.truth)
        return None if found is None else metric.sign * found

    total = ballots.sum(axis=0)
    whole = score(total / len(ballots))
    without = (score((total - own) / (len(ballots) - 1)) if len(ballots) > 1 else None for own in ballots)
    return [None if whole is None or rest is None else whole - rest for rest in without]


def _diversity(fit_data: FitData, members: list[int]) -> dict[str, Any]:
    """Disagreement is the share of rows with different votes, or the RMS difference of the numbers."""
    votes = fit_data.panel.votes()[:, members].T
    if fit_data.roster.is_regression:
        errors, apart = votes - fit_data.truth, [np.square(votes - own).mean(axis=1) ** 0.5 for own in votes]
    else:
        errors, apart = (votes != fit_data.truth) * 1.0, [(votes != own).mean(axis=1) for own in votes]
    with np.errstate(invalid="ignore", divide="ignore"):  # a member without errors correlates with nothing
        scaled = (errors - errors.mean(axis=1, keepdims=True)) / errors.std(axis=1, keepdims=True)
    correlations = (scaled @ scaled.T / len(fit_data)).tolist()
    return {
        "members": [fit_data.roster.names[m] for m in members],
        "disagreement": [row.tolist() for row in apart],
        "error_correlation": [[r if math.isfinite(r) else None for r in row] for row in correlations],
    }


def _cascades(fit_data: FitData, metric: Metric) -> list[dict[str, float]]:
    """A cascade's score and cost at each `max_disagreement` that there are enough rows to guarantee."""
    points = []
    for limit in CASCADE_LIMITS:
        try:
            result, cost = _evaluate(parse_combiner({"kind": "cascade", "max_disagreement": limit}), fit_data)
        except BuildError:
            continue
        full, _ = _evaluate(parse_combiner("vote"), fit_data)
        if estimate := metric.estimate(predictions_of(result), fit_data.truth):
            differs = float((result.predictions != full.predictions).mean())
            points.append(
                {"max_disagreement": limit, "disagreement": differs, "score": estimate.score, "cost_us": cost}
            )
    return points

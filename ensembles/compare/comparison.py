"""Scores the members and the strategies on the same rows, and recommends one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.builds.assembly import check
from ensembles.builds.scores import Guesses, member_guesses, out_of_fold
from ensembles.combiners.combine import combine
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import FitData
from ensembles.compare.metrics import Estimate, Metric, metric_for
from ensembles.compare.strategies import options_of, strategies
from ensembles.compare.tables import MOST_MEMBERS, number
from ensembles.data.table import Floats
from ensembles.decisions.threshold import apply_threshold
from ensembles.definition.yaml_file import line_of
from ensembles.errors import BuildError, VotaryError, quoted
from ensembles.result import Result

Z95 = 1.96
CASCADE_LIMITS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
CURRENT = "as defined"


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    combiner: dict[str, Any]
    estimate: Estimate
    cost: float  # counted microseconds a row
    member: int | None = None  # if it is one member alone

    @property
    def line(self) -> str:
        if "from" in self.combiner:
            return "# Leave `combiner` out, so that the file's own is used."
        return line_of("combiner", self.combiner)


def compare(
    fit_data: FitData, current: CombinerOptions, metric_name: str | None, progress: Callable[[str], None]
) -> dict[str, Any]:
    """The report, as `votary compare --json` prints it."""
    fit_data.require_labels("A comparison")
    metric = metric_for(metric_name, fit_data)
    members = _members(fit_data, metric)
    tried = strategies(not fit_data.roster.is_regression)
    if current.written() not in [options.written() for options in tried.values()]:
        tried = {CURRENT: current} | tried
    combined, skipped = [], {}
    for name, options in tried.items():
        progress(f"Trying {name}")
        try:
            result, cost = _tried(options, fit_data)
        except BuildError as error:
            skipped[name] = str(error)
            continue
        if estimate := metric.estimate(Guesses.of(result), fit_data):
            combined.append(Candidate(name, options.written(), estimate, cost))
    if not members + combined:
        raise VotaryError(f"{metric.name} cannot be measured on these rows and members. Pick another metric.")
    ranked = sorted(members + combined, key=lambda c: -metric.sign * c.estimate.score)
    shown = [c for c in ranked if c.member is not None][:MOST_MEMBERS]
    adds = _additions(fit_data, metric)

    def row(candidate: Candidate) -> dict[str, Any]:
        behind = candidate.estimate.minus(ranked[0].estimate)
        return {
            "name": candidate.name,
            "score": candidate.estimate.score,
            "margin": Z95 * candidate.estimate.error,
            "difference": behind.score,
            "difference_margin": Z95 * behind.error,
            "cost_us": candidate.cost,
            "line": candidate.line if candidate.member is None or candidate in shown else None,
            "current": candidate.combiner == current.written(),
        } | ({} if candidate.member is None else {"adds": adds[candidate.member]})

    progress("Measuring the members' diversity")
    return {
        "metric": metric.name,
        "higher_is_better": metric.sign > 0,
        "rows": len(fit_data),
        "recommendation": _recommendation(members, combined, ranked[0], metric),
        "members": [row(c) for c in ranked if c.member is not None],
        "strategies": [row(c) for c in ranked if c.member is None],
        "skipped": skipped,
        "diversity": _diversity(fit_data, [c.member for c in shown if c.member is not None]),
        "cascade": _cascades(fit_data, metric),
    }


def _tried(options: CombinerOptions, fit_data: FitData) -> tuple[Result, float]:
    check(options, fit_data)
    combiner = options.learn(fit_data)
    result = combine(fit_data.roster, combiner, fit_data.threshold, fit_data.outputs).result
    costs = [member.cost for member in fit_data.roster.members]
    cost = np.atleast_2d(result.ran).mean(axis=0) @ costs + sum(model.cost for model in combiner.models)
    fair = out_of_fold(options, fit_data) if options.learns and options.reads_labels else result
    return fair, float(cost) / 1000


def _members(fit_data: FitData, metric: Metric) -> list[Candidate]:
    """Each is scored as the vote in which it alone has weight would answer."""
    roster, candidates = fit_data.roster, []
    for m, guesses in enumerate(member_guesses(fit_data)):
        alone: dict[str, Any] = {"kind": "vote"}
        if guesses.values is not None:
            soft = (
                apply_threshold(guesses.values, fit_data.threshold)
                if fit_data.threshold
                else guesses.values.argmax(axis=1)
            )
            own_rule = (
                metric.on_labels and not fit_data.threshold and not np.array_equal(soft, guesses.answers)
            )
            if guesses.calibrated and not own_rule:
                guesses = guesses._replace(answers=soft)
            else:
                alone["voting"] = "hard"
                guesses = Guesses(guesses.answers, np.eye(roster.width)[guesses.answers], calibrated=False)
        alone["weights"] = dict.fromkeys(roster.names, 0) | {roster.names[m]: 1}
        if estimate := metric.estimate(guesses, fit_data):
            candidates.append(Candidate(roster.names[m], alone, estimate, roster.members[m].cost / 1000, m))
    return candidates


def _recommendation(
    members: list[Candidate], combined: list[Candidate], best: Candidate, metric: Metric
) -> dict[str, Any]:
    """The simplest and cheapest choice within one standard error of the best, and of the best member."""
    leader = max(members, key=lambda c: metric.sign * c.estimate.score, default=best)

    def keeps_up(candidate: Candidate) -> bool:
        gaps = (candidate.estimate.minus(other.estimate) for other in (best, leader))
        return all(metric.sign * gap.score >= -gap.error for gap in gaps)

    def dearness(candidate: Candidate, among: list[Candidate]) -> int:
        """Costs are only counted, so those within a factor of two of the dearest count as equal."""
        return int(math.log2(candidate.cost / (max(c.cost for c in among) or 1.0) + 1e-9))

    if alone := [c for c in members if keeps_up(c)]:
        chosen = min(alone, key=lambda c: (dearness(c, alone), -metric.sign * c.estimate.score))
        verdict = f"Member {quoted(chosen.name)} alone is as good as any combination"
    else:
        chosen = min(filter(keeps_up, combined), key=lambda c: dearness(c, combined))  # simplest first
        verdict = "Keep the combiner as it is" if chosen.name == CURRENT else f"Use the {chosen.name}"
    sentence = f"{verdict}: {metric.name} {number(chosen.estimate.score)}"
    if chosen.member is None and members:
        sentence += f", against {number(leader.estimate.score)} for the best member, {quoted(leader.name)}"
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


def _additions(fit_data: FitData, metric: Metric) -> list[float | None]:
    """How much better the equal vote is with each member than without it."""
    soft = all(member.gives in ("probabilities", "numbers") for member in fit_data.roster.members)
    ballots = fit_data.panel.values if soft else fit_data.panel.marks()

    def score(mean: Floats) -> float | None:
        answers = apply_threshold(mean, fit_data.threshold) if fit_data.threshold else mean.argmax(axis=1)
        guesses = Guesses(answers, mean) if fit_data.roster.classes else Guesses(mean[:, 0], None)
        estimate = metric.estimate(guesses, fit_data)
        return estimate and metric.sign * estimate.score

    total = ballots.sum(axis=0)
    whole = score(total / len(ballots))
    without = (score((total - own) / (len(ballots) - 1)) if len(ballots) > 1 else None for own in ballots)
    return [None if whole is None or rest is None else whole - rest for rest in without]


def _diversity(fit_data: FitData, members: list[int]) -> dict[str, Any]:
    """Disagreement is the share of rows with different votes, or the RMS difference of the numbers."""
    votes = fit_data.panel.votes()[:, members].T
    if fit_data.roster.classes:
        errors, apart = (votes != fit_data.truth) * 1.0, [(votes != own).mean(axis=1) for own in votes]
    else:
        errors, apart = votes - fit_data.truth, [np.square(votes - own).mean(axis=1) ** 0.5 for own in votes]
    with np.errstate(invalid="ignore", divide="ignore"):  # a member without errors correlates with nothing
        scaled = (errors - errors.mean(axis=1, keepdims=True)) / errors.std(axis=1, keepdims=True)
    correlations = (scaled @ scaled.T / len(fit_data)).tolist()
    return {
        "members": [fit_data.roster.names[m] for m in members],
        "disagreement": [row.tolist() for row in apart],
        "error_correlation": [[r if math.isfinite(r) else None for r in row] for row in correlations],
    }


def _cascades(fit_data: FitData, metric: Metric) -> list[dict[str, float]]:
    """A cascade's trade-off, at each limit that these rows can certify."""
    points = []
    for limit in CASCADE_LIMITS:
        try:
            result, cost = _tried(options_of({"kind": "cascade", "max_disagreement": limit}), fit_data)
        except BuildError:
            continue
        full, _ = _tried(options_of("vote"), fit_data)
        if estimate := metric.estimate(Guesses.of(result), fit_data):
            differs = float((result.predictions != full.predictions).mean())
            points.append(
                {"max_disagreement": limit, "disagreement": differs, "score": estimate.score, "cost_us": cost}
            )
    return points

"""The rule by which `votary compare`, a backtest and `votary train` choose a combiner."""

import math
from collections.abc import Mapping

from ensembles.builds.builder import silent
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import FitData
from ensembles.compare.candidates import Candidate, Candidates, Folds, Validation
from ensembles.compare.display import CURRENT, number
from ensembles.compare.strategies import strategies
from ensembles.errors import quoted
from ensembles.metrics import Metric


def recommend(
    fit_data: FitData,
    metric: object = None,
    *,
    tried: Mapping[str, CombinerOptions] | None = None,
    folds: Folds | None = None,
) -> Candidate:
    """What `compare` recommends, without the rest of its report."""
    validation = Validation.of(fit_data, metric, folds)
    found = validation.candidates(tried or strategies(not fit_data.roster.is_regression), silent)
    return choose(found, validation.metric)


def best_of(candidates: list[Candidate], metric: Metric) -> Candidate:
    return max(candidates, key=lambda c: metric.sign * c.estimate.score)


def choose(found: Candidates, metric: Metric) -> Candidate:
    """The cheapest choice within one standard error of both the best score and the best member."""
    members, combined, _ = found
    best = best_of(members + combined, metric)
    best_member = best_of(members or [best], metric)

    def is_near_best(candidate: Candidate) -> bool:
        gaps = (candidate.estimate.minus(other.estimate) for other in (best, best_member))
        return all(metric.sign * gap.score >= -gap.standard_error for gap in gaps)

    def cost_tier(candidate: Candidate, among: list[Candidate]) -> int:
        """Costs are rough estimates, so they are compared in factors of two below the highest."""
        return int(math.log2(candidate.cost / (max(c.cost for c in among) or 1.0) + 1e-9))

    if alone := [c for c in members if is_near_best(c)]:
        return min(alone, key=lambda c: (cost_tier(c, alone), -metric.sign * c.estimate.score))
    # Strategies are listed simplest first, and `min` keeps the first of equals.
    return min(filter(is_near_best, combined), key=lambda c: cost_tier(c, combined))


def reason(chosen: Candidate, found: Candidates, metric: Metric) -> str:
    members, best = found.members, best_of(found.members + found.strategies, metric)
    best_member = best_of(members or [best], metric)
    verdict = "Keep the combiner as it is" if chosen.name == CURRENT else f"Use the {chosen.name}"
    if chosen.member is not None:
        verdict = f"Member {quoted(chosen.name)} alone is as good as any combination"
    sentence = f"{verdict}: {metric.name} {number(chosen.estimate.score)}"
    if chosen.member is None and members:
        sentence += (
            f", against {number(best_member.estimate.score)} for the best member, {quoted(best_member.name)}"
        )
    if chosen.estimate.score != best.estimate.score:
        sentence += (
            f". The best score, {number(best.estimate.score)} ({best.name}), is within the noise of it"
        )
    return f"{sentence}."

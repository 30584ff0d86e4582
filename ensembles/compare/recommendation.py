"""The rule by which `votary compare`, a backtest and `votary train` choose a combiner.

Of twenty candidates, one usually leads the default by luck, and then does worse on new rows. So a small lead
counts only if the squared error confirms it. That is the Brier score for classes, which uses every row's
probabilities and so is far less noisy than a count of right answers.
"""

import math
from collections.abc import Mapping

from ensembles.builds.builder import silent
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import FitData
from ensembles.compare.candidates import Candidate, Candidates, Folds, Validation
from ensembles.compare.display import CURRENT, number
from ensembles.compare.strategies import strategies
from ensembles.errors import quoted
from ensembles.metrics import Estimate, Metric

# Leads, in standard errors of the difference on the same rows.
CLEAR = 3.0  # in the metric, enough by itself
LIKELY = 0.5  # in the metric, enough together with
CONFIRMED = 1.5  # this lead in squared error
NEAR = 0.5  # A simpler choice may be this far behind the best.
SMALLEST_ERROR = 1e-300  # stands in for the standard error of a gap that is the same on every row


def recommend(
    fit_data: FitData,
    metric: object = None,
    *,
    tried: Mapping[str, CombinerOptions] | None = None,
    folds: Folds | None = None,
) -> Candidate:
    """What `compare` recommends, without the rest of its report. The first of `tried` is the default."""
    validation = Validation.of(fit_data, metric, folds)
    found = validation.candidates(tried or strategies(not fit_data.roster.is_regression), silent)
    return choose(found, validation.metric)


def choose(found: Candidates, metric: Metric) -> Candidate:
    """The simplest of the best choices that beat the default, or the default if none is shown to."""
    default = _default(found, metric)
    better = [c for c in found.members + found.strategies if _beats(c, default, metric)]
    if not better:
        return default
    best = _best(better, metric)
    near = [c for c in better if all(lead >= -NEAR for lead in _leads(c, best, metric) if lead is not None)]
    if alone := [c for c in near if c.member is not None]:
        return min(alone, key=lambda c: (_cost_tier(c, alone), -metric.sign * c.estimate.score))
    # Strategies are listed simplest first, and `min` keeps the first of equals.
    return min(near, key=lambda c: _cost_tier(c, found.strategies))


def reason(chosen: Candidate, found: Candidates, metric: Metric, live: Candidate | None) -> str:
    """The recommendation in words. `live` is the combiner that a server answers with, in a backtest."""
    default, best = _default(found, metric), _best(found.members + found.strategies, metric)
    stays = chosen.name == CURRENT or chosen is live
    verdict = "Keep the combiner as it is" if stays else f"Use the {chosen.name}"
    others = [] if chosen is default else [f"{number(default.estimate.score)} for {_title(default)}"]
    if live and not stays:
        others = [f"{number(live.estimate.score)} for the live combiner"]
    if chosen.member is not None:
        verdict = f"Member {quoted(chosen.name)} alone is as good as any combination"
    elif found.members:
        member = _best(found.members, metric)
        others.append(f"{number(member.estimate.score)} for the best member, {quoted(member.name)}")
    sentence = f"{verdict}: {metric.name} {number(chosen.estimate.score)}"
    sentence += f", against {' and '.join(others)}." if others else "."
    if chosen.estimate.score != best.estimate.score:
        sentence += (
            f" The best score, {number(best.estimate.score)} ({best.name}), is too little ahead to count on."
        )
    return sentence


def _title(candidate: Candidate) -> str:
    return "the file's own combiner" if candidate.name == CURRENT else f"the {candidate.name}"


def _default(found: Candidates, metric: Metric) -> Candidate:
    """What a definition without `combiner` does, or else the simplest strategy that these members allow."""
    usual = (c for c in found.strategies if c.name != CURRENT or "from" in c.combiner)
    return next(usual, None) or _best(found.members + found.strategies, metric)


def _best(candidates: list[Candidate], metric: Metric) -> Candidate:
    return max(candidates, key=lambda c: metric.sign * c.estimate.score)


def _beats(candidate: Candidate, default: Candidate, metric: Metric) -> bool:
    lead, in_squared_error = _leads(candidate, default, metric)
    return lead > CLEAR or (lead > LIKELY and (in_squared_error or 0) > CONFIRMED)


def _leads(candidate: Candidate, other: Candidate, metric: Metric) -> tuple[float, float | None]:
    """By how many standard errors it is ahead: in the metric, and in squared error if both have one."""
    own, theirs = candidate.squared_error, other.squared_error
    return (
        metric.sign * _z(candidate.estimate.minus(other.estimate)),
        _z(theirs.minus(own)) if own and theirs else None,
    )


def _z(gap: Estimate) -> float:
    return gap.score / (gap.standard_error or SMALLEST_ERROR)


def _cost_tier(candidate: Candidate, among: list[Candidate]) -> int:
    """Costs are rough estimates, so they are compared in factors of two below the highest."""
    return int(math.log2(candidate.cost / (max(c.cost for c in among) or 1.0) + 1e-9))

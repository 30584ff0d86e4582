"""`max_error`: abstains on the least certain rows, so that few enough of the answers given are wrong.

The method is Learn-then-Test. The candidates answer the surest 1%, 2%, … of the rows, and each gets a
binomial test. A walk from a fixed start ends at the first candidate that fails, so it spends the error of
one test. There are several starts, since the surest few rows are too few to pass, and they share `ALPHA`.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats, Indices
from ensembles.decisions import kernels
from ensembles.decisions.threshold import TIE
from ensembles.errors import BuildError
from ensembles.flaws import require
from ensembles.stored import stored

ALPHA = 0.05  # the chance that the answers given break the limit
STARTS = (10, 30, 60, 85)  # percentages of the rows


@stored("abstention")
@dataclass(frozen=True, eq=False)
class Abstention:
    min_confidence: float  # the probability that an answer must reach; infinite if none is safe to give

    @classmethod
    def fit(cls, probabilities: Floats, answers: Indices, labels: Indices, limit: float) -> Self:
        from scipy.special import bdtr

        cuts, answered, errors = _candidates(probabilities, answers, labels)
        starts = [start - 1 for start in STARTS if answered[start - 1] >= _answers_needed(limit)]
        passes = np.append(bdtr(errors, answered, limit) <= ALPHA / max(len(starts), 1), False)
        ends = [start + int(passes[start:].argmin()) - 1 for start in starts if passes[start]]
        return cls(float(cuts[max(ends)]) if ends else math.inf)

    def apply(self, probabilities: Floats, answers: Indices) -> Indices:
        given = np.empty(len(answers), np.intp)
        kernels.abstain(probabilities, answers, self.min_confidence, given)
        return given

    def audit(self, width: int) -> None:
        require(0 <= self.min_confidence <= 1, "the confidence that an answer needs is out of range")


def rows_needed(limit: float) -> int:
    """The fewest rows with which a test can pass, which it then does only with no error."""
    return (_answers_needed(limit) - 1) * 100 // STARTS[-1] + 1


def out_of_reach(probabilities: Floats, answers: Indices, labels: Indices, limit: float) -> BuildError:
    """Why no candidate passed: the answers are wrong too often, or the rows too few to show otherwise."""
    from scipy.special import bdtr

    _, answered, errors = (each[np.array(STARTS) - 1] for each in _candidates(probabilities, answers, labels))
    rates = errors / answered
    # The rows with which some start would pass if its rate of errors stayed the same, in steps of 5%.
    growths = 1.05 ** np.arange(1, 190)[:, None]
    grown = np.ceil(answered * growths)
    enough = (bdtr(np.ceil(grown * rates), grown.astype(np.int64), limit) <= ALPHA / len(STARTS)).any(axis=1)
    best = rates.argmin()
    found = (
        f"of the surest {answered[best]:,} answers on `data`, {errors[best]:,} are wrong ({rates[best]:.2%})"
    )
    if not enough.any():
        message = f"`max_error: {limit:g}` cannot be met: {found}. Allow more error, or use better members."
        return BuildError(message, code="weak_member")
    needed = math.ceil(len(labels) * growths[enough.argmax(), 0])
    return BuildError(
        f"`max_error: {limit:g}` needs about {needed:,} labelled rows, and `data` has {len(labels):,}: "
        f"{found}, which could be luck. Add rows, or allow more error.",
        code="too_few_rows",
    )


def _answers_needed(limit: float) -> int:
    return math.ceil(math.log(ALPHA / len(STARTS)) / math.log1p(-limit))


def _candidates(
    probabilities: Floats, answers: Indices, labels: Indices
) -> tuple[Floats, NDArray[np.intp], NDArray[np.intp]]:
    """For each percentage, the least confidence, the rows that reach it, and the errors among those."""
    confidences = probabilities[np.arange(len(answers)), answers]
    surest = np.argsort(-confidences)
    ranked = confidences[surest]
    cuts = (ranked[-(-np.arange(1, 101) * len(ranked) // 100) - 1] - TIE).clip(0, 1)
    cuts[-1] = 0
    answered = np.searchsorted(-ranked, -cuts, "right")  # equal confidences are answered together
    return cuts, answered, (answers != labels)[surest].cumsum()[answered - 1]

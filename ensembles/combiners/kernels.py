"""The kernels of combining.

`ballots` is members by rows by classes. `weights` holds one row of weights for all rows, or one for each.
"""

import numpy as np

from ensembles.decisions.kernels import likeliest
from ensembles.engine.kernels.jit import In1, In2, In3, Out1, Out2, kernel


@kernel
def find_votes(ballots: In3[np.float64], given: In2[np.intp], votes: Out2[np.intp]) -> None:
    """Each member's vote. `given` holds 1 plus a vote that the member made itself, or 0 for the argmax."""
    for m in range(len(ballots)):
        own = ballots[m]
        for i in range(len(own)):
            votes[i, m] = given[m, i] - 1 if given[m, i] else likeliest(own, i)


@kernel
def weighted_mean(
    ballots: In3[np.float64],
    weights: In2[np.float64],
    counted: bool,
    means: Out2[np.float64],
    leaders: Out1[np.intp],
) -> None:
    """The weighted mean of the ballots, and its most probable class.

    Near ties must round as they do in scikit-learn. So the sum runs in the members' order and is divided
    once. The argmax is taken before that division for hard votes (`counted`), and after it for probabilities.
    """
    members, rows, width = ballots.shape
    sums = means.reshape(rows * width)
    sums[:] = 0.0
    totals = np.zeros(len(weights))
    for m in range(members):
        own = ballots[m].reshape(rows * width)
        span = len(own) // max(len(weights), 1)  # the cells that one row of weights covers
        for r in range(len(weights)):
            weight = weights[r, m]
            if weight:
                totals[r] += weight
                for at in range(np.uint64(r * span), np.uint64((r + 1) * span)):
                    sums[at] += weight * own[at]
    if counted:
        for i in range(rows):
            leaders[i] = likeliest(means, i)
    for r in range(len(weights)):
        span, total = len(sums) // len(weights), totals[r]
        for at in range(np.uint64(r * span), np.uint64((r + 1) * span)):
            sums[at] /= total
    if not counted:
        for i in range(rows):
            leaders[i] = likeliest(means, i)


@kernel
def keep_unsure(
    ballots: In3[np.float64],
    stages: In1[np.intp],
    threshold: float,
    rows: Out1[np.intp],
    confidences: Out1[np.float64],
) -> int:
    """Move the rows whose confidence is below the threshold to the front of `rows`, and return their number.

    A row's confidence, written to `confidences`, is the top probability of the mean over `stages`.
    """
    left = 0
    for i in rows:
        top = 0.0
        for k in range(ballots.shape[2]):
            total = 0.0
            for m in stages:
                total += ballots[m, i, k]
            top = max(top, total)
        confidences[i] = top / len(stages)
        rows[left] = i
        left += confidences[i] < threshold
    return left

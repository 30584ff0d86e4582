"""The loops of combining. `ballots` is members by rows by classes; `weights` has one row, or one for each."""

import numpy as np

from ensembles.engine.kernels.jit import In1, In2, In3, Out1, Out2, helper, kernel


@helper
def _first_largest(values: In1[np.float64]) -> int:
    best, top = 0, values[0]
    for k in range(1, len(values)):
        higher = values[k] > top
        best = k if higher else best
        top = values[k] if higher else top
    return best


@kernel
def elect(ballots: In3[np.float64], given: In2[np.intp], votes: Out2[np.intp]) -> None:
    """Each member's vote: one less than `given` where that is not 0, else its first largest value."""
    for i in range(ballots.shape[1]):
        for m in range(ballots.shape[0]):
            votes[i, m] = given[m, i] - 1 if given[m, i] else _first_largest(ballots[m, i])


@kernel
def tally(
    ballots: In3[np.float64],
    weights: In2[np.float64],
    counted: bool,
    means: Out2[np.float64],
    leaders: Out1[np.intp],
) -> None:
    """The weighted mean of the ballots, and the class that leads it.

    Near ties must fall as in scikit-learn, so the sum goes in the members' order and is divided once. It
    finds the leader of `counted` votes before dividing, and that of probabilities after.
    """
    members, rows, width = ballots.shape
    for i in range(rows):
        row = weights[i if len(weights) > 1 else 0]
        mean = means[i]
        mean[:] = 0.0
        total = 0.0
        for m in range(members):
            weight = row[m]
            if weight:
                total += weight
                for k in range(width):
                    mean[k] += weight * ballots[m, i, k]
        if counted:
            leaders[i] = _first_largest(mean)
        for k in range(width):
            mean[k] /= total
        if not counted:
            leaders[i] = _first_largest(mean)


@kernel
def sift(
    ballots: In3[np.float64],
    stages: In1[np.intp],
    threshold: float,
    rows: Out1[np.intp],
    confidences: Out1[np.float64],
) -> int:
    """Note each of `rows`' top probability in the mean of the members in `stages`, and move to the front of
    `rows` those that fall short of the threshold. Returns their number.
    """
    left = 0
    sums = np.empty(ballots.shape[2])
    for i in rows:
        sums[:] = 0.0
        for m in stages:
            for k in range(len(sums)):
                sums[k] += ballots[m, i, k]
        confidences[i] = sums[_first_largest(sums)] / len(stages)
        rows[left] = i
        left += confidences[i] < threshold
    return left

"""The loops that score groups. `groups` is rows by groupings: each row's group, by a unique number."""

import numpy as np

from ensembles.engine.kernels.jit import In1, In2, Out2, Out3, inner, kernel

# A group's state while `rank` walks up the values. A level is the rows that share a value.
VALUE, AT_POSITIVES, AT_NEGATIVES, POSITIVES_BELOW, NEGATIVES_BELOW, REACH, LOWERED = range(7)
# Its sums over rows: the placements and their squares, the precisions, and the influences and their squares.
PLACED, PLACED_2, NEGATIVES_PLACED_2, PRECISION, INFLUENCE, INFLUENCE_2 = range(7, 13)
POSITIVES, NEGATIVES = 13, 14  # in all, which the caller fills in
RANK_STATE = 15


@kernel
def add_moments(
    values: In1[np.float64], strata: In1[np.intp], groups: In2[np.int32], out: Out3[np.float64]
) -> None:
    """`out` is groups by strata by three: the count, the sum and the sum of squares."""
    for i in range(len(values)):
        value, stratum = values[i], strata[i]
        for d in range(groups.shape[1]):
            g = groups[i, d]
            out[g, stratum, 0] += 1
            out[g, stratum, 1] += value
            out[g, stratum, 2] += value * value


@inner
def _close_level(state: Out2[np.float64], g: int) -> None:
    """The terms of `metrics._auc` and `metrics._average_precision`, before their means are taken off."""
    p, n = state[g, AT_POSITIVES], state[g, AT_NEGATIVES]
    p_below, n_below = state[g, POSITIVES_BELOW], state[g, NEGATIVES_BELOW]
    p_left = state[g, POSITIVES] - p_below
    if p:
        placed, at_least = n_below + n / 2, p_left + state[g, NEGATIVES] - n_below
        precision, reach = p_left / at_least, p / at_least
        state[g, REACH] += reach
        state[g, LOWERED] += reach * precision
        influence = precision + state[g, REACH] - state[g, LOWERED]
        state[g, PLACED] += p * placed
        state[g, PLACED_2] += p * placed * placed
        state[g, PRECISION] += p * precision
        state[g, INFLUENCE] += p * influence
        state[g, INFLUENCE_2] += p * influence * influence
    state[g, NEGATIVES_PLACED_2] += n * (p_left - p / 2) ** 2
    state[g, INFLUENCE_2] += n * state[g, LOWERED] ** 2
    state[g, POSITIVES_BELOW], state[g, NEGATIVES_BELOW] = p_below + p, n_below + n
    state[g, AT_POSITIVES] = state[g, AT_NEGATIVES] = 0


@kernel
def rank(
    values: In1[np.float64], in_class: In1[np.bool_], groups: In2[np.int32], state: Out2[np.float64]
) -> None:
    """The rows are in ascending order of `values`, and so each group's rows are too."""
    for i in range(len(values)):
        for d in range(groups.shape[1]):
            g = groups[i, d]
            if values[i] != state[g, VALUE]:
                _close_level(state, g)
                state[g, VALUE] = values[i]
            state[g, AT_POSITIVES] += in_class[i]
            state[g, AT_NEGATIVES] += not in_class[i]
    for g in range(len(state)):
        _close_level(state, g)

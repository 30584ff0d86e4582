"""The loops of the steps after the combiner. For one row, a single NumPy call would cost as much as any.

`blend` and `probabilities` are rows by classes. `leaders` and `answers` hold the index of a class.
"""

import math
import sys

import numpy as np

from ensembles.engine.kernels.jit import In1, In2, Out1, Out2, inner, kernel

# Calibration reads a smaller probability as this one, so that a certain but wrong answer has a finite loss.
LEAST_PROBABILITY = 1e-6
LARGEST = sys.float_info.max
IDENTITY, EXP, EXPM1 = range(3)


@inner
def likeliest(probabilities: In2[np.float64], i: int) -> int:
    """The first of a row's most probable classes."""
    best, top = 0, probabilities[i, 0]
    for k in range(1, probabilities.shape[1]):
        best = k if probabilities[i, k] > top else best
        top = max(top, probabilities[i, k])
    return best


@kernel
def platt(
    blend: In2[np.float64], slope: float, intercept: float, out: Out2[np.float64], leaders: Out1[np.intp]
) -> None:
    for i in range(len(blend)):
        odds = max(blend[i, 1], LEAST_PROBABILITY) / max(blend[i, 0], LEAST_PROBABILITY)
        logit = slope * math.log(odds) + intercept
        # The odds of the less likely class cannot overflow, and keep their precision when they are tiny.
        lesser, leader = math.exp(-abs(logit)), int(logit > 0)
        out[i, leader], out[i, 1 - leader] = 1 / (1 + lesser), lesser / (1 + lesser)
        leaders[i] = leader


@kernel
def temper(blend: In2[np.float64], power: float, out: Out2[np.float64], leaders: Out1[np.intp]) -> None:
    """Raise each probability to `power`, and normalise. Dividing by the largest first prevents underflow."""
    for i in range(len(blend)):
        leaders[i] = likeliest(blend, i)
        top, total = max(blend[i, leaders[i]], LEAST_PROBABILITY), 0.0
        for k in range(blend.shape[1]):
            out[i, k] = math.exp(power * math.log(max(blend[i, k], LEAST_PROBABILITY) / top))
            total += out[i, k]
        for k in range(blend.shape[1]):
            out[i, k] /= total


@inner
def _interpolated(value: float, x: In1[np.float64], y: In1[np.float64], low: int, high: int) -> float:
    """The line through the points from `low` to `high`, both included, which is level beyond its ends."""
    if not value > x[low]:
        return float(y[low])
    if value >= x[high]:
        return float(y[high])
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if x[middle] <= value else (low, middle)
    return float(y[low] + (y[high] - y[low]) * ((value - x[low]) / (x[high] - x[low])))


@kernel
def isotonic(
    blend: In2[np.float64],
    x: In1[np.float64],
    y: In1[np.float64],
    offsets: In1[np.intp],
    out: Out2[np.float64],
    leaders: Out1[np.intp],
) -> None:
    """`offsets` cuts the points into one curve for each class, or for the second alone of two classes."""
    width = blend.shape[1]
    for i in range(len(blend)):
        if width == 2:
            out[i, 1] = _interpolated(blend[i, 1], x, y, 0, len(x) - 1)
            out[i, 0] = 1 - out[i, 1]
        else:
            total = 0.0
            for k in range(width):
                out[i, k] = _interpolated(blend[i, k], x, y, offsets[k], offsets[k + 1] - 1)
                total += out[i, k]
            for k in range(width):
                out[i, k] = out[i, k] / total if total else 1 / width
        leaders[i] = likeliest(out, i)


@kernel
def cheapest(probabilities: In2[np.float64], costs: In1[np.float64], answers: Out1[np.intp]) -> None:
    """An answer saves the expected cost of missing its class, so the cheapest one saves the most."""
    for i in range(len(probabilities)):
        best, top = 0, probabilities[i, 0] * costs[0]
        for k in range(1, len(costs)):
            saved = probabilities[i, k] * costs[k]
            best = k if saved > top else best
            top = max(top, saved)
        answers[i] = best


@kernel
def abstain(probabilities: In2[np.float64], answers: In1[np.intp], least: float, out: Out1[np.intp]) -> None:
    for i in range(len(answers)):
        out[i] = answers[i] if answers[i] >= 0 and probabilities[i, answers[i]] >= least else -1


@kernel
def gather_sets(
    probabilities: In2[np.float64], answers: In1[np.intp], least: In1[np.float64], sets: Out2[np.bool_]
) -> None:
    """A set always holds the answer, or for an abstention the most probable class."""
    for i in range(len(probabilities)):
        for k in range(len(least)):
            sets[i, k] = probabilities[i, k] >= least[k]
        sets[i, answers[i] if answers[i] >= 0 else likeliest(probabilities, i)] = True


@kernel
def rescale(values: In2[np.float64], output: int, low: float, high: float, out: Out2[np.float64]) -> bool:
    """Transform and clip. Returns whether every result is finite."""
    finite = True
    for i in range(len(values)):
        for k in range(values.shape[1]):
            value = values[i, k]
            value = math.exp(value) if output == EXP else math.expm1(value) if output == EXPM1 else value
            out[i, k] = min(max(value, low), high)
            finite &= math.isfinite(out[i, k])
    return finite


@inner
def _spread(votes: In2[np.float64], ran: In2[np.bool_], i: int) -> float:
    """The standard deviation of the votes of the members that ran. `ran` has one row, or one for each."""
    r, count, total, squares = i if len(ran) > 1 else 0, 0, 0.0, 0.0
    for m in range(votes.shape[1]):
        if ran[r, m]:
            count, total = count + 1, total + votes[i, m]
    for m in range(votes.shape[1]):
        if ran[r, m]:
            squares += (votes[i, m] - total / count) ** 2
    return min(math.sqrt(squares / max(count, 1)), LARGEST)


@kernel
def find_spreads(votes: In2[np.float64], ran: In2[np.bool_], spreads: Out1[np.float64]) -> None:
    for i in range(len(votes)):
        spreads[i] = _spread(votes, ran, i)


@kernel
def surround(
    blend: In2[np.float64],
    votes: In2[np.float64],
    ran: In2[np.bool_],
    terms: In1[np.float64],
    least: float,
    leans: In1[np.float64],
    ends: Out2[np.float64],
) -> None:
    """`terms` gives half the width from 1, the members' spread and the size of the blend."""
    for i in range(len(blend)):
        reach = max(terms[0] + terms[1] * _spread(votes, ran, i) + terms[2] * abs(blend[i, 0]), least)
        r, lean = i if len(ran) > 1 else 0, 0.0
        for m in range(votes.shape[1]):
            if ran[r, m]:
                lean += leans[m] * (votes[i, m] - blend[i, 0])
        lean = lean if math.isfinite(lean) else 0.0
        # An interval always holds the answer.
        ends[i, 0] = max(blend[i, 0] + min(lean - reach, 0.0), -LARGEST)
        ends[i, 1] = min(blend[i, 0] + max(lean + reach, 0.0), LARGEST)

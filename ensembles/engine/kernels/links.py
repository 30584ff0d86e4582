"""From raw scores to predictions: exponentials, sigmoids and softmax, vectorised across rows."""

import numpy as np

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import In2, Out1, Out2, helper, kernel
from ensembles.engine.kernels.simd import REGISTER
from ensembles.engine.kernels.tiles import LANES

IDENTITY, EXP, SIGMOID, LOGISTIC, SOFTMAX, SHARE, HUBER, RATIO = range(8)


@helper
def exponentiate(values: Out2[np.float64]) -> None:
    whole = values.size - values.size % LANES
    for at in range(0, whole, LANES):
        simd.store(values, at, simd.exp(simd.load(values, at, REGISTER)))
    # A vector of one lane does the same arithmetic, so a value's place in the batch changes nothing.
    for at in range(whole, values.size):
        simd.store(values, at, simd.exp(simd.load(values, at, 8)))


@kernel
def link(
    scores: In2[np.float64],
    kind: int,
    affine: In2[np.float64],
    cut: float,
    out: Out2[np.float64],
    votes: Out1[np.int64],
) -> None:
    """Scores are first multiplied by `affine[0]` and moved by `affine[1]`, if that has columns.

    `out` has one more column than `scores` where one score stands for two classes. `votes`, unless empty,
    gets the first largest score's column, or whether a single score is above `cut`.
    """
    rows, width = scores.shape
    for i in range(len(votes)):
        best = 0
        for j in range(1, width):
            best = j if scores[i, j] > scores[i, best] else best
        votes[i] = best if width > 1 else scores[i, 0] > cut
    last = out.shape[1] - 1
    sigmoid = kind == SIGMOID or kind == LOGISTIC
    for i in range(rows):
        top = -np.inf
        out[i, last] = 0.0
        for j in range(width):
            value = scores[i, j] * affine[0, j] + affine[1, j] if affine.shape[1] else scores[i, j]
            top = max(top, value)
            out[i, j] = -value if sigmoid else value
        if kind == SOFTMAX:
            for j in range(width):
                out[i, j] -= top
    if sigmoid or kind == EXP or kind == SOFTMAX:
        exponentiate(out)
    if kind <= EXP:
        return
    for i in range(rows):
        total = 0.0
        for j in range(width):
            if sigmoid:
                out[i, j] = 1.0 / (1.0 + out[i, j])
            elif kind == HUBER:
                out[i, j] = (min(max(out[i, j], -1.0), 1.0) + 1.0) / 2.0
            total += out[i, j]
        if last == width:
            out[i, 0], out[i, 1] = 1.0 - total, total
        elif kind != SIGMOID:
            for j in range(width):
                out[i, j] = out[i, j] / total if total != 0 else (kind != RATIO) / width

"""From raw scores to predictions: exponentials, sigmoids and softmax, vectorised across rows."""

import numpy as np

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import In2, Out1, Out2, kernel
from ensembles.engine.kernels.simd import REGISTER
from ensembles.engine.kernels.tiles import LANES

IDENTITY, EXP, SIGMOID, LOGISTIC, SOFTMAX, SHARE, HUBER, RATIO = range(8)
# An exponential is a long chain of dependent operations, so those of several registers are interleaved.
_EXP_BYTES, _EXP_LANES = 4 * REGISTER, 4 * LANES


@kernel
def link(
    scores: In2[np.float64],
    kind: int,
    affine: In2[np.float64],
    cut: float,
    out: Out2[np.float64],
    votes: Out1[np.int64],
) -> None:
    """Apply the link `kind` to `scores * affine[0] + affine[1]`, or to the scores alone if `affine` is empty.

    Where one score stands for two classes, `out` has one more column than `scores`. `votes`, unless it is
    empty, receives the argmax of the scores, or whether a single score is above `cut`. Each block of rows is
    transposed, so that a SIMD lane holds a row and registers are as full with two classes as with twenty.
    """
    rows, width = scores.shape
    for i in range(len(votes)):
        best, highest = 0, scores[i, 0]
        for j in range(1, width):
            score = scores[i, np.uint64(j)]
            best, highest = (j, score) if score > highest else (best, highest)
        votes[i] = best if width > 1 else highest > cut
    block = LANES if rows <= LANES else 64 if width < 32 else 16
    transposed = np.zeros((width + 5, block))  # with room for the last vector of exponentials
    zero = simd.zeros(transposed, REGISTER)
    one, pair = simd.full_like(zero, 1.0), out.shape[1] - width
    sigmoid, start, stop = kind in (SIGMOID, LOGISTIC), pair * block, (pair + width) * block
    for first in range(0, rows, block):
        count = min(block, rows - first)
        for j in range(width):
            scale, shift = (affine[0, j], affine[1, j]) if affine.shape[1] else (1.0, 0.0)
            for i in range(count):
                transposed[np.uint64(j + pair), i] = scores[np.uint64(first + i), j] * scale + shift
        for i in range(0, count if kind == SOFTMAX else 0, LANES):
            top = simd.load(transposed, start + i, REGISTER)
            for at in range(start + i, stop, block):
                top = simd.maximum(top, simd.load(transposed, at, REGISTER))
            for at in range(start + i, stop, block):
                simd.store(transposed, at, simd.subtract(simd.load(transposed, at, REGISTER), top))
        for at in range(start, stop if EXP <= kind <= SOFTMAX else 0, _EXP_LANES):
            some = simd.load(transposed, at, _EXP_BYTES)
            ones = simd.full_like(some, 1.0)
            some = simd.exp(simd.multiply(some, simd.full_like(some, -1.0 if sigmoid else 1.0)))
            simd.store(transposed, at, simd.divide(ones, simd.add(ones, some)) if sigmoid else some)
        for i in range(0, count if pair or kind > SIGMOID else 0, LANES):
            total = zero
            for at in range(start + i, stop, block):
                value = simd.load(transposed, at, REGISTER)
                if kind == HUBER:
                    value = simd.minimum(simd.maximum(value, simd.full_like(one, -1.0)), one)
                    value = simd.multiply(simd.add(value, one), simd.full_like(one, 0.5))
                    simd.store(transposed, at, value)
                total = simd.add(total, value)
            if pair:
                simd.store(transposed, i, simd.subtract(one, total))
            else:
                for at in range(start + i, stop, block):
                    simd.store(transposed, at, simd.divide(simd.load(transposed, at, REGISTER), total))
                empty = simd.equal(total, zero)
                while empty:
                    for j in range(width):
                        transposed[j, i + simd.lowest_bit(empty)] = (kind != RATIO) / width
                    empty &= empty - 1
        for j in range(width + pair):
            for i in range(count):
                out[np.uint64(first + i), j] = transposed[j, i]

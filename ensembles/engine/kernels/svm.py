"""Support vector machines: the decision value of each pair of classes, then votes and probabilities."""

from typing import Any

import numpy as np

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import In1, In2, Out1, Out2, inner, kernel
from ensembles.engine.kernels.simd import REGISTER, ROWS
from ensembles.engine.kernels.tiles import (
    LANES,
    PANEL,
    aligned_zeros,
    dot,
    sparse_products,
    sum_products,
    sum_squared_differences,
)

KERNELS = ("rbf", "poly", "sigmoid")
RBF, POLY, SIGMOID = range(3)


@inner
def _apply_kernel_function(
    values: Any, count: int, kind: int, gamma: float, shift: float, degree: int
) -> None:
    """Turn the first `count` squared distances or dot products into kernel values, in place."""
    one = simd.full_like(simd.zeros(values, REGISTER), 1.0)
    if kind == RBF:
        for at in range(0, count, LANES):
            value = simd.multiply(simd.load(values, at, REGISTER), simd.full_like(one, -gamma))
            simd.store(values, at, simd.exp(value))
        return
    for at in range(0, count, LANES):
        value = simd.add_product(
            simd.load(values, at, REGISTER), simd.full_like(one, gamma), simd.full_like(one, shift)
        )
        result = one
        if kind == SIGMOID:
            result = simd.tanh(value)
        else:
            for _ in range(degree):
                result = simd.multiply(result, value)
        simd.store(values, at, result)


@kernel
def score_pairs(
    x: In2[np.float64],
    starts: In1[np.int64],
    columns: In1[np.int32],
    values: In1[np.float64],
    index_starts: In1[np.int64],
    index_points: In1[np.int32],
    vectors: In1[np.float64],
    norms: In1[np.float64],
    runs: In2[np.int64],
    weights: In1[np.float64],
    bias: In1[np.float64],
    kind: int,
    gamma: float,
    shift: float,
    degree: int,
    out: Out2[np.float64],
) -> None:
    """Compute a block of rows' kernel values against all support vectors, then their weighted sums.

    Dense rows are in `x`, and `vectors` then holds panels (see `tiles`). Sparse rows are in `starts`,
    `columns` and `values`, and `vectors` then holds the values of the inverted index `index_starts`,
    `index_points`.

    Each row of `runs` is (first vector, length in whole registers, column of `out`). It adds to that column
    the dot product of those vectors' kernel values with the next `length` entries of `weights`.
    """
    depth, stride = x.shape[1], len(norms)
    block = min(len(out), ROWS * (1 if len(vectors) < 50_000 else 4))
    kernel_values = aligned_zeros(block, stride, np.float64)
    for first in range(0, len(out), max(block, 1)):
        count = min(block, len(out) - first)
        if len(starts):
            for i in range(count):
                size = sparse_products(
                    starts, columns, values, first + i, index_starts, index_points, vectors, kernel_values, i
                )
                for j in range(stride if kind == RBF else 0):
                    kernel_values[i, j] = size + norms[j] - 2 * kernel_values[i, j]
        else:
            for j in range(0, stride, PANEL):
                if kind == RBF:
                    sum_squared_differences(x, first, count, depth, vectors, j * depth, kernel_values, j)
                else:
                    sum_products(x, first, count, depth, vectors, j * depth, kernel_values, j)
        _apply_kernel_function(kernel_values, count * stride, kind, gamma, shift, degree)
        for i in range(count):
            for pair in range(len(bias)):
                out[first + i, pair] = bias[pair]
        at = 0
        for run in range(len(runs)):
            start, length, pair = runs[run, 0], runs[run, 1], runs[run, 2]
            for i in range(count):
                out[np.uint64(first + i), np.uint64(pair)] += dot(
                    kernel_values, i * stride + start, weights, at, length
                )
            at += length


@kernel
def count_wins(
    scores: In2[np.float64], break_ties: bool, out: Out2[np.float64], votes: Out1[np.int64]
) -> None:
    """One-vs-one voting: in a pair i < j, class i wins if the score is above 0.

    `out` receives each class's wins plus its summed margins, squashed into (-1/3, 1/3) so that they only
    order classes with equal wins. A score of exactly 0 counts for i in `out` but for j in `votes`, as it does
    in scikit-learn's `decision_function` and `predict`.
    """
    classes = out.shape[1]
    wins, draws, margins = np.empty(classes), np.empty(classes), np.empty(classes)
    for row in range(len(scores)):
        for i in range(classes):
            wins[i] = draws[i] = margins[i] = 0.0
        pair = best = 0
        for i in range(classes):
            won, drawn, margin = wins[i], draws[i], margins[i]
            for j in range(i + 1, classes):
                score, other = scores[row, np.uint64(pair)], np.uint64(j)
                won += score > 0
                wins[other] += not score > 0
                margin += score
                margins[other] -= score
                if score == 0:
                    drawn += 1
                    draws[other] -= 1
                pair += 1
            wins[i], out[row, i] = won, won + drawn + margin / (3 * (abs(margin) + 1))
            best = i if (out[row, i] > out[row, best] if break_ties else won > wins[best]) else best
        votes[row] = best


@kernel
def pairwise_coupling(pairwise: In2[np.float64], out: Out2[np.float64]) -> None:
    """Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng, as in LIBSVM.

    `pairwise` holds each pair's probability of its first class. The method minimises p'Qp over distributions
    p by coordinate descent. LIBSVM stops well short of the minimum, so the starting point, the order of the
    updates and the stopping rule must all match it.
    """
    classes = out.shape[1]
    q, slope = np.empty((classes, classes)), np.empty(classes)
    for row in range(len(out)):
        p, pair = out[row], 0
        for i in range(classes):
            p[i], q[i, i] = 1 / classes, 0.0
        for i in range(classes):
            for j in range(i + 1, classes):
                probability = min(max(pairwise[row, pair], 1e-7), 1 - 1e-7)
                q[i, i] += (1 - probability) ** 2
                q[j, j] += probability**2
                q[i, j] = q[j, i] = -probability * (1 - probability)
                pair += 1
        for _ in range(max(100, classes)):
            level = worst = 0.0
            for i in range(classes):
                total = 0.0
                for j in range(classes):
                    total += q[i, j] * p[j]
                slope[i] = total
                level += p[i] * total
            for i in range(classes):
                worst = max(worst, abs(slope[i] - level))
            if worst < 0.005 / classes:
                break
            for i in range(classes):
                move = (level - slope[i]) / q[i, i]
                shrink = 1 / (1 + move)
                p[i] += move
                level = (level + move * (move * q[i, i] + 2 * slope[i])) * shrink * shrink
                for j in range(classes):
                    slope[j] = (slope[j] + move * q[i, j]) * shrink
                    p[j] *= shrink

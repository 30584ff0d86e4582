"""Support vector machines: `KernelSvm` scores each pair of classes, and `OneVsOne` combines the scores."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ensembles.engine import cache
from ensembles.engine.bounds import AnswerBounds, Bounds
from ensembles.engine.flow import Csr, Matrix, Votes
from ensembles.engine.kernels import simd
from ensembles.engine.kernels.svm import KERNELS, count_wins, pairwise_coupling, score_pairs
from ensembles.engine.kernels.tiles import LANES, NO_CSR, NO_MATRIX, PANEL, panels
from ensembles.engine.step import Model, Step, require_consistent
from ensembles.engine.steps.links import Link
from ensembles.engine.steps.points import SparsePoints, audit_points
from ensembles.flaws import require, require_shape, require_within
from ensembles.stored import stored

MAX_DEGREE = 100  # in a bundle, since the kernel multiplies that many times


def pair_weights(weights: Matrix, counts: NDArray[np.int64]) -> list[tuple[int, int, Matrix]]:
    """Unpack LIBSVM's dual coefficients into one entry for each class of each pair of classes.

    An entry holds the pair's column, the index of the class's first support vector, and its vectors' weights.
    """
    if len(counts) == 1:
        return [(0, 0, weights[0])]
    ends = counts.cumsum().tolist()
    starts = [0, *ends]
    return [
        (pair, starts[own], weights[line, starts[own] : ends[own]])
        for pair, (i, j) in enumerate(combinations(range(len(counts)), 2))
        for own, line in ((i, j - 1), (j, i))
    ]


def _lay_out_weights(weights: Matrix, counts: NDArray[np.int64]) -> tuple[NDArray[np.int64], Matrix]:
    """The `runs` and `weights` of `score_pairs`: each class's weights, zero-padded to whole registers."""
    runs, stretches = [], []
    for pair, start, side in sorted(pair_weights(weights, counts), key=lambda side: side[1]):
        stretches.append(np.pad(side, (start % LANES, -(start + len(side)) % LANES)))
        runs.append((start - start % LANES, len(stretches[-1]), pair))
    return np.array(runs, dtype=np.int64), simd.aligned_copy(np.concatenate(stretches))


def _lay_out_vectors(vectors: Matrix) -> Matrix:
    return simd.aligned_copy(panels(vectors.T))


@stored("engine.machine")
@dataclass(frozen=True, eq=False)
class KernelSvm(Step):
    """The decision value of each pair of classes i < j, or a single value if `counts` has one entry.

    The support `vectors` are grouped by class, and `counts` has the number in each class. Row m of `weights`
    holds each vector's dual coefficient against the m-th of the other classes, as in LIBSVM. The kernel
    functions are exp(-gamma |x - v|²), (gamma x·v + shift) ** degree and tanh(gamma x·v + shift).
    """

    vectors: Matrix | SparsePoints
    counts: NDArray[np.int64]
    weights: Matrix
    bias: Matrix
    kernel: Literal["rbf", "poly", "sigmoid"]
    gamma: float
    shift: float
    degree: int

    @cached_property
    def _arguments(self) -> tuple[Any, ...]:
        vectors, classes = self.vectors, len(self.counts)
        require_consistent(self.counts.min() >= 0 and self.counts.sum() == len(vectors))
        require_consistent(self.weights.shape == (max(classes - 1, 1), len(vectors)))
        require_consistent(len(self.bias) == max(comb(classes, 2), 1))
        norms = np.zeros(len(vectors) + -len(vectors) % PANEL)
        if isinstance(vectors, SparsePoints):
            index = vectors.starts, vectors.points, vectors.values
            norms[: len(vectors)] = vectors.norms
        else:
            index = *NO_CSR[:2], cache.layout(_lay_out_vectors, vectors)
        weights = cache.layout(_lay_out_weights, self.weights, self.counts)
        return (
            *index,
            norms,
            *weights,
            self.bias,
            KERNELS.index(self.kernel),
            self.gamma,
            self.shift,
            self.degree,
        )

    def run(self, x: Matrix | Csr) -> Matrix:
        require_consistent(x.shape[1] == self.vectors.shape[1])
        out = np.empty((x.shape[0], len(self.bias)))
        rows = (NO_MATRIX, *x[:3]) if isinstance(x, Csr) else (x, *NO_CSR)
        arguments: tuple[Any, ...] = *rows, *self._arguments, out
        score_pairs(*arguments)
        return out

    @property
    def cost(self) -> float:
        depth = 30 if isinstance(self.vectors, SparsePoints) else self.vectors.shape[1]
        return (len(self.vectors) * (depth + 20) + 2 * self.weights.size) / 50

    def audit(self, given: Bounds) -> Bounds:
        audit_points(self.vectors, given, "an SVM")
        vectors, classes = len(self.vectors), self.counts.size
        require_shape(self.counts, (classes or 1,), "an SVM's counts of vectors")
        require_within(self.counts, 0, vectors + 1, "an SVM's counts of vectors")
        require(self.counts.sum() == vectors, "an SVM's counts of vectors do not add up")
        require_shape(self.weights, (max(classes - 1, 1), vectors), "an SVM's weights")
        require_shape(self.bias, (max(comb(classes, 2), 1),), "an SVM's biases")
        require(self.kernel != "poly" or self.degree <= MAX_DEGREE, f"an SVM's degree is above {MAX_DEGREE}")
        return given.to("dense", len(self.bias))


@stored("engine.duels")
@dataclass(frozen=True, eq=False)
class OneVsOne(Model):
    """Votes for the class that wins the most pairs. A tie goes to the first, or by margin if `break_ties`.

    Its values are each class's "wins", or the scores of the "pairs" unchanged. With `chances`, they are
    probabilities from pairwise coupling.
    """

    classes: int
    break_ties: bool
    gives: Literal["wins", "pairs"] = "wins"
    chances: Link | None = None  # Platt scaling, from a pair's score to the probability of its first class

    def run(self, x: Matrix) -> tuple[Matrix, Votes]:
        require_consistent(x.shape[1] == comb(self.classes, 2))
        out, votes = np.empty((len(x), self.classes)), np.empty(len(x), dtype=np.int64)
        count_wins(x, self.break_ties, out, votes)
        if self.chances is not None:
            pairwise_coupling(self.chances.run(x)[0], out)
        return x if self.gives == "pairs" else out, votes

    @property
    def cost(self) -> float:
        return self.classes**2 * (0.5 if self.chances is None else 8.0)

    def audit(self, given: Bounds) -> AnswerBounds:
        given.require("a vote of pairs", "dense", width=comb(max(self.classes, 0), 2))
        if self.chances is not None:
            self.chances.audit(given).values.require("pairwise coupling", "dense", width=given.width)
        return AnswerBounds(
            given.to("dense", given.width if self.gives == "pairs" else self.classes), self.classes
        )

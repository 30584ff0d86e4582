"""Gaussian log-likelihoods: each class's bias minus half the squared Mahalanobis distance to its mean."""

import numpy as np

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import In1, In2, In3, Out2, kernel
from ensembles.engine.kernels.simd import REGISTER, ROWS
from ensembles.engine.kernels.tiles import LANES, PANEL, aligned_zeros, dot, sum_products


@kernel
def independent(
    x: In2[np.float64], terms: In3[np.float64], bias: In1[np.float64], out: Out2[np.float64]
) -> None:
    """For diagonal covariances. `terms[k]` holds class k's means and inverse standard deviations.

    Both are zero-padded to whole registers, and each row is copied to a padded buffer, so the loop has no
    tail.
    """
    padded = terms.shape[2]
    row = np.zeros(padded)
    for i in range(len(x)):
        for j in range(x.shape[1]):
            row[j] = x[i, j]
        for k in range(len(bias)):
            total = simd.zeros(row, REGISTER)
            for j in range(0, padded, LANES):
                at = 2 * k * padded + j
                gap = simd.subtract(simd.load(row, j, REGISTER), simd.load(terms, at, REGISTER))
                gap = simd.multiply(gap, simd.load(terms, at + padded, REGISTER))
                total = simd.add_product(gap, gap, total)
            out[i, k] = bias[k] - 0.5 * simd.total(total)


@kernel
def correlated(
    x: In2[np.float64],
    means: In2[np.float64],
    whiteners: In2[np.float64],
    bias: In1[np.float64],
    out: Out2[np.float64],
) -> None:
    """For full covariances. `whiteners[k]` holds class k's whitening matrix, as panels (see `tiles`).

    A block of rows is centred and whitened together, so that each panel is loaded once for several rows.
    """
    depth = x.shape[1]
    width = whiteners.shape[1] // depth
    block = 8 * ROWS
    centred, white = (
        aligned_zeros(min(block, len(x)), depth, np.float64),
        aligned_zeros(min(block, len(x)), width, np.float64),
    )
    for first in range(0, len(x), block):
        count = min(block, len(x) - first)
        for k in range(len(bias)):
            for i in range(count):
                for j in range(depth):
                    centred[i, j] = x[first + i, j] - means[k, j]
            for j in range(0, width, PANEL):
                sum_products(centred, 0, count, depth, whiteners, (k * width + j) * depth, white, j)
            for i in range(count):
                out[first + i, k] = bias[k] - 0.5 * dot(white, i * width, white, i * width, width)

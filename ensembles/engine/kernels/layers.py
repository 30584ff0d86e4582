"""A stack of dense layers in one call. A block of rows goes through all of them while it is in the cache."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import In1, In2, Out2, helper, kernel
from ensembles.engine.kernels.simd import REGISTER, ROWS
from ensembles.engine.kernels.tiles import LANES, PANEL, dot, lined, panels, sum_products

ACTIVATIONS = ("identity", "relu", "logistic", "tanh")
IDENTITY, RELU, LOGISTIC, TANH = range(4)
# A row of the plan: a layer's shape, its activation, whether it goes by dot products, and where it starts.
DEPTH, WIDTH, ACTIVATION, DOTS, WEIGHTS, BIAS = range(6)


class Layers(NamedTuple):
    """`numbers` holds each layer's weights and bias, then the first layer's rows for codes or CSR columns."""

    plan: NDArray[np.int64]
    numbers: NDArray[np.float64]
    table: int


def lay_out(activations: tuple[str, ...], table: NDArray[np.float64], *arrays: NDArray[np.float64]) -> Layers:
    """`arrays` are each layer's weights (inputs by outputs) and bias in turn."""
    plan, parts, at = [], [], 0
    for name, weights, bias in zip(activations, arrays[::2], arrays[1::2], strict=True):
        depth, width = weights.shape
        # A panel is mostly padding for a few outputs; a dot product pays for adding up its lanes.
        dots = width * (2 * depth / LANES + 4) < depth * -(-width // PANEL) * PANEL / LANES / 2
        packed = np.pad(weights.T, ((0, 0), (0, -depth % LANES))).ravel() if dots else panels(weights)
        parts += [packed, np.pad(bias, (0, -width % LANES))]
        plan.append([depth, width, ACTIVATIONS.index(name), dots, at, at + len(packed)])
        at += len(packed) + len(parts[-1])
    # A vector may be loaded from the table's last row.
    parts += [table.ravel(), np.zeros(LANES)]
    return Layers(
        np.array(plan, dtype=np.int64),
        np.concatenate(parts, out=simd.aligned((at + table.size + LANES,))),
        at,
    )


@helper
def _activate(value: Any, activation: int) -> Any:
    if activation == RELU:
        return simd.maximum(value, simd.like(value, 0.0))
    if activation == IDENTITY:
        return value
    # sigmoid(x) = (tanh(x / 2) + 1) / 2
    half = simd.like(value, 0.5)
    bent = simd.tanh(value if activation == TANH else simd.multiply(value, half))
    return bent if activation == TANH else simd.add_product(bent, half, half)


@kernel
def run_layers(
    x: In2[np.float64],
    plain: In1[np.int64],
    coded: In2[np.int64],
    starts: In1[np.int64],
    columns: In1[np.int32],
    values: In1[np.float64],
    plan: In2[np.int64],
    numbers: In1[np.float64],
    table: int,
    out: Out2[np.float64],
) -> float:
    """The first layer multiplies the `plain` columns of `x`, and adds rows of the table for the rest.

    Each row of `coded` is a column of codes and its first row in the table. `starts`, unless empty, `columns`
    and `values` are CSR rows. Returns the largest magnitude among the inputs, or NaN if one is NaN.
    """
    stride = 0
    for layer in range(len(plan)):
        stride = max(stride, plan[layer, DEPTH], plan[layer, WIDTH])
    # One line more than the panels need keeps the rows of a tile out of each other's cache sets.
    stride += -stride % PANEL + 8
    # Weights that the cache cannot hold are read once for each block, so their blocks are longer.
    block = min(len(out), ROWS * (16 if table > 50_000 else 2))
    source, target = lined(block, stride, np.float64), lined(block, stride, np.float64)
    picked = np.empty(len(coded), np.int64)
    # Without their signs, the bits of floats are in order, with NaN last.
    largest, magnitude = 0, 2**63 - 1
    contiguous = len(plain) == x.shape[1]
    for first in range(0, len(out), max(block, 1)):
        count = min(block, len(out) - first)
        for i in range(count):
            for j in range(len(plain)):
                source[i, j] = value = x[first + i, j if contiguous else plain[j]]
                largest = max(largest, np.float64(value).view(np.int64) & magnitude)
        for layer in range(len(plan)):
            depth, width, weights = plan[layer, DEPTH], plan[layer, WIDTH], plan[layer, WEIGHTS]
            padded = depth + -depth % LANES
            if plan[layer, DOTS]:
                for i in range(count):
                    for j in range(depth, padded):
                        source[i, j] = 0.0
                    for j in range(width):
                        target[i, j] = dot(source, i * stride, numbers, weights + j * padded, padded)
            else:
                for j in range(0, width, PANEL):
                    sum_products(source, 0, count, depth, numbers, weights + j * depth, target, j)
            activation, bias = plan[layer, ACTIVATION], plan[layer, BIAS]
            for i in range(count):
                row, picks = first + i, 0
                for c in range(len(coded) if layer == 0 else 0):
                    code = int(x[row, coded[c, 0]])
                    picked[picks] = table + (coded[c, 1] + code) * width
                    picks += code >= 0
                begin, end = (starts[row], starts[row + 1]) if layer == 0 and len(starts) else (0, 0)
                for j in range(0, width, LANES):
                    total = simd.add(
                        simd.load(target, i * stride + j, REGISTER), simd.load(numbers, bias + j, REGISTER)
                    )
                    for c in range(picks):
                        total = simd.add(total, simd.load(numbers, picked[c] + j, REGISTER))
                    for at in range(begin, end):
                        line = simd.load(numbers, table + columns[at] * width + j, REGISTER)
                        total = simd.add_product(simd.splat(values, at, REGISTER), line, total)
                    simd.store(target, i * stride + j, _activate(total, activation))
            source, target = target, source
        for i in range(count):
            for j in range(out.shape[1]):
                out[first + i, j] = source[i, j]
    for at in range(len(values)):
        largest = max(largest, np.float64(values[at]).view(np.int64) & magnitude)
    return float(np.int64(largest).view(np.float64))

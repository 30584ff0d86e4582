"""Dense layers. A block of rows goes through all of them in one call, while it is in the cache.

The first layer multiplies the plain columns of `x`, and adds rows of a table for the rest. A row of `coded`
is a column of codes and its first row in the table. `starts`, unless empty, `columns` and `values` are CSR
rows. Both kernels return whether the first layer's sums were finite, which none is after NaN or infinity.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import In1, In2, Out2, inner, kernel
from ensembles.engine.kernels.simd import REGISTER, ROWS, WIDE
from ensembles.engine.kernels.tiles import dot, lined, panels, sum_products

ACTIVATIONS = ("identity", "relu", "logistic", "tanh")
IDENTITY, RELU, LOGISTIC, TANH = range(4)
# A row of the plan: a layer's shape, its activation, whether it goes by dot products, and where it starts.
DEPTH, WIDTH, ACTIVATION, DOTS, WEIGHTS, BIAS = range(6)


class Layers(NamedTuple):
    """`numbers` holds each layer's weights and bias, then the table."""

    plan: NDArray[np.int64]
    numbers: NDArray[Any]
    table: int


def is_narrow(weights: NDArray[Any]) -> bool:
    """A panel is mostly padding for a few outputs, while a dot product pays for adding up its lanes."""
    (depth, width), lanes, panel = weights.shape, REGISTER // weights.itemsize, WIDE // weights.itemsize
    return bool(width <= 2 or width * (2 * depth + 4 * lanes) < depth * -(-width // panel) * panel / 2)


def lay_out(activations: tuple[str, ...], table: NDArray[Any], *arrays: NDArray[Any]) -> Layers:
    """`arrays` are each layer's weights (inputs by outputs) and bias in turn, of the type to compute in."""
    plan, parts, at, lanes = [], [], 0, REGISTER // table.itemsize
    for name, weights, bias in zip(activations, arrays[::2], arrays[1::2], strict=True):
        dots = is_narrow(weights)
        packed = np.pad(weights.T.ravel(), (0, -weights.size % lanes)) if dots else panels(weights)
        parts += [packed, np.pad(bias, (0, -len(bias) % lanes))]
        plan.append([*weights.shape, ACTIVATIONS.index(name), dots, at, at + len(packed)])
        at += len(packed) + len(parts[-1])
    # A vector may be loaded from the table's last row.
    parts.append(np.pad(table.ravel(), (0, lanes)))
    return Layers(np.array(plan, dtype=np.int64), simd.aligned_copy(np.concatenate(parts)), at)


@kernel
def run_narrow(
    x: In2[np.float64],
    starts: In1[np.int64],
    columns: In1[np.int32],
    values: In1[np.float64],
    coded: In2[np.int64],
    weights: In2[np.float64],
    table: In2[np.float64],
    bias: In1[np.float64],
    out: Out2[np.float64],
) -> bool:
    """One layer with a few outputs. `weights` has a row for each, with zeros for the columns of codes."""
    depth, finite = x.shape[1], True
    block = 1 + 2048 // (depth + 8)
    for first in range(0, len(out), block):
        rows = range(np.uint64(first), np.uint64(min(first + block, len(out))))
        for j in range(len(bias)):
            for i in rows:
                out[i, j] = dot(x, np.int64(i) * depth, weights, j * depth, depth)
            for c in range(len(coded)):
                column, start = np.uint64(coded[c, 0]), coded[c, 1]
                for i in rows:
                    out[i, j] += table[np.uint64(start + int(x[i, column])), j] if x[i, column] >= 0 else 0.0
            if len(starts):
                for i in rows:
                    total = 0.0
                    for at in range(np.uint64(starts[i]), np.uint64(starts[np.int64(i) + 1])):
                        total += values[at] * table[np.uint32(columns[at]), j]
                    out[i, j] = total
            for i in rows:
                finite &= abs(out[i, j]) < np.inf
                out[i, j] += bias[j]
    return finite


@inner
def _activate(value: Any, activation: int) -> Any:
    if activation <= RELU:
        return simd.maximum(value, simd.like(value, 0.0 if activation == RELU else -np.inf))
    # sigmoid(x) = (tanh(x / 2) + 1) / 2
    scale = simd.like(value, 1.0 if activation == TANH else 0.5)
    shift = simd.like(value, 0.0 if activation == TANH else 0.5)
    return simd.add_product(simd.tanh(simd.multiply(value, scale)), scale, shift)


@kernel
def run_layers(
    x: In2[np.float64],
    starts: In1[np.int64],
    columns: In1[np.int32],
    values: In1[np.float64],
    coded: In2[np.int64],
    plain: In1[np.int64],
    plan: In2[np.int64],
    numbers: In1[np.float64] | In1[np.float32],
    table: int,
    out: Out2[np.float64],
) -> bool:
    lanes = simd.lanes(numbers)
    panel = lanes * (WIDE // REGISTER)
    stride = 0
    for layer in range(len(plan)):
        stride = max(stride, plan[layer, DEPTH], plan[layer, WIDTH])
    # One register more than the panels need keeps the rows of a tile out of each other's cache sets.
    stride += -stride % panel + lanes
    # Weights that the cache cannot hold are read once for each block, so their blocks are longer.
    block = min(len(out), ROWS * (16 if table > 50_000 else 2))
    # The layers read one half of these rows and write the other, in turn.
    rows, picked = lined(2 * block, stride, numbers.dtype), np.empty(len(coded), np.int64)
    finite = True
    for first in range(0, len(out), max(block, 1)):
        count, source, target = min(block, len(out) - first), 0, block
        for i in range(count):
            if len(coded):
                for j in range(len(plain)):
                    rows[i, j] = x[np.uint64(first + i), np.uint64(plain[j])]
            else:
                for j in range(len(plain)):
                    rows[i, j] = x[np.uint64(first + i), j]
        for layer in range(len(plan)):
            depth, width, weights = plan[layer, DEPTH], plan[layer, WIDTH], plan[layer, WEIGHTS]
            if plan[layer, DOTS]:
                for i in range(count):
                    for j in range(width):
                        at = (source + i) * stride
                        rows[np.uint64(target + i), j] = dot(rows, at, numbers, weights + j * depth, depth)
            else:
                for j in range(0, width, panel):
                    sum_products(
                        rows, source, count, depth, numbers, weights + j * depth, rows, target * stride + j
                    )
            if layer == 0:
                for i in range(count if len(coded) or len(starts) else 0):
                    row, picks = np.uint64(first + i), 0
                    for c in range(len(coded)):
                        code = int(x[row, np.uint64(coded[c, 0])])
                        picked[np.uint64(picks)] = table + (coded[c, 1] + code) * width
                        picks += code >= 0
                    begin, end = (starts[row], starts[first + i + 1]) if len(starts) else (0, 0)
                    for j in range(0, width, lanes):
                        total = simd.load(rows, (target + i) * stride + j, REGISTER)
                        for c in range(picks):
                            total = simd.add(total, simd.load(numbers, picked[c] + j, REGISTER))
                        for entry in range(np.uint64(begin), np.uint64(end)):
                            line = simd.load(numbers, table + columns[entry] * width + j, REGISTER)
                            total = simd.add_product(simd.like(line, values[entry]), line, total)
                        simd.store(rows, (target + i) * stride + j, total)
                for i in range(count):
                    finite &= abs(rows[np.uint64(target + i), 0]) < np.inf
            activation = plan[layer, ACTIVATION]
            for j in range(0, width, lanes):
                bias = simd.load(numbers, plan[layer, BIAS] + j, REGISTER)
                for i in range(count):
                    at = (target + i) * stride + j
                    simd.store(rows, at, _activate(simd.add(simd.load(rows, at, REGISTER), bias), activation))
            source, target = target, source
        for i in range(count):
            for j in range(out.shape[1]):
                out[np.uint64(first + i), j] = rows[np.uint64(source + i), j]
    return finite

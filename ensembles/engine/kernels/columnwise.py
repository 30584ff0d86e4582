"""Kernels that transform or check the columns of a dense matrix."""

import numpy as np

from ensembles.engine.kernels.jit import In1, In2, Out1, Out2, helper, kernel
from ensembles.engine.kernels.strided import read_column

# The operation codes are part of the stored format: add to them, and change none.
ADD, MULTIPLY, DIVIDE, FLOAT32, FILL, EQUALS, CLIP, ABOVE, REFUSE, RECODE, LOOKUP, BIN, RANK = range(13)
BLOCK = 256


@helper
def _not_above(table: In1[np.float64], start: int, count: int, value: float) -> int:
    """Binary search: how many of the `count` ascending entries from `start` are at most `value`."""
    low = 0
    while count > 1:
        half = count >> 1
        low += half if table[start + low + half - 1] <= value else 0
        count -= half
    return low + (1 if count and table[start + low] <= value else 0)


@helper
def _look_up(table: In1[np.float64], start: int, keys: int, v: Out1[np.float64], n: int) -> None:
    """Replace the first `n` values, as LOOKUP does with its arguments at `start`.

    All the binary searches advance together, so that no load waits for the one before it. With thousands of
    keys, that wait is most of a search's time.
    """
    places = np.full(n, start + 2, np.uint64)
    count = keys
    while count > 1:
        half = np.uint64(count >> 1)
        for i in range(n):
            places[i] += half * np.uint64(table[places[i] + half] <= v[i])
        count -= count >> 1
    for i in range(n):
        if keys and table[places[i]] == v[i]:
            v[i] = table[places[i] + np.uint64(keys)]
        else:
            v[i] = table[start + 1] if v[i] == v[i] else table[start]


@helper
def _rank(table: In1[np.float64], start: int, count: int, value: float) -> float:
    """Interpolate from `count` quantiles at `start` to the ranks that follow them in `table`.

    As in QuantileTransformer, this is the mean of interpolating upwards and downwards, which puts a repeated
    quantile in the middle of its ranks.
    """
    j = start + _not_above(table, start, count, value) - 1
    if table[j] == value:
        first = start + _not_above(table, start, count, np.nextafter(value, -np.inf))
        return float(0.5 * (table[j + count] + table[first + count]))
    slope = (table[j + count + 1] - table[j + count]) / (table[j + 1] - table[j])
    up = slope * (value - table[j]) + table[j + count]
    down = slope * (table[j + 1] - value) - table[j + count + 1]
    return float(0.5 * (up - down))


@kernel
def run_expressions(
    x: In2[np.float64],
    sources: In2[np.int64],
    plan: In1[np.int64],
    table: In1[np.float64],
    out: Out2[np.float64],
) -> int:
    """A vectorised interpreter that computes each column of `out` from one column of `x` or `sources`.

    For each expression, `plan` holds the source column and the number of operations, and then for each
    operation its code and the start and length of its arguments in `table`. Expressions beyond the width of
    `out` only check their input. A block of one column is kept in a small buffer, so that each operation is
    decoded once for the block and its loop vectorises.

    Returns -1, or `row * len(plan) + at` if the operation at `plan[at]` refused a row.
    """
    rows = len(out)
    v = np.empty(min(rows, BLOCK))
    for first in range(0, rows, BLOCK):
        n = min(BLOCK, rows - first)
        target = out[first : first + n]
        at = expr = 0
        while at < len(plan):
            source, operations = plan[at], plan[at + 1]
            at += 2
            read_column(x, sources, source, first, n, v)
            for _ in range(operations):
                code, start, length = plan[at], plan[at + 1], plan[at + 2]
                a, b = table[start], table[start + 1]
                if code == ADD:
                    for i in range(n):
                        v[i] += a
                elif code == MULTIPLY:
                    for i in range(n):
                        v[i] *= a
                elif code == DIVIDE:
                    for i in range(n):
                        v[i] /= a
                elif code == FLOAT32:
                    for i in range(n):
                        v[i] = np.float32(v[i])
                elif code == FILL:  # a, which may be NaN, becomes b
                    for i in range(n):
                        v[i] = b if v[i] == a or (a != a and v[i] != v[i]) else v[i]
                elif code == EQUALS:
                    for i in range(n):
                        v[i] = 1.0 if v[i] == a or (a != a and v[i] != v[i]) else 0.0
                elif code == CLIP:
                    for i in range(n):
                        v[i] = a if v[i] < a else b if v[i] > b else v[i]
                elif code == ABOVE:
                    for i in range(n):
                        v[i] = 1.0 if v[i] > a else 0.0
                elif code == REFUSE:  # refuses values outside [a, b], and NaN if argument 3 is set
                    missing = table[start + 2] != 0
                    bad = False
                    for i in range(n):
                        bad |= (v[i] < a) | (v[i] > b) | (missing & (v[i] != v[i]))
                    if bad:
                        for i in range(n):
                            if v[i] < a or v[i] > b or (missing and v[i] != v[i]):
                                return int((first + i) * len(plan) + at)
                elif code == RECODE:  # arguments: the results for NaN, for a negative code, for each code
                    for i in range(n):
                        entry = min(max(v[i], -1.0), length - 3.0) if v[i] == v[i] else -2.0
                        v[i] = table[np.uint64(start + 2 + int(entry))]
                elif code == LOOKUP:  # arguments: the results for NaN and for others, sorted keys, values
                    _look_up(table, start, (length - 2) >> 1, v, n)
                elif code == BIN:  # arguments: the ascending edges
                    for i in range(n):
                        v[i] = _not_above(table, start, length, v[i])
                elif code == RANK:  # 0 up to a and 1 from b on; then come the quantiles and their ranks
                    for i in range(n):
                        if v[i] <= a:
                            v[i] = 0.0
                        elif v[i] >= b:
                            v[i] = 1.0
                        elif v[i] == v[i]:
                            v[i] = _rank(table, start + 2, (length - 2) >> 1, v[i])
                at += 3
            if expr < out.shape[1]:
                for i in range(n):
                    target[i, np.uint64(expr)] = v[i]
            expr += 1
    return -1


@kernel
def first_outside(x: In2[np.float64], low: float, high: float, missing: bool) -> int:
    """The flat index of the first value outside the bounds, or NaN if `missing`; -1 if there is none."""
    flat = x.reshape(-1)
    bad = False
    for i in range(len(flat)):  # no early exit, so that the usual case vectorises
        bad |= (flat[i] < low) | (flat[i] > high) | (missing & (flat[i] != flat[i]))
    if bad:
        for i in range(len(flat)):
            if flat[i] < low or flat[i] > high or (missing and flat[i] != flat[i]):
                return i
    return -1


@kernel
def expand_codes(
    x: In2[np.float64], starts: In1[np.int64], coded: In1[np.bool_], out: Out2[np.float64]
) -> None:
    """Fill the zeroed `out`: column j goes to `starts[j]`, or if it is `coded`, a 1 goes that far beyond."""
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            if not coded[j]:
                out[i, starts[j]] = x[i, j]
            elif x[i, j] >= 0:
                out[i, starts[j] + int(x[i, j])] = 1.0


@kernel
def multiply_terms(x: In2[np.float64], terms: In2[np.int64], float32: bool, out: Out2[np.float64]) -> None:
    """Each row of `terms` lists the columns to multiply, padded with -1. `float32` rounds each product."""
    for i in range(x.shape[0]):
        for k in range(terms.shape[0]):
            product = 1.0
            for d in range(terms.shape[1]):
                if terms[k, d] < 0:
                    break
                product *= x[i, np.uint64(terms[k, d])]
                if float32:
                    product = np.float64(np.float32(product))
            out[i, k] = product

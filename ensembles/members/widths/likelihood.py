"""How well a width of float explains the landmarks of each input, as a log-likelihood ratio in bits.

The ratio is against a column of arbitrary float64 values, which explains nothing. Real columns are often on
a *grid*, such as whole cents or 64ths, and a narrow column is always on the *lattice* of its dtype's values.
A point of either explains a landmark if the member's steps turn it into exactly that number, or turn two
points into numbers with exactly that midpoint. This is worth the points' spacing divided by the precision of
the match. So integers fit every width equally, 0.37 fits only float64, and 0.3700000047683716 only float32.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ensembles.data.table import Floats
from ensembles.members.widths.replay import Traced

DECIMAL_DIGITS, BINARY_DIGITS = 10, 20  # the finest grids that are tried, in significant digits
DENOMINATORS = np.array(
    [3, 7, 12, 24, 30, 60, 255, 365]
)  # of other grids, as for shares of time and for pixels
MISS = 2.0**-6  # the chance that a landmark is no point at all, as an imputed mean is none
# The chances that a cut is at a training value, or between the nearest points, the next two and so on.
NEIGHBOURS = np.array([0.2, 0.3, 0.15, 0.1, 0.05])
FAR = 1 - NEIGHBOURS.sum()
OTHER_KIND_BITS = 6  # against cuts between values, in a library that usually cuts at them
MAX_GAPS = 256  # missing values in a column whose mean is read
MAX_SUMS = 1 << 16

# Gives what each landmark's step is handed for its row of input values.
Features = Callable[[Traced, Floats], Floats]


def spacing(values: Floats, width: str) -> Floats:
    """The distance between the values of this width near these."""
    found: Floats = np.spacing(np.abs(values).astype(width)).astype(np.float64)
    return found


def rounded(values: Floats, width: str) -> Floats:
    return values.astype(width).astype(np.float64)


class Likelihood:
    def __init__(self, traced: Traced, size: int) -> None:
        """`size` is the number of the member's inputs."""
        is_mean = traced.kinds == "means"
        self._points, self._means, self._size = traced[~is_mean], traced[is_mean], size
        points = self._points
        # The second grid allows for float16, and for a curved step, which moves a midpoint off the grid.
        self._grids = [_Grid(points, width) for width in ("float32", "float16") if len(points.numbers)]

    def bits(self, width: str, features: Features) -> Floats:
        """For each input. `features` must round the values to this width."""
        found, points = np.zeros(self._size), self._points
        # An imputer and the scaler behind it keep the same mean, which must not count twice.
        np.maximum.at(found, self._means.inputs, _mean_bits(self._means, width))
        if self._grids:
            inputs = np.zeros(points.groups.max() + 1, dtype=np.intp)
            inputs[points.groups] = points.inputs
            np.add.at(found, inputs, _point_bits(points, self._grids, width, features))
        return np.nan_to_num(found)  # Values may be too large for this width.

    def on_grid(self) -> set[int]:
        """The inputs with a landmark at a short fraction, which rounding may move to either side of it."""
        if not self._grids:
            return set()
        grid = self._grids[0]
        is_short = grid.is_near & (grid.halves % 2 == 0) & (grid.step > 256 * grid.noise)
        return set(self._points.inputs[is_short & (grid.points[:, 0] % 0.5 != 0)].tolist())


class _Grid:
    """For each group of landmarks, the grid whose points and midpoints fit them best, up to this width."""

    def __init__(self, traced: Traced, width: str) -> None:
        values, groups = traced.values, traced.groups
        self.noise = spacing(values, width) + 2.0**-23 * _size(traced)
        largest = np.zeros(groups.max() + 1)
        np.maximum.at(largest, groups, np.abs(values))
        fractions = np.broadcast_to(1 / DENOMINATORS, (len(largest), len(DENOMINATORS)))
        steps = np.hstack(
            [_powers(10, largest, DECIMAL_DIGITS), _powers(2, largest, BINARY_DIGITS), fractions]
        )
        halves = steps[groups] / 2
        errors = np.abs(values[:, None] - np.round(values[:, None] / halves) * halves)
        fits = (errors <= self.noise[:, None]) / self.noise[:, None]
        if width == "float32":  # A fine grid, such as that of large integers, shows only in exact fits.
            precision = _precision(traced, traced.numbers[:, None])
            fits += (errors <= precision) / precision
        scores = np.zeros(steps.shape)
        np.add.at(scores, groups, np.log2(MISS + fits * halves))
        best = scores.argmax(axis=1)[groups]
        self.step = steps[groups, best]
        self.halves = np.round(2 * values / self.step)  # the nearest point or midpoint, in half steps
        self.is_near = errors[np.arange(len(best)), best] <= self.noise

    @cached_property
    def points(self) -> Floats:
        """For each landmark: its own place, the points below it by distance, then those above it."""
        reach = 2 * np.arange(1, len(NEIGHBOURS)) - self.halves[:, None] % 2
        halves = self.halves[:, None] + np.hstack([0 * reach[:, :1], -reach, reach])
        # A logarithm would fail across zero.
        halves = np.where(self.is_near[:, None] & (halves * halves[:, :1] > 0), halves, np.nan)
        step = self.step[:, None]
        # Dividing by 100 gives the float that a decimal is read as, which multiplying by 0.01 does not.
        points: Floats = np.where(step < 1, halves / np.round(1 / step), halves * step) / 2
        return points


def _point_bits(traced: Traced, grids: list[_Grid], width: str, features: Features) -> Floats:
    """For each group, by the best of: values or cuts, on a grid or on the lattice."""
    gap, noise = spacing(traced.values, width), grids[0].noise
    lattice = rounded(traced.values, width)[:, None] + gap[:, None] * [0, -1, 1]
    given = _as_compared(traced, features(traced, np.hstack([lattice, *(grid.points for grid in grids)])))
    values, cuts, count = [], [], len(NEIGHBOURS)
    for grid, points in zip(grids, np.hsplit(given[:, 3:], len(grids)), strict=True):
        lows, highs = points[:, :count], np.hstack([points[:, :1], points[:, count:]])
        on_grid = grid.step[:, None] * _matches(traced, lows, highs)
        # A cut between points that are too far apart to try is still near a point or a midpoint.
        is_near = (np.abs(grid.points[:, 0] - traced.values) <= noise) & (width != "float16")
        values.append(on_grid[:, 0])
        cuts.append((on_grid @ NEIGHBOURS + FAR * is_near * grid.step / noise) / 2)
    if width != "float64":
        on_lattice = gap[:, None] * _matches(traced, given[:, :3], given[:, :1])
        reach = 2.0**-23 * _size(traced)
        is_near = np.abs(traced.values - np.round(2 * traced.values / gap) * gap / 2) <= reach
        values.append(np.maximum(on_lattice[:, 0], gap < _precision(traced, traced.numbers[:, None])[:, 0]))
        cuts.append(np.maximum(on_lattice.max(axis=1), is_near * gap / (2 * reach)) / 2)

    def best(ratios: list[Floats]) -> Any:
        return np.max(
            [np.bincount(traced.groups, np.log2(MISS + np.nan_to_num(each))) for each in ratios], axis=0
        )

    are_values = np.bincount(traced.groups, traced.kinds == "values") > 0
    # Some landmarks are no training values, as random thresholds are not. Then no width explains them.
    bits: Floats = np.maximum(np.maximum(best(values), best(cuts) - OTHER_KIND_BITS * are_values), 0)
    return bits


def _matches(traced: Traced, lows: Floats, highs: Floats) -> Floats:
    """The reciprocal of the precision, where a landmark is the midpoint of two numbers, and otherwise 0."""
    middles, numbers = lows / 2 + highs / 2, traced.numbers[:, None]
    precision = _precision(traced, np.maximum(np.abs(lows), np.abs(highs)))
    is_exact = (middles == numbers) | (rounded(middles, "float32") == numbers)
    is_close = np.abs(middles - numbers) <= precision * np.abs(traced.slopes[:, None])
    return np.where(np.where(traced.casts[:, None], is_exact, is_close), 1 / precision, 0)


def _as_compared(traced: Traced, given: Floats) -> Floats:
    return np.where(traced.casts[:, None], rounded(given, "float32"), given)


def _size(traced: Traced) -> Floats:
    """The magnitude that rounding errors are relative to, in the input's own unit."""
    size: Floats = np.abs(traced.values) + np.abs(traced.numbers / traced.slopes)
    return size


def _precision(traced: Traced, numbers: Floats) -> Floats:
    """How far an input may move before a step sees it as another number than these."""
    cast = traced.casts[:, None] * spacing(numbers, "float32") / np.abs(traced.slopes[:, None])
    precision: Floats = cast + 2.0**-50 * _size(traced)[:, None]
    return precision


def _powers(base: int, largest: Floats, count: int) -> Floats:
    """For each number, the places of its first digits."""
    powers: Floats = float(base) ** (np.floor(np.log(largest) / np.log(base))[..., None] - np.arange(count))
    return powers


def _mean_bits(traced: Traced, width: str) -> Floats:
    """A mean times its count is a sum, which is on the grid too. On a lattice, its last bits are zero."""
    found = np.zeros(len(traced.counts))
    is_known = traced.counts > 0
    found[is_known] = _sum_ratios(traced[is_known], traced.counts[is_known, None], width)[:, 0]
    if not is_known.all() and (gaps := min(MAX_GAPS, MAX_SUMS // (~is_known).sum())):
        # An imputer does not keep its count, which is at most that of the scaler behind it.
        most = traced.counts.max() or gaps
        counts = np.arange(max(most - gaps, 0), most) + 1
        found[~is_known] = _sum_ratios(traced[~is_known], counts[None], width).mean(axis=1)
    bits: Floats = np.log2(np.maximum(found, 1))
    return bits


def _sum_ratios(traced: Traced, counts: Any, width: str) -> Floats:
    means = np.abs(traced.values)[:, None]
    sums = means * counts
    # The sum's lowest bit that is set, allowing for the rounding of the mean.
    unit = spacing(sums, "float64")
    near = (sums / unit).astype(np.int64) + np.arange(-2, 3)[:, None, None]
    lowest = (near & -near).max(axis=0) * unit
    chance = 64 * unit  # five sums were tried, and any of a dozen bits may be the lowest

    def on_decimals(error: Any) -> Any:
        steps = np.moveaxis(_powers(10, 100 * means, DECIMAL_DIGITS), -1, 0)
        errors = (error(step) for step in steps)
        fits = (
            (np.abs(sums - np.round(sums / step) * step) <= within) * step / (2 * within)
            for step, within in zip(steps, errors, strict=True)
        )
        return sum(fits) / DECIMAL_DIGITS

    # Rounding errors follow the size of the values, and a mean near zero does not show that.
    exact = on_decimals(lambda step: counts * (2.0**-46 * means + 2.0**-38 * step))
    binary = (lowest >= np.minimum(2.0**-BINARY_DIGITS * means, 0.5)) * lowest / chance
    ratios: Floats = np.maximum(exact, binary)
    if width == "float64":
        return ratios
    gap = spacing(means, width)
    on_lattice = np.minimum(lowest, gap) / chance
    drifted = (on_lattice > 1) * on_decimals(lambda step: 4 * np.sqrt(counts) * gap)
    # Narrow floats hold a binary grid exactly, and a decimal one only roughly.
    narrow: Floats = np.fmax(ratios * (binary > 0), on_lattice * (1 + drifted * (exact < 2**16)))
    return narrow

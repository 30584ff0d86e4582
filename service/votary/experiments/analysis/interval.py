"""A betting confidence sequence for the mean of bounded observations (Waudby-Smith and Ramdas).

It holds at every sample size at once, so a verdict stays valid however often the report is read. Each end is
a one-sided test at `alpha` / 2: a gambler stakes the share λ of their wealth on each observation, and a mean
is ruled out once betting against it would have multiplied that wealth by 2 / `alpha`.
"""

import math
from typing import NamedTuple

import numpy as np

from ensembles.data.table import Floats, Indices

BETS = 0.8 / 2.0 ** np.arange(10)  # The wealth is a mixture over these values of λ.
# Paired differences are mostly 0, which makes large bets pay.
PAIRED_WEIGHTS = np.sqrt(BETS) / np.sqrt(BETS).sum()
EQUAL_WEIGHTS = np.full(len(BETS), 1 / len(BETS))
FACTORS_AT_ONCE = 256  # Each is between 0.2 and 1.8, so a product of this many fits in a float.
GROWTH = 1.05 ** np.arange(1, 500)  # the multiples of a sample for which intervals are forecast


class Wealth(NamedTuple):
    """What the interval needs of the observations x, each with its bound B. Samples merge by adding these.

    There is one row for each sample, and in the first two arrays one column for each bet.
    """

    rising: Floats  # Σ ln(1 + λ·x/B)
    falling: Floats  # Σ ln(1 - λ·x/B)
    size: Floats  # Σ 1/B

    def interval(self, alpha: float, *, paired: bool) -> tuple[Floats, Floats]:
        weights = PAIRED_WEIGHTS if paired else EQUAL_WEIGHTS
        return (
            -_solve(self.rising, weights, alpha) / self.size,
            _solve(self.falling, weights, alpha) / self.size,
        )

    def forecast(self) -> "Wealth":
        """The last sample grown by each factor in `GROWTH`, if later observations are like its own."""
        return Wealth(*(np.multiply.outer(GROWTH, each[-1]) for each in self))


def wealth_of(least: Floats, most: Floats, bounds: Floats | float, ends: Indices) -> Wealth:
    """The wealth after each count of observations in `ends`.

    An observation lies between its `least` and `most`, which are equal if it is known. Each end of the
    interval takes the one that is worse for it.
    """
    size = (1 / bounds).cumsum()[ends - 1] if isinstance(bounds, np.ndarray) else ends / bounds
    rising = _log_products(least / bounds, ends)
    return Wealth(rising, _log_products(most / -bounds, ends), size)


def observations_needed(
    mean: float, variance: float, bound: float, target: float, alpha: float, *, paired: bool
) -> int | None:
    """Roughly how many observations bring the interval within `target` of their mean, if any number does."""
    drift, spread = BETS * mean / bound, BETS**2 * (variance + mean**2) / bound**2 / 2
    one = Wealth((drift - spread)[None], (-drift - spread)[None], np.array([1 / bound]))
    low, high = one.forecast().interval(alpha, paired=paired)
    enough = GROWTH[(high - low) / 2 <= target]
    return math.ceil(enough[0]) if len(enough) else None


def _log_products(z: Floats, ends: Indices) -> Floats:
    """Σ ln(1 + λ·z) up to each end, for each bet.

    Logarithms would take most of a large report's time, so zeros are passed over, and factors are multiplied
    in blocks first.
    """
    moving = z.nonzero()[0]
    z, ends = (
        z[moving].clip(-1, 1),
        moving.searchsorted(ends),
    )  # Rounding may put a value just past its bound.
    starts = np.union1d(ends[ends < len(z)], np.arange(0, len(z), FACTORS_AT_ONCE))
    logs = np.zeros((len(starts) + 1, len(BETS)))
    for column, bet in enumerate(BETS):
        logs[1:, column] = np.log(np.multiply.reduceat(1 + bet * z, starts))
    return logs.cumsum(axis=0)[starts.searchsorted(ends)]


def _solve(log_wealth: Floats, weights: Floats, alpha: float) -> Floats:
    """For each row, the u at which Σ weight·exp(log wealth + λ·u) is 2 / `alpha`."""
    excess = log_wealth + np.log(weights * alpha / 2)
    # The logarithm of that sum is convex and rises with u. So Newton's method descends to the root from where
    # the first term reaches the goal by itself.
    u: Floats = (-excess / BETS).min(axis=1)
    for _ in range(8):
        terms = np.exp(excess + BETS * u[:, None])
        total = terms.sum(axis=1)
        u = u - np.log(total) * total / (terms @ BETS)
    return u

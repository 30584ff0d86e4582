"""The tests by which drift tells a change from chance. They save a worker from importing SciPy."""

from math import lgamma, log, log1p
from statistics import NormalDist

import numpy as np

from ensembles.data.table import Floats


def distributions_differ(counts: Floats, alpha: float) -> bool:
    """A G-test of whether two rows of counts come from one distribution."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    seen = counts > 0
    g = 2 * counts[seen] @ np.log(counts[seen] / expected[seen])
    freedom = max(1, int(seen.any(axis=0).sum()) - 1)
    # This is the Wilson-Hilferty approximation to the chi-squared quantile.
    variance = 2 / (9 * freedom)
    return bool(g > freedom * (1 - variance - NormalDist().inv_cdf(alpha) * variance**0.5) ** 3)


def chance_of_rise(hits: Floats, rows: Floats) -> float:
    """Fisher's exact test: the chance that the second of two samples gets this many of the hits, or more.

    Unlike a G-test, it holds for counts near 0, as when a rare class is no longer answered.
    """
    first, second, found, total = (round(count) for count in (*rows, hits[1], hits.sum()))
    ways = [
        _log_choose(second, count) + _log_choose(first, total - count)
        for count in range(max(found, total - first), min(second, total) + 1)
    ]
    return float(np.exp(np.array(ways) - _log_choose(first + second, total)).sum())


def chance_of_excess(hits: int, rows: int, rate: float) -> float:
    """A binomial test: the chance of this many hits or more, at this rate."""
    terms = [_log_choose(rows, k) + k * log(rate) + (rows - k) * log1p(-rate) for k in range(hits, rows + 1)]
    return float(np.exp(terms).sum())


def _log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)

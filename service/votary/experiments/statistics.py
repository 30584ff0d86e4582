"""The formulas behind assignment and verdicts. Each stays valid however often a report is read."""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

BETS = 0.8 / 2.0 ** np.arange(10)
PENALTIES = -np.log1p(-BETS) - BETS
BROKEN_SPLIT = math.log(1000)
PRIOR_UNITS = 100


def digests(texts: Iterable[str], salt: str = "") -> NDArray[np.uint64]:
    """The first 8 bytes of SHA-256(salt, a zero byte, text) for each text."""
    sha256, prefix = hashlib.sha256, f"{salt}\0".encode()
    joined = b"".join([sha256(prefix + text.encode(errors="surrogatepass")).digest() for text in texts])
    return np.frombuffer(joined, ">u8")[::4].astype(np.uint64)


def draw(unit: str, salt: str) -> float:
    """A number in [0, 1), the same on every machine. Its bits are the first of the unit's digest."""
    digest = hashlib.sha256(f"{salt}\0{unit}".encode(errors="surrogatepass")).digest()
    return (int.from_bytes(digest[:8]) >> 11) / 2.0**53


def pick(cumulative_shares: Sequence[float], drawn: float) -> int:
    """The first arm whose cumulative share exceeds the draw."""
    return bisect_right(cumulative_shares, drawn)


def radius(n: ArrayLike, squares: ArrayLike, bound: float, alpha: float) -> Floats:
    """Half the width of an empirical-Bernstein confidence sequence for the mean of n observations.

    `squares` is their sum of squares, and none exceeds `bound` in size. The interval holds at every n at
    once, with probability 1 - alpha.
    """
    penalty = PENALTIES * np.asarray(squares, float)[..., None] / bound**2
    goal = math.log(2 * len(BETS) / alpha)
    # Solve log sum exp(bet * u - penalty) = goal. That is convex and rising in u, so Newton's method
    # descends to the root from where the first term alone reaches the goal.
    u = ((goal + penalty) / BETS).min(axis=-1)
    for _ in range(8):
        terms = np.exp(BETS * u[..., None] - penalty - goal)
        total = terms.sum(axis=-1)
        u = u - np.log(total) * total / (terms @ BETS)
    return np.asarray(bound * u / np.asarray(n, float))


def split_evidence(counts: Sequence[int], shares: Sequence[float]) -> float:
    """The log of the evidence that units were not shared out as planned."""
    evidence = math.lgamma(PRIOR_UNITS) - math.lgamma(PRIOR_UNITS + sum(counts))
    for count, share in zip(counts, shares, strict=True):
        if share:
            prior = PRIOR_UNITS * share
            evidence += math.lgamma(prior + count) - math.lgamma(prior) - count * math.log(share)
        elif count:
            return math.inf
    return evidence

"""Shapley values of any game: which coalitions to evaluate, and how their worths become the values."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats

Masks = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Exact:
    """Every coalition. The first is empty."""

    factors: Floats  # players by coalitions

    def __len__(self) -> int:
        return len(self.factors.T)

    def masks(self, part: slice = slice(None)) -> Masks:
        """Coalitions by players."""
        return _members(np.arange(*part.indices(len(self))), len(self.factors))

    def values(self, worths: Floats) -> Floats:
        """From coalitions by rows, to players by rows."""
        values: Floats = self.factors @ (worths - worths[0])
        return values


@dataclass(frozen=True, eq=False)
class Sampled:
    """Antithetic permutation sampling: the players join one by one, in seeded orders and in their reverses.

    The first coalition is empty. The gains along one order add up to the whole, so the estimates do too.
    """

    ranks: NDArray[np.intp]  # orders by players: when each joins

    def __len__(self) -> int:
        return self.ranks.size + len(self.ranks)

    def masks(self, part: slice = slice(None)) -> Masks:
        """Coalitions by players."""
        order, size = np.divmod(np.arange(*part.indices(len(self))), self.ranks.shape[1] + 1)
        masks: Masks = self.ranks[order] < size[:, None]
        return masks

    def values(self, worths: Floats) -> Floats:
        gains = np.diff(worths.reshape(len(self.ranks), self.ranks.shape[1] + 1, worths.shape[1]), axis=1)
        values: Floats = np.take_along_axis(gains, self.ranks[:, :, None], axis=1).mean(axis=0)
        return values


def _members(coalitions: NDArray[np.intp], players: int) -> Masks:
    return (coalitions[:, None] >> np.arange(players) & 1).astype(bool)


@lru_cache(maxsize=16)
def exact(players: int) -> Exact:
    masks = _members(np.arange(1 << players), players)
    # For each size, the chance that a player joins after one given coalition of that size.
    chance = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)] + [0.0])
    sizes = masks.sum(axis=1)
    return Exact(np.where(masks.T, chance[sizes - 1], -chance[sizes]))


def sampled(players: int, pairs: int, seed: int = 0) -> Sampled:
    ranks = np.random.default_rng(seed).permuted(np.tile(np.arange(players), (pairs, 1)), axis=1)
    return Sampled(np.stack([ranks, players - 1 - ranks], axis=1).reshape(-1, players))

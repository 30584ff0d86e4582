"""A blend as a game among the members: what would it give if some cast their baseline ballots instead?"""

from dataclasses import dataclass, replace

import numpy as np

from ensembles.combiners.combiner import Combiner
from ensembles.combiners.shapley import Masks, exact, sampled
from ensembles.data.table import Floats, Indices, Table
from ensembles.decisions.threshold import TIE

EXACT_MEMBERS = 10
ORDER_PAIRS = 16
CELLS = 1 << 21  # the most ballot cells or worths in memory at once


@dataclass(frozen=True, eq=False)
class Contributions:
    """Passed-through inputs are one more player, after the members. Absent, they are the example's."""

    combiner: Combiner
    ballots: Floats
    weights: Floats
    table: Table
    baselines: Floats
    example: Table

    @staticmethod
    def size(players: int) -> int:
        """At most how many blends a row's Shapley values take."""
        return 1 << players if players <= EXACT_MEMBERS + 1 else 2 * ORDER_PAIRS * (players + 1)

    @property
    def players(self) -> int:
        return len(self.ballots) + self.combiner.reads_inputs

    def shapley(self, classes: Indices) -> tuple[Floats, Floats]:
        """For each row's class in `classes`: the contributions, players by rows; and the baseline."""
        members, rows, _ = self.ballots.shape
        if self.combiner.additive:
            shares, baselines = self._shares(), self.baselines[:, classes]
            gains = self.ballots[:, np.arange(rows), classes] - baselines
            return shares * gains, (shares * baselines).sum(axis=0)
        step = max(1, CELLS // self.size(self.players))
        if rows > step:
            parts = [
                self._part(slice(i, i + step)).shapley(classes[i : i + step]) for i in range(0, rows, step)
            ]
            return np.hstack([part[0] for part in parts]), np.hstack([part[1] for part in parts])
        few = members <= EXACT_MEMBERS
        plan = exact(self.players) if few else sampled(self.players, ORDER_PAIRS)
        worths = np.concatenate(
            [
                self._play(plan.masks(part))[0][:, np.arange(rows), classes]
                for part in self._batches(len(plan))
            ]
        )
        return plan.values(worths), worths[0]

    def without_each(self, blend: Floats) -> tuple[Floats, Indices]:
        """The blend and its leader with each member absent in turn: members by rows (by classes)."""
        if self.combiner.additive:
            blends = blend - self._shares()[:, :, None] * (self.ballots - self.baselines[:, None])
            return blends, (blends >= blends.max(axis=2, keepdims=True) - TIE).argmax(axis=2)
        absent = np.arange(len(self.ballots))[:, None]
        parts = [self._play(absent[part] != np.arange(self.players)) for part in self._batches(len(absent))]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def _shares(self) -> Floats:
        shares: Floats = self.weights.T / self.weights.sum(axis=1)
        return shares

    def _part(self, rows: slice) -> "Contributions":
        weights = self.weights if len(self.weights) == 1 else self.weights[rows]
        return replace(self, ballots=self.ballots[:, rows], weights=weights, table=self.table[rows])

    def _batches(self, coalitions: int) -> list[slice]:
        inputs = self.table.values.size if self.combiner.reads_inputs else 0
        step = max(1, CELLS // max(1, self.ballots.size + inputs))
        return [slice(i, i + step) for i in range(0, coalitions, step)]

    def _play(self, masks: Masks) -> tuple[Floats, Indices]:
        """Each coalition's blend and leader for each row."""
        members, rows, width = self.ballots.shape
        present = masks.T[:members, :, None, None]
        mixed = np.where(present, self.ballots[:, None], self.baselines[:, None, None])
        table = self.table
        if self.combiner.reads_inputs:
            both = Table.concat([table.to(self.example.schema), self.example])
            table = both[np.where(masks[:, -1:], np.arange(rows), rows).ravel()]
        weights = self.weights if len(self.weights) == 1 else np.tile(self.weights, (len(masks), 1))
        ballots = np.ascontiguousarray(mixed.reshape(members, len(masks) * rows, width))
        blends, leaders = self.combiner.blend(ballots, weights, table)
        return blends.reshape(len(masks), rows, width), leaders.reshape(len(masks), rows)

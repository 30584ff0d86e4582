"""Permutation sampling: seeded walks from each background row to the explained row.

A walk starts at a background row, and the players join one by one, each bringing the explained row's value.
A player's estimate is the mean change in the answer when it joins. Every background row starts equally many
walks, so the estimates add up to the answer minus the baseline.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Indices
from ensembles.engine.kernels.spans import CHUNK
from ensembles.explain.path_kernels import WORDS

MOST_STEPS = 1 << 16  # in a walk that trees follow, since they number its steps in two bytes


@dataclass(frozen=True, eq=False)
class Walks:
    """Walk w starts at background row `w % starts`. Its *steps* are numbered from `w * length`.

    At step 0 no player has joined yet. One more step follows the last player's, for what lasts to the end.
    """

    joiners: Indices  # walks by steps: the input that joins, or -1 at the first and the last step
    starts: int
    inputs: int

    @classmethod
    def seeded(cls, players: Indices, inputs: int, starts: int, pairs: int) -> Self:
        """From each of `starts` background rows, `pairs` random orders and their reverses.

        An order and its reverse together are exact wherever players interact only two at a time.
        """
        orders = np.random.default_rng(0).permuted(np.tile(players, (pairs, starts, 1)), axis=2)
        both = np.concatenate([orders, orders[..., ::-1]]).reshape(-1, len(players))
        return cls(np.pad(both, ((0, 0), (1, 1)), constant_values=-1), starts, inputs)

    def __len__(self) -> int:
        return len(self.joiners)

    @cached_property
    def in_lanes(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.int64]]:
        """The walks in chunks of `CHUNK` lanes, each of which lines up with a word of background rows.

        Gives when each input joins, by lane; each lane's last step, or 0 if it has no walk; and for each
        chunk its word and its first walk.
        """
        count, length = self.joiners.shape
        span = WORDS * CHUNK // self.starts * self.starts
        chunks = [
            (word, first + word * CHUNK, min(CHUNK, min(span, count - first) - word * CHUNK))
            for first in range(0, count, span)
            for word in range(WORDS)
            if word * CHUNK < min(span, count - first)
        ]
        joins = np.zeros((self.inputs, count), np.min_scalar_type(length - 1))
        joins[self.joiners[:, 1:-1], np.arange(count)[:, None]] = np.arange(1, length - 1)
        times = np.zeros((self.inputs, len(chunks) * CHUNK), joins.dtype)
        ends = np.zeros(len(chunks) * CHUNK, joins.dtype)
        for c, (_, first, lanes) in enumerate(chunks):
            times[:, c * CHUNK : c * CHUNK + lanes] = joins[:, first : first + lanes]
            ends[c * CHUNK : c * CHUNK + lanes] = length - 1
        return times, ends, np.array(chunks, np.int64)

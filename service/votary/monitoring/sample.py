"""A bounded sample of one version's recent rows, on which drift is measured.

Between two publications of its counts, a worker keeps a uniform reservoir sample of the rows that it
answered, so that neither a busy second nor one large sorted request can fill the window. The sample is then
reduced to histograms, and its rows are dropped.
"""

from collections.abc import Iterable
from time import time
from zlib import crc32

import numpy as np

from ensembles.data.reference import Reference, word_values
from ensembles.data.schema import Schema, locate
from ensembles.data.table import Floats, Indices
from votary.monitoring.joined_rows import JoinedRows
from votary.monitoring.snapshot import Block

WINDOW = 2000  # rows that drift is judged on
DRAW = 500  # the most that join them at each publication
BLOCK = 200  # rows leave the window at least this many at a time


class Sample:
    def __init__(self, schema: Schema, reference: Reference) -> None:
        self._columns = [*locate(list(reference.inputs), schema.names), len(schema)]
        self._histograms = [*reference.inputs.values(), reference.answers]
        self._schema, self._reference = schema, reference
        self._random = np.random.default_rng()
        self._drawn = np.empty((0, len(schema) + 1))
        self._keys = np.empty(0)  # a random key for each drawn row; the rows with the lowest keys stay
        self._blocks: list[Block] = []  # newest first

    def offer(self, rows: JoinedRows, predictions: np.ndarray) -> None:
        keys = np.concatenate([self._keys, self._random.random(len(predictions))])
        drawn = keys <= np.partition(keys, DRAW - 1)[DRAW - 1] if len(keys) > DRAW else keys >= 0
        kept, new = np.split(drawn, [len(self._keys)])
        added = np.column_stack([self._values(rows, new.nonzero()[0]), predictions[new]])
        self._drawn, self._keys = np.concatenate([self._drawn[kept], added]), keys[drawn]

    def _values(self, rows: JoinedRows, places: Indices) -> Floats:
        """These rows, with a number for each word. A word that has no bin is hashed, to find repeats."""
        values = rows.table.values[places]
        for j in self._schema.coded:
            if (is_word := values[:, j] < 0).any():
                column, words = self._schema.inputs[j], rows.words(j, places[is_word])
                if histogram := self._reference.inputs.get(column.name):
                    values[is_word, j] = word_values(column, histogram, words)
                else:
                    values[is_word, j] = [crc32(str(word).encode()) for word in words]
        return values

    def blocks(self) -> list[Block]:
        """The window, with the rows drawn since the last call."""
        if len(self._drawn):
            rows = self._drawn[:, self._columns]
            histograms = [
                histogram.in_same_bins(column)
                for histogram, column in zip(self._histograms, rows.T, strict=True)
            ]
            block = Block(time(), [[*s.counts.tolist(), s.missing] for s in histograms], _hashes(self._drawn))
            if self._blocks and len(self._blocks[0].hashes) < BLOCK:
                block = joined([block, self._blocks.pop(0)])
            self._blocks = window([block, *self._blocks])
            self._drawn, self._keys = self._drawn[:0].copy(), np.empty(0)
        return self._blocks


def window(blocks: Iterable[Block]) -> list[Block]:
    """The newest blocks, of any workers, that fill the window."""
    newest = sorted(blocks, key=lambda block: -block.time)
    rows = np.cumsum([len(block.hashes) for block in newest])
    return newest[: np.searchsorted(rows, WINDOW) + 1]


def joined(blocks: list[Block]) -> Block:
    counts = [np.sum(column, axis=0).tolist() for column in zip(*(b.counts for b in blocks), strict=True)]
    return Block(blocks[0].time, counts, [code for block in blocks for code in block.hashes])


def _hashes(rows: Floats) -> list[int]:
    """A hash of each row, to count repeats. It is the same in every worker, and too short to reveal a row."""
    return [crc32(row.tobytes()) & 0xFFFF for row in rows]

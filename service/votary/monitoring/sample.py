"""A bounded sample of one version's recent rows, on which drift is measured.

Between two publications of its counts, a worker keeps a uniform reservoir sample of the rows that it
answered, so that neither a busy second nor one large sorted request can fill the window. The sample is then
reduced to histograms, and its rows are dropped.
"""

from collections.abc import Iterable, Sequence
from time import time
from typing import Any
from zlib import crc32

import numpy as np

from ensembles.data.reference import Reference
from ensembles.data.schema import Schema, locate
from ensembles.data.table import Floats, Indices, Table
from votary.monitoring.snapshot import Block

WINDOW = 2000  # rows that drift is judged on
DRAW = 500  # the most that join them at each publication
BLOCK = 200  # rows leave the window at least this many at a time


class Sample:
    def __init__(self, schema: Schema, reference: Reference) -> None:
        self._columns = [*locate(list(reference.inputs), schema.names), len(schema)]
        self._histograms = [*reference.inputs.values(), reference.answers]
        self._texts = [j for j, column in enumerate(schema.inputs) if column.kind == "text"]
        # The columns whose cells a Table holds as words, each with its histogram unless it is free text.
        self._worded = {
            j: reference.inputs.get(schema.names[j]) for j in schema.coded if not schema.inputs[j].categories
        }
        self._random = np.random.default_rng()
        self._drawn = np.empty((0, len(schema) + 1))
        self._keys = np.empty(0)  # a random key for each drawn row; the rows with the lowest keys stay
        self._blocks: list[Block] = []  # newest first

    def offer(self, tables: Sequence[Table], values: Floats, predictions: np.ndarray) -> None:
        """`values` are those of all the tables, laid end to end."""
        keys = np.concatenate([self._keys, self._random.random(len(values))])
        drawn = keys <= np.partition(keys, DRAW - 1)[DRAW - 1] if len(keys) > DRAW else keys >= 0
        kept, new = np.split(drawn, [len(self._keys)])
        rows = np.column_stack([values[new], predictions[new]])
        if self._worded:
            self._replace_words(rows, tables, new.nonzero()[0])
        self._drawn, self._keys = np.concatenate([self._drawn[kept], rows]), keys[drawn]

    def _replace_words(self, rows: Floats, tables: Sequence[Table], places: Indices) -> None:
        """A word's code means something only in its own table. Free text becomes a hash, to find repeats."""
        ends = np.cumsum([len(table) for table in tables])
        sources = [tables[index] for index in np.searchsorted(ends, places, "right").tolist()]
        for j, histogram in self._worded.items():
            cells: list[Any] = [t.cell(j, code) for t, code in zip(sources, rows[:, j].tolist(), strict=True)]
            rows[:, j] = histogram.values_of(cells) if histogram else [crc32(str(c).encode()) for c in cells]

    def blocks(self) -> list[Block]:
        """The window, with the rows drawn since the last call."""
        if len(self._drawn):
            rows = self._drawn[:, self._columns]
            histograms = [
                histogram.in_same_bins(column)
                for histogram, column in zip(self._histograms, rows.T, strict=True)
            ]
            hashes = _hashes(self._drawn[:, self._columns + self._texts])
            block = Block(time(), [[*s.counts.tolist(), s.missing] for s in histograms], hashes)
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

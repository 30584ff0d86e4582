"""A bounded sample of one version's recent rows, on which drift is measured.

Between two publications of its counts, a worker keeps a uniform reservoir sample of the rows that it
answered, so that neither a busy second nor one large sorted request can push all others out of the window.
The sample is then reduced to histograms, and its rows are dropped.
"""

from collections import Counter
from collections.abc import Iterable
from time import time
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ensembles.data.reference import MIN_COUNT, Reference, count_sizes, word_values
from ensembles.data.schema import Schema, locate, spelled
from ensembles.data.table import Floats, Indices, Table
from votary.monitoring.joined_rows import JoinedRows
from votary.monitoring.snapshot import Block

WINDOW = 2000  # rows that drift is judged on
DRAW = 500  # the most that join a full window at each publication
BLOCK = 200  # rows leave the window at least this many at a time
MAX_NAMED = 10  # new categories of one column
MAX_NAME_LENGTH = 100


class Drawn(NamedTuple):
    """Sampled rows, in random order."""

    table: Table
    predictions: NDArray[Any]
    hashes: list[int]


class Sample:
    def __init__(self, schema: Schema, reference: Reference) -> None:
        self.blocks: list[Block] = []  # the window as it is published, newest first
        self.checked: list[Block] = []  # that of the rows on which a cascade was checked
        self._columns = [*locate(list(reference.inputs), schema.names), len(schema)]
        self._histograms = [*reference.inputs.values(), reference.answers]
        self._typical_sizes = np.array([each.typical_size or np.nan for each in self._histograms])
        self._schema, self.reference = schema, reference
        self._random = np.random.default_rng()
        self._blocks: list[Block] = []  # with every new category, also those too rare to publish
        self._empty()

    def _empty(self) -> None:
        self._table = Table(self._schema, np.empty((0, len(self._schema))))
        self._predictions = np.empty(0)
        self._keys = np.empty(0)  # a random key for each drawn row; the rows with the lowest keys stay
        self._capacity = max(DRAW, WINDOW - sum(len(block.hashes) for block in self._blocks))

    def offer(self, rows: JoinedRows, predictions: NDArray[Any]) -> None:
        keys, last = np.concatenate([self._keys, self._random.random(len(predictions))]), self._capacity - 1
        drawn = keys <= np.partition(keys, last)[last] if len(keys) > last else keys >= 0
        kept, new = (part.nonzero()[0] for part in np.split(drawn, [len(self._keys)]))
        self._table = Table.concat([self._table[kept], rows.take(new)])
        self._predictions = np.concatenate([self._predictions[kept], predictions[new]])
        self._keys = keys[drawn]

    def advance(self) -> Drawn | None:
        """Move the rows that were drawn since the last call into the window, and return them."""
        if not len(self._keys):
            return None
        order = self._keys.argsort()
        table, predictions = self._table[order], self._predictions[order]
        values = np.column_stack([self._numbers(table), predictions])
        hashes = _hashes(values)
        for start in range(0, len(values), DRAW):
            part = slice(start, start + DRAW)
            self._blocks = with_block(self._blocks, self._block(table[part], values[part], hashes[part]))
        self.blocks = _without_rare_names(self._blocks)
        self._empty()
        return Drawn(table, predictions, hashes)

    def _numbers(self, table: Table) -> Floats:
        """The rows with a number for each word. A word that has no bin is hashed, to find repeats."""
        values = table.values.copy()
        for j in self._schema.coded:
            if len(places := (values[:, j] < 0).nonzero()[0]):
                column, words = self._schema.inputs[j], _cells(table, j, places)
                if histogram := self.reference.inputs.get(column.name):
                    values[places, j] = word_values(column, histogram, words)
                else:
                    values[places, j] = [crc32(str(word).encode(errors="replace")) for word in words]
        return values

    def _block(self, table: Table, values: Floats, hashes: list[int]) -> Block:
        watched = values[:, self._columns]
        found = [each.in_same_bins(column) for each, column in zip(self._histograms, watched.T, strict=True)]
        sizes = count_sizes(watched, self._typical_sizes).tolist()
        counts = [[*each.counts.tolist(), each.missing, *own] for each, own in zip(found, sizes, strict=True)]
        return Block(time(), counts, hashes, self._new_categories(table, values))

    def _new_categories(self, table: Table, values: Floats) -> Counter[tuple[str, str]]:
        found: Counter[tuple[str, str]] = Counter()
        for j, histogram in zip(self._columns, self.reference.inputs.values(), strict=False):
            column = self._schema.inputs[j]
            if column.categories or histogram.categories is not None:
                new = table.unknown(j) if column.kind == "number" else values[:, j] < 0
                found.update((column.name, _name(cell)) for cell in _cells(table, j, new.nonzero()[0]))
        return found


def with_block(blocks: list[Block], block: Block) -> list[Block]:
    """One worker's window, after a new block has joined it."""
    if blocks and len(blocks[0].hashes) < BLOCK:
        block, blocks = joined([block, blocks[0]]), blocks[1:]
    return window([block, *blocks])


def window(blocks: Iterable[Block]) -> list[Block]:
    """The newest blocks, of any workers, that fill the window."""
    newest = sorted(blocks, key=lambda block: -block.time)
    rows = np.cumsum([len(block.hashes) for block in newest])
    return newest[: np.searchsorted(rows, WINDOW) + 1]


def joined(blocks: list[Block]) -> Block:
    counts = [np.sum(column, axis=0).tolist() for column in zip(*(b.counts for b in blocks), strict=True)]
    hashes = [code for block in blocks for code in block.hashes]
    return Block(blocks[0].time, counts, hashes, _count_names(blocks))


def commonest_names(blocks: list[Block]) -> dict[str, dict[str, int]]:
    """For each column, its commonest new categories. A rare one may identify a row, so it is left out."""
    named: dict[str, dict[str, int]] = {}
    for (column, name), count in _count_names(blocks).most_common():
        if count >= MIN_COUNT and len(named.setdefault(column, {})) < MAX_NAMED:
            named[column][name] = count
    return named


def _count_names(blocks: list[Block]) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for block in blocks:
        counts.update(block.new_categories)
    return counts


def _without_rare_names(blocks: list[Block]) -> list[Block]:
    keys = [(column, name) for column, names in commonest_names(blocks).items() for name in names]
    return [
        replace(each, new_categories={key: n for key in keys if (n := each.new_categories.get(key))})
        for each in blocks
    ]


def _cells(table: Table, j: int, rows: Indices) -> list[Any]:
    return [table.cell(j, code) for code in table.values[rows, j].tolist()]


def _name(cell: Any) -> str:
    return spelled(cell)[:MAX_NAME_LENGTH].encode(errors="replace").decode()


def _hashes(rows: Floats) -> list[int]:
    """A hash of each row, to count repeats. It is the same in every worker, and too short to reveal a row."""
    return [crc32(row.tobytes()) & 0xFFFF for row in rows]

"""Reads CatBoost's binary format, which is a row of FlatBuffers, into NumPy arrays without copying them.

CatBoost's JSON export would spell out every table of counters, which takes minutes and gigabytes for a large
model. The numbers of the fields are those of `model.fbs`, `features.fbs` and `ctr_data.fbs` in its source.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from ensembles.engine.groups import Array

BORDERS, BUCKETS, BINARIZED_TARGET_MEAN, FLOAT_TARGET_MEAN, COUNTER, FEATURE_FREQ = range(6)

_AS_TRUE = 2  # the treatment of NaN that makes it the highest value
_SLOT = np.dtype([("key", "<u8"), ("index", "<u4")])
_EMPTY_SLOT = 2**64 - 1


class _Record:
    """A table of FlatBuffers. It points to a list of its fields' offsets, with 0 for an absent one."""

    def __init__(self, content: bytes, pointer: int) -> None:
        self._content = content
        self._start = pointer + self._read("I", pointer)

    def _read(self, code: str, at: int) -> Any:
        return struct.unpack_from(f"<{code}", self._content, at)[0]

    def _place(self, field: int) -> int:
        offsets = self._start - self._read("i", self._start)
        offset = self._read("H", offsets + 4 + 2 * field) if 4 + 2 * field < self._read("H", offsets) else 0
        return offset and self._start + offset

    def _list(self, field: int) -> tuple[int, int]:
        """Where a list's items start, and how many they are."""
        if not (place := self._place(field)):
            return 0, 0
        start = place + self._read("I", place)
        return start + 4, self._read("I", start)

    def number(self, field: int, code: str, default: float = 0) -> Any:
        return self._read(code, place) if (place := self._place(field)) else default

    def array(self, field: int, dtype: str) -> Array:
        start, count = self._list(field)
        return np.frombuffer(self._content, dtype, count, start)

    def record(self, field: int) -> "_Record":
        return _Record(self._content, self._place(field))

    def records(self, field: int) -> list["_Record"]:
        start, count = self._list(field)
        return [_Record(self._content, start + 4 * i) for i in range(count)]


class Number(NamedTuple):
    column: int
    borders: Array
    missing_right: bool


class OneHot(NamedTuple):
    category: int
    hashes: Array


class Combination(NamedTuple):
    """What a counter is looked up by. Numbers and categories are each counted among their own kind."""

    categories: tuple[int, ...]
    borders: tuple[tuple[int, float], ...]  # whether a number is above a border
    matches: tuple[tuple[int, int], ...]  # whether a category has a hash


class Statistics(NamedTuple):
    """What training counted for each value of a combination."""

    combination: Combination
    kind: int
    slots: Array  # a hash table from a value's key to its index in `blob`
    blob: Array
    denominator: int
    classes: int

    def entries(self) -> tuple[Array, Array]:
        """The keys, and each one's index."""
        used = self.slots[self.slots["key"] != _EMPTY_SLOT]
        return used["key"], used["index"]


class Counter(NamedTuple):
    """A feature that CatBoost calls a CTR: `((count + prior) / (total + prior_total) + shift) * scale`."""

    statistics: Statistics
    target: int  # the class that is counted, or for `BORDERS` the last one that is not
    prior: float
    prior_total: float
    shift: float
    scale: float
    borders: Array


class SavedModel:
    """A split is an index among the borders of all numbers, all one-hot hashes, and all counters' borders."""

    def __init__(self, content: bytes) -> None:
        trees = _Record(content, 8).record(1)
        self.outputs: int = trees.number(0, "i")
        self.splits = trees.array(1, "<i4")
        self.sizes = trees.array(2, "<i4")  # each tree's number of splits if it is oblivious, else of nodes
        self.values = trees.array(8, "<f8")
        # For each node, how far ahead its children are. A 0 stands for the node's own leaf.
        self.steps = trees.array(10, "<u2,<u2").view("<u2").reshape(-1, 2)
        self.leaves = trees.array(11, "<u4")  # where each node's own leaf starts in `values`
        self.categories = {each.number(0, "i", -1): each.number(1, "i", -1) for each in trees.records(4)}
        self.numbers = {each.number(1, "i", -1): _number(each) for each in trees.records(5)}
        self.one_hots = [OneHot(each.number(0, "i", -1), each.array(1, "<i4")) for each in trees.records(6)]
        counters = trees.records(7)
        statistics = _statistics(content) if counters else {}
        self.counters = [_counter(each, statistics) for each in counters]


def _number(record: _Record) -> Number:
    missing_right = bool(record.number(0, "?")) and record.number(5, "b") == _AS_TRUE
    return Number(record.number(2, "i", -1), record.array(3, "<f4"), missing_right)


def _identity(base: _Record) -> tuple[Combination, int, int]:
    """What names some statistics: their combination, their kind, and how the target was cut into classes."""
    parts = base.record(0)
    lists = (tuple(parts.array(j, dtype).tolist()) for j, dtype in enumerate(["<i4", "<i4,<f4", "<i4,<i4"]))
    return Combination(*lists), base.number(1, "b"), base.number(2, "i")


def _statistics(content: bytes) -> dict[object, Statistics]:
    """After the trees comes a count, and then as many FlatBuffers, each after its size."""
    at = 8 + struct.unpack_from("<I", content, 4)[0]
    found: dict[object, Statistics] = {}
    count, at = struct.unpack_from("<I", content, at)[0], at + 4
    for _ in range(count):
        record = _Record(content, at + 4)
        identity = _identity(record.record(0))
        arrays = record.array(1, "u1").view(_SLOT), record.array(2, "u1")
        found[identity] = Statistics(*identity[:2], *arrays, record.number(3, "i"), record.number(4, "i"))
        at += 4 + struct.unpack_from("<I", content, at)[0]
    return found


def _counter(feature: _Record, statistics: dict[object, Statistics]) -> Counter:
    record = feature.record(0)
    return Counter(
        statistics[_identity(record.record(0))],
        target=record.number(1, "i"),
        prior=record.number(2, "f"),
        prior_total=record.number(3, "f", 1),
        shift=record.number(4, "f"),
        scale=record.number(5, "f", 1),
        borders=feature.array(1, "<f4"),
    )

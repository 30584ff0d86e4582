"""What one worker has counted, and how the workers of a server add their counts up.

Each worker replaces one file in a shared folder. A reader publishes its own counts before it adds those
of the others, so whichever worker answers, no total ever falls. For that, too, a dead worker's file stays.
"""

import secrets
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

Key = tuple[str, ...]  # a metric's name, then the values of its labels
K = TypeVar("K", bound=Hashable)


class Block(msgspec.Struct):
    """Some sampled rows, as counts in the bins of `data`. No row is kept."""

    time: float
    counts: list[list[int]]  # for each input, then for the answer: its bins, its gaps and its sizes
    hashes: list[int]  # one for each row, to detect repeated rows
    new_categories: dict[tuple[str, str], int] = {}  # by column and name


class Snapshot(msgspec.Struct):
    counts: dict[Key, float] = {}
    histograms: dict[Key, list[float]] = {}  # as `histogram` makes them
    timeline: dict[tuple[str, int, bool], list[float]] = {}  # durations by ensemble, slot and failure
    blocks: dict[tuple[str, int], list[Block]] = {}  # by ensemble and version
    checked: dict[tuple[str, int], list[Block]] = {}  # the same for a cascade, counting its disagreements

    def count(self, key: Key, amount: float) -> None:
        self.counts[key] = self.counts.get(key, 0) + amount

    def add(self, other: "Snapshot") -> None:
        for key, amount in other.counts.items():
            self.count(key, amount)
        for key, counts in other.histograms.items():
            accumulate(self.histograms, key, counts)
        for slot, counts in other.timeline.items():
            accumulate(self.timeline, slot, counts)
        for own, others in ((self.blocks, other.blocks), (self.checked, other.checked)):
            for version, blocks in others.items():
                own.setdefault(version, []).extend(blocks)


def histogram(bounds: Sequence[float], values: Sequence[float]) -> list[float]:
    """How many values lie up to each bound and past the last, and then their sum."""
    array = np.array(values, dtype=np.float64)
    counts = np.bincount(np.searchsorted(bounds, array), minlength=len(bounds) + 1)
    return [*counts.tolist(), float(array.sum())]


def accumulate(totals: dict[K, list[float]], key: K, counts: list[float]) -> None:
    totals[key] = [a + b for a, b in zip(totals[key], counts, strict=True)] if key in totals else counts


def add_up(encoded: Iterable[bytes]) -> Snapshot:
    total = Snapshot()
    for content in encoded:
        total.add(msgspec.msgpack.decode(content, type=Snapshot))
    return total


class SnapshotFiles:
    """The files through which workers share their snapshots. `folder` is None for a lone worker."""

    def __init__(self, folder: Path | None) -> None:
        self._file = folder and folder / f"{secrets.token_hex(8)}.counts"  # A process id could be reused.
        self._own = self._written = b""

    def publish(self, snapshot: Snapshot) -> None:
        self._own = msgspec.msgpack.encode(snapshot)
        if self._file and self._own != self._written:
            self._file.parent.mkdir(mode=0o700, exist_ok=True)  # The system may have deleted it as idle.
            draft = self._file.with_suffix(".draft")
            draft.write_bytes(self._own)
            draft.replace(self._file)
            self._written = self._own

    def read(self) -> Snapshot:
        files = self._file.parent.glob("*.counts") if self._file else ()
        return add_up([self._own, *(file.read_bytes() for file in files if file != self._file)])

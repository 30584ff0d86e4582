"""Which rows a version's `data` had, so that a later version can be compared with it fairly."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import spelled
from ensembles.data.table import Floats, Indices, Table
from ensembles.stored import stored

Hashes = NDArray[np.uint64]


@stored("held_out")
@dataclass(frozen=True, eq=False)
class HeldOut:
    """The rows of `data`. If anything learned from their labels, it has their out-of-fold answers too."""

    rows: Hashes
    answers: NDArray[np.int64] | Floats | None = None  # classes or numbers
    probabilities: Floats | None = None
    trained: tuple[str, ...] = ()  # the members that were trained on these rows, and answered out of fold

    def find(self, table: Table) -> Indices:
        """For each row of `table`, its index in `rows` or -1. The table has the version's inputs."""
        order, wanted = self.rows.argsort(), row_hashes(table)
        found: Indices = order[self.rows.searchsorted(wanted, sorter=order).clip(max=len(order) - 1)]
        return np.where(self.rows[found] == wanted, found, -1)

    def out_of_fold(
        self, found: Indices, answers: NDArray[Any], probabilities: Floats | None
    ) -> tuple[NDArray[Any], Floats | None]:
        """These answers, with the stored one in place of each row's that `find` has `found`."""
        if self.answers is None:
            return answers, probabilities
        known = found >= 0
        if probabilities is not None and self.probabilities is not None:
            probabilities = np.where(known[:, None], self.probabilities[found], probabilities)
        return np.where(known, self.answers[found], answers), probabilities


def row_hashes(table: Table) -> Hashes:
    """A hash of each row's cells, whatever the columns' order and their categories' codes.

    Equal rows are numbered, so that the k-th of them matches only the k-th in another table. Numbers are
    rounded to float32, since a table may have been through a format that keeps no more.
    """
    hashes = np.zeros(len(table), np.uint64)
    for j, column in enumerate(table.schema.inputs):
        if column.kind == "number":
            cells = _number_hashes(table.values[:, j])
        else:
            codes, index = np.unique(table.values[:, j], return_inverse=True)
            cells = np.array([_hash(table.cell(j, code)) for code in codes.tolist()], np.uint64)[index]
        hashes += _mixed(cells ^ np.uint64(_hash(column.name)))
    order = hashes.argsort(kind="stable")
    ranked = hashes[order]
    hashes[order] += _mixed((np.arange(len(order)) - ranked.searchsorted(ranked)).astype(np.uint64))
    return hashes


def _number_hashes(numbers: Floats) -> Hashes:
    with np.errstate(over="ignore"):
        rounded = np.where(np.isnan(numbers), np.nan, numbers + 0.0).astype(np.float32)
    return rounded.view(np.uint32).astype(np.uint64)


def _hash(cell: Any) -> int:
    text = spelled(cell) if cell == cell else ""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def _mixed(values: Hashes) -> Hashes:
    """SplitMix64's finaliser, after which each bit depends on all the others."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)

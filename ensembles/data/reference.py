"""A summary of `data` that holds none of its rows. Drift is measured against it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats, Table
from ensembles.stored import stored

DECILES = np.arange(1, 10) / 10


@stored("spread")
@dataclass(frozen=True, eq=False)
class Histogram:
    """One column's counts: in bins between `edges`, or without edges by category, with the unknown last."""

    edges: Floats
    counts: NDArray[np.intp]
    missing: int

    @classmethod
    def of_numbers(cls, values: Floats) -> "Histogram":
        present = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
        # The deciles of the distinct values keep some detail in a column that is nearly all zeros.
        cuts = [np.quantile(part, DECILES, method="lower") for part in (present, np.unique(present))]
        edges = np.unique(cuts)
        return cls(edges, np.zeros(len(edges) + 1, dtype=np.intp), 0).in_same_bins(values)

    @classmethod
    def of_codes(cls, codes: NDArray[np.generic], known: int) -> "Histogram":
        return cls(np.empty(0), np.zeros(known + 1, dtype=np.intp), 0).in_same_bins(codes)

    def in_same_bins(self, values: NDArray[np.generic]) -> "Histogram":
        """The histogram of other values. A negative code is an unknown category or an abstention."""
        numbers = values.astype(np.float64)
        present = numbers[~np.isnan(numbers)]
        if len(self.edges):
            bins = self.edges.searchsorted(present)
        else:
            bins = np.where(present < 0, len(self.counts) - 1, present).astype(np.intp)
        return Histogram(
            self.edges, np.bincount(bins, minlength=len(self.counts)), len(numbers) - len(present)
        )


@stored("reference")
@dataclass(frozen=True, eq=False)
class Reference:
    rows: int
    inputs: dict[str, Histogram]  # the number and category columns
    answers: Histogram
    labels: Floats | None  # each class's share
    rmse: float | None


def histograms(table: Table) -> dict[str, Histogram]:
    return {
        column.name: Histogram.of_numbers(values)
        if column.kind == "number"
        else Histogram.of_codes(values, len(column.categories))
        for column, values in zip(table.schema.inputs, table.values.T, strict=True)
        if column.kind == "number" or (column.kind == "category" and column.categories)
    }

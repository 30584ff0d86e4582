"""A summary of `data` that holds none of its rows. Drift is measured against it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Input, spelled
from ensembles.data.table import Floats, Table
from ensembles.stored import stored

DECILES = np.arange(1, 10) / 10
MAX_CATEGORIES = 200  # that are taken from `data` for one column
MIN_COUNT = 3  # a rarer value may identify a row, so it is never named
SIZE_FACTOR = 10  # a number is small or large if it is this many times from the typical size
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@stored("spread")
@dataclass(frozen=True, eq=False)
class Histogram:
    """One column's counts: in bins between `edges`, or without edges by category, with the unknown last."""

    edges: Floats
    counts: NDArray[np.intp]
    missing: int
    # Set where no member lists the column's categories, as with CatBoost: the common ones of `data`.
    categories: tuple[str, ...] | None = None
    # The median size of the numbers that are not 0, and what `count_sizes` gives for them. A change of unit
    # shows in these even if it leaves the numbers in their bins, as it may in a column of few values.
    typical_size: float | None = None
    sizes: tuple[int, ...] = (0, 0, 0)

    @classmethod
    def of_numbers(cls, values: Floats) -> "Histogram":
        present = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
        # The deciles of the distinct values keep some detail in a column that is nearly all zeros.
        cuts = [np.quantile(part, DECILES, method="lower") for part in (present, np.unique(present))]
        edges = np.unique(cuts)
        histogram = cls(edges, np.zeros(len(edges) + 1, dtype=np.intp), 0).in_same_bins(values)
        sized = np.abs(present[(present != 0) & np.isfinite(present)])
        typical = float(np.quantile(sized, 0.5, method="lower")) if len(sized) else None
        return replace(histogram, typical_size=typical).with_sizes_of(values)

    def with_sizes_of(self, values: Floats) -> "Histogram":
        (sizes,) = count_sizes(values[:, None], np.array([self.typical_size or np.nan])).tolist()
        return replace(self, sizes=tuple(sizes))

    @classmethod
    def of_codes(cls, codes: NDArray[np.generic], known: int) -> "Histogram":
        return cls(np.empty(0), np.zeros(known + 1, dtype=np.intp), 0).in_same_bins(codes)

    @classmethod
    def of_cells(cls, cells: NDArray[Any]) -> "Histogram":
        """The histogram of a column whose categories no member lists. The last bin holds the rare ones.

        Half of the rows choose the categories, and the other half are counted. Otherwise those that were
        common by chance would be expected to stay so, and any new rows would seem to have moved.
        """
        choosing, counted = np.array_split(np.random.default_rng(0).permutation(cells), 2)
        common = Counter(spelled(cell) for cell in choosing if cell == cell).most_common(MAX_CATEGORIES)
        categories = tuple(sorted(name for name, count in common if count >= MIN_COUNT))
        empty = cls(np.empty(0), np.zeros(len(categories) + 1, dtype=np.intp), 0, categories)
        whole = empty.in_same_bins(empty.codes_of(cells.tolist()))
        return empty.in_same_bins(empty.codes_of(counted.tolist())) if whole.counts[-1] else whole

    def codes_of(self, cells: Sequence[Any]) -> Floats:
        """Each cell's place among `categories`: -1 if it has none, and NaN if it is missing."""
        codes = [self._codes.get(spelled(cell), -1) if cell == cell else np.nan for cell in cells]
        return np.array(codes, dtype=np.float64)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.categories or ())}

    def in_same_bins(self, values: NDArray[np.generic]) -> "Histogram":
        """The histogram of other values. A negative code is an unknown category or an abstention."""
        numbers = values.astype(np.float64)
        present = numbers[~np.isnan(numbers)]
        if len(self.edges):
            bins = self.edges.searchsorted(present)
        else:
            bins = np.where(present < 0, len(self.counts) - 1, present).astype(np.intp)
        counts = np.bincount(bins, minlength=len(self.counts))
        return replace(self, counts=counts, missing=len(numbers) - len(present))


@stored("reference")
@dataclass(frozen=True, eq=False)
class Reference:
    rows: int
    inputs: dict[str, Histogram]  # every column but those of free text and dates
    answers: Histogram
    labels: Floats | None  # each class's share
    rmse: float | None
    # Set if members were trained on `data`. They answer its rows more boldly than they will answer new ones,
    # and a single fold's model differs from the mean that is served, so new answers should lie between.
    out_of_fold_answers: Histogram | None = None


def count_sizes(values: Floats, typical: Floats) -> NDArray[np.intp]:
    """For each column, how many of its numbers other than 0 are small, typical and large."""
    with np.errstate(over="ignore"):
        ratios = np.abs(values) / typical
    sized = (ratios > 0).sum(axis=0)
    small, large = sized - (ratios >= 1 / SIZE_FACTOR).sum(axis=0), (ratios > SIZE_FACTOR).sum(axis=0)
    return np.column_stack([small, sized - small - large, large])


def histograms(table: Table) -> dict[str, Histogram]:
    found = {column.name: _histogram(table, j) for j, column in enumerate(table.schema.inputs)}
    return {name: histogram for name, histogram in found.items() if histogram}


def word_values(column: Input, histogram: Histogram, words: Sequence[Any]) -> Floats:
    """What `in_same_bins` takes, for cells that a Table holds as words."""
    if column.categories:  # a word may be a known category in another spelling
        codes = [-1 if (code := column.labels.find(word)) is None else code for word in words]
        return np.array(codes, dtype=np.float64)
    if histogram.categories is None:
        return np.array([_as_number(word) for word in words], dtype=np.float64)
    return histogram.codes_of(words)


def _histogram(table: Table, j: int) -> Histogram | None:
    """None for free text, and for dates, which are expected to move."""
    column, values = table.schema.inputs[j], table.values[:, j].copy()
    if column.kind == "text":
        return None
    if column.kind == "number":
        return Histogram.of_numbers(values)
    cells, is_word = table.column(j), values < 0
    words = cells[is_word].tolist()
    if column.categories:
        histogram = Histogram.of_codes(values, len(column.categories))
        values[is_word] = word_values(column, histogram, words)
        return histogram.in_same_bins(values)
    if words and all(_DATE.match(str(word)) for word in words):
        return None
    if column.kind == "any" and not any(isinstance(word, str) for word in words):
        return Histogram.of_numbers(cells.astype(np.float64))
    return Histogram.of_cells(cells)


def _as_number(word: Any) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan

"""What passes between steps: at run time a matrix, and at build time a `Flow` that describes it.

"The original" is the fitted model or transformer as its own library runs it. A step receives a C-ordered
float64 matrix, which it must not modify. Where the original would hold float32, the values are already
rounded to float32. A group of one-hot columns travels as a single column of *codes*, so the engine's matrix
may be narrower than the original's. A sparse matrix travels as a `Csr`, and free text as a `TextMatrix`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ensembles.stored import stored

Matrix: TypeAlias = NDArray[np.float64]
Votes: TypeAlias = NDArray[np.int64]


class Unsupported(Exception):
    """This model cannot be compiled. The message says why, as a clause: "its kernel is a function"."""


class Csr(NamedTuple):
    """Compressed sparse rows: row i has `values[starts[i]:starts[i + 1]]` in those ascending `columns`."""

    starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    values: NDArray[np.float64]
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width


class TextMatrix(NamedTuple):
    """A matrix with free text in it: as in a Table, the value `-1 - i` stands for `words[i]`."""

    values: Matrix
    words: Sequence[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def column(self, j: int, categories: Sequence[Any] = ()) -> list[Any]:
        """A column's values, with None where one is missing. `categories` come from its `FlowColumn`."""
        words, codes = self.words, self.values[:, j].tolist()
        return [None if c != c else words[-1 - int(c)] if c < 0 else categories[int(c)] for c in codes]


@stored("engine.column")
@dataclass(frozen=True)
class FlowColumn:
    """One column of the engine's matrix, of one of four kinds.

    - number: a number, or NaN. It has `categories` if the original receives it as a pandas `category` column.
    - code: stands for `width` one-hot columns. It holds the index of the 1, or -1 if all are 0; never NaN.
    - category: not yet encoded. It holds an index in `categories`, NaN if missing, or below 0 if unknown.
      If the column is `hashed`, an unknown one is `-1 - hash`, as `HashWords` gives it.
    - text: free text, held like a category. A matrix with a text column is a `TextMatrix`.

    `origin` names the input that the column comes from, for error messages.
    """

    kind: Literal["number", "code", "category", "text"] = "number"
    width: int = 1
    categories: tuple[Any, ...] = ()
    origin: str | None = None
    hashed: bool = False

    @property
    def raw(self) -> bool:
        """Whether the column holds categories or text that no step has turned into numbers yet."""
        return self.kind in ("category", "text")


@dataclass(frozen=True)
class Flow:
    """Describes the matrix that a step receives, and the one that the original would receive in its place."""

    columns: tuple[FlowColumn, ...]
    dtype: str = "float64"  # the type of the original's numbers
    sparse: bool = False  # the original's matrix is sparse
    stores_zeros: bool = False  # and may store zeros, which XGBoost tells from the entries that it lacks
    gaps: bool = False  # the engine's matrix tells them apart too, by NaN for a number that is not stored
    nan_in_dicts: bool = False  # the original gets dicts with NaN for a missing value, not an absent key
    csr: bool = False  # the engine's matrix is a `Csr`, whose columns are all numbers
    names: tuple[str, ...] | None = None  # the original's matrix is a data frame with these columns
    flat: bool = False  # the original's matrix is one-dimensional, as a vectoriser takes it
    projected: bool = False  # some numbers come from a matrix product, so their last bits may differ
    float32: frozenset[str] = frozenset()  # in a data frame that also has float64, the columns of float32

    @classmethod
    def numbers(cls, width: int, dtype: str = "float64", *, csr: bool = False) -> "Flow":
        return cls((FlowColumn(),) * width, dtype, sparse=csr, csr=csr)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """The index of each column's first column in the original's matrix, followed by the total width."""
        return np.cumsum([0, *(column.width for column in self.columns)], dtype=np.int64)

    @property
    def width(self) -> int:
        """How many columns the original sees."""
        return int(self.starts[-1])

    @cached_property
    def places(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each of the original's columns: the engine's column, and its code (-1 for a number)."""
        ours = np.repeat(np.arange(len(self.columns)), np.diff(self.starts))
        coded = np.array([column.kind == "code" for column in self.columns], dtype=bool)
        return ours, np.where(coded[ours], np.arange(self.width) - self.starts[ours], -1)

    def has(self, kind: str) -> bool:
        return any(column.kind == kind for column in self.columns)

    def replace(self, **changes: Any) -> "Flow":
        return replace(self, **changes)

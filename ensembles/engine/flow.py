"""What passes between steps: at run time a matrix, and at build time a `Flow` that describes it.

A step is handed a C-ordered float64 matrix, which it must not change. Where the original would hold float32,
the values are already rounded to it. The matrix is narrower than the original's wherever one *code* stands
for a group of one-hot columns. Vectorised text travels as `Csr`, and text itself as `Texts`.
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
    """Row i holds `values[starts[i]:starts[i + 1]]`, in those `columns`, which ascend."""

    starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    values: NDArray[np.float64]
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width


class Texts(NamedTuple):
    """A matrix with free text in it: as in a Table, the value `-1 - i` stands for `words[i]`."""

    values: Matrix
    words: Sequence[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def column(self, j: int, categories: Sequence[Any] = ()) -> list[Any]:
        """A column's values, with None where one is missing. `categories` are those of its `Column`."""
        words, codes = self.words, self.values[:, j].tolist()
        return [None if c != c else words[-1 - int(c)] if c < 0 else categories[int(c)] for c in codes]


@stored("engine.column")
@dataclass(frozen=True)
class Column:
    """One column of the matrix.

    - number: a number, or NaN. It has `categories` if the original is handed it as a `category` column.
    - code: stands for `width` one-hot columns. It holds which of them is 1, or -1 if none is; never NaN.
    - category: not yet encoded. It holds an index in `categories`, NaN if missing, or below 0 if unknown.
    - text: the same, for free text. A flow with any is carried by `Texts`.

    `origin` names the input that it comes from, for errors.
    """

    kind: Literal["number", "code", "category", "text"] = "number"
    width: int = 1
    categories: tuple[Any, ...] = ()
    origin: str | None = None

    @property
    def raw(self) -> bool:
        return self.kind in ("category", "text")


@dataclass(frozen=True)
class Flow:
    """The matrix that a step is handed, and what the original would be handed in its place."""

    columns: tuple[Column, ...]
    dtype: str = "float64"  # of the original's numbers
    sparse: bool = False  # the original's matrix is sparse, and holds no zeros
    csr: bool = False  # ours is a `Csr`; all its columns are numbers
    names: tuple[str, ...] | None = None  # the original's is a data frame with these columns
    flat: bool = False  # the original's is one-dimensional, as a vectoriser takes it

    @classmethod
    def numbers(cls, width: int, dtype: str = "float64", *, csr: bool = False) -> "Flow":
        return cls((Column(),) * width, dtype, sparse=csr, csr=csr)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """For each of our columns, the first of the original's that it stands for; then their total."""
        return np.cumsum([0, *(column.width for column in self.columns)], dtype=np.int64)

    @property
    def width(self) -> int:
        """How many columns the original sees."""
        return int(self.starts[-1])

    @cached_property
    def places(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each of the original's columns: ours, and the code at which it is 1 (-1 for a number)."""
        ours = np.repeat(np.arange(len(self.columns)), np.diff(self.starts))
        coded = np.array([column.kind == "code" for column in self.columns], dtype=bool)
        return ours, np.where(coded[ours], np.arange(self.width) - self.starts[ours], -1)

    def has(self, kind: str) -> bool:
        return any(column.kind == kind for column in self.columns)

    def but(self, **changes: Any) -> "Flow":
        return replace(self, **changes)

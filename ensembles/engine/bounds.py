"""What an audit can prove of the matrices between steps, for any rows and without running a step.

Each step's `audit` takes the `Bounds` of its input, requires that its own arrays fit them, and gives those of
its result. The fields' types have been checked by then, but not the arrays' ranks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from ensembles.flaws import require

Form: TypeAlias = Literal["dense", "csr", "text"]  # a matrix, a `Csr` or a `TextMatrix`

MAX_WIDTH = 2**31 - 1  # a `Csr` holds its columns as int32
FREE_CELLS = 1 << 19
CELLS_PER_BYTE = 2
BATCH_ROWS = 256
SPARSE_ENTRIES = 64  # about the values in a sparse row that is made from text or by a native step


class Budget:
    """Limits the numbers that all steps together make for a row, in proportion to their stored bytes.

    Without it a few bytes could state a width of billions, or double one forty times.
    """

    def __init__(self, stored_bytes: int) -> None:
        self._left: float = FREE_CELLS + CELLS_PER_BYTE * stored_bytes
        self.patterns: set[str] = set()  # the token patterns that have been judged

    def spend(self, cells: float) -> None:
        self._left -= cells
        require(self._left >= 0, "its models need far more memory than their size accounts for")

    def spend_once(self, cells: float) -> None:
        """For memory that a whole batch shares, such as a layout."""
        self.spend(cells / BATCH_ROWS)


@dataclass(frozen=True)
class Bounds:
    budget: Budget
    form: Form
    width: int
    # The columns that are safe to index with. Each is never NaN, at least -1, and at most its limit here.
    codes: Mapping[int, float] = field(default_factory=dict)
    texts: frozenset[int] = frozenset()  # the columns that hold free text, unchanged
    entries: int = SPARSE_ENTRIES  # about the values that a row of a `Csr` stores

    def __post_init__(self) -> None:
        require(0 <= self.width <= MAX_WIDTH, "a step's width is out of range")
        self.budget.spend(self.entries if self.form == "csr" else self.width)

    def to(self, form: Form, width: int) -> "Bounds":
        """The bounds of a result that may hold any numbers."""
        return Bounds(self.budget, form, width, entries=self.width if self.form == "dense" else self.entries)

    def require(self, step: str, *forms: Form, width: int | None = None) -> None:
        """`step` takes one of these forms, and if it states a width, exactly so many columns and not none."""
        require(self.form in forms, f"{step} is given a {self.form} matrix, which it does not take")
        require(width is None or 0 < width == self.width, f"{step} takes {width} columns, not {self.width}")

    def require_codes(self, column: int, count: int) -> None:
        require(self.codes.get(column, count) < count, "a column of codes may hold one that is out of range")

    def joined(self, parts: Sequence["Bounds"]) -> "Bounds":
        """The bounds of these matrices, side by side."""
        require({part.form for part in parts} in ({"dense"}, {"csr"}), "unlike matrices are joined")
        codes: dict[int, float] = {}
        width = 0
        for part in parts:
            codes |= {width + j: limit for j, limit in part.codes.items()}
            width += part.width
        return Bounds(self.budget, parts[0].form, width, codes, entries=sum(part.entries for part in parts))


class AnswerBounds(NamedTuple):
    """The same for what a model gives."""

    values: Bounds
    votes: int | None = None  # every vote is below this; None if the model gives no votes

    @property
    def classes(self) -> int:
        """How many classes its votes can name, whether they are its own or the argmax of its values."""
        require(self.values.width, "a model gives no values")
        return self.values.width if self.votes is None else self.votes

"""The columns that a member or an ensemble takes, and how names and labels are matched to them."""

import hashlib
import json
import unicodedata
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Generic, Literal, TypeVar

from ensembles.errors import InputError, listed, nearest, quoted
from ensembles.stored import stored

Label = str | int | float | bool
Kind = Literal["number", "category", "text", "any"]
Absent = Literal["missing", "zero", "either", "neither"]
T = TypeVar("T")

# Where members disagree about an input's kind, the later one here wins: it converts to the earlier ones.
_KINDS: tuple[Kind, ...] = ("any", "number", "category", "text")


def fold(text: str) -> str:
    """Text for a loose comparison, which ignores case, Unicode form and surrounding spaces."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def fold_name(name: str) -> str:
    """`fold` for a column's name. Underscores match spaces, since LightGBM replaces spaces with them."""
    return fold(name).replace("_", " ")


def spelled(value: object) -> str:
    """A cell as text, the same whether 7 came as an integer or a float."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


class Labels:
    """Finds a value's index among classes or categories: exactly, else by its text, else ignoring case."""

    def __init__(self, labels: Sequence[Label], *, fold_text: bool = True) -> None:
        self.exact: dict[object, int] = {spelled(label): index for index, label in enumerate(labels)}
        self.exact |= {label: index for index, label in enumerate(labels)}
        self._folded: dict[str, int | None] = {}
        for index, label in enumerate(labels):
            if isinstance(label, str) and not fold_text:
                continue
            for key in {fold(spelled(label)), fold(str(label))}:
                self._folded[key] = None if key in self._folded else index
        self._numbers = {label: index for index, label in enumerate(labels) if not isinstance(label, str)}

    def find(self, value: object) -> int | None:
        for candidate in (value, spelled(value)):
            if candidate in self.exact:
                return self.exact[candidate]
        found = self._folded.get(fold(spelled(value)))
        if found is None and self._numbers and isinstance(value, str):
            try:
                # A float would take a large integer for its neighbour.
                return self._numbers.get(int(value) if value.strip().isdecimal() else float(value))
            except ValueError:
                return None
        return found


@stored("input")
@dataclass(frozen=True)
class Input:
    """One input column. `typical` is its usual value, for examples.

    A "number" has `categories` if members use it only as a category, as with a one-hot encoded integer.
    The kind "any" is for a column whose type the member does not reveal: it takes numbers and text.

    A `verbatim` column keeps each cell as it was sent, with its type, for a member that runs the user's own
    code on it. If it `needs_type`, that code tells 7 from "7", and so a CSV cell of digits is refused. If
    it `reads_spelling`, the code tells only 1.1 from "1.10", and so a number that is spelled unusually is.
    Its `texts` are categories, such as "none", that would otherwise spell a missing value in CSV. If it is
    `loose`, it is for a library's model, which takes the spelling of a category that another member lists.

    A row that is a dict may leave out an `optional` column. `absent` says which cell stands for that: a
    missing value, or 0 for a member that gets a missing value as NaN. To some members "either" is the same,
    and to some "neither" will do.
    A `gapless` column refuses a missing value, since nothing shows which of the two that would be.

    The `categories` of a `partial` column are only some of those in training. Text must then match one
    exactly, since "paris" may have been a rare category of its own beside "Paris".
    """

    name: str
    kind: Kind = "number"
    categories: tuple[Label, ...] = ()
    typical: Label | None = None
    verbatim: bool = False
    needs_type: bool = False
    reads_spelling: bool = False
    optional: bool = False
    partial: bool = False
    absent: Absent = "missing"
    texts: tuple[str, ...] = ()
    loose: bool = False
    gapless: bool = False

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.categories, fold_text=not self.partial)

    @property
    def example(self) -> Label:
        if self.typical is not None:
            return self.typical
        if self.categories:
            return self.categories[0]
        return "some text" if self.kind in ("text", "category") else 0

    def merged(self, other: "Input") -> "Input":
        """One input that suits two members, which read the same column as `self` and as `other`."""
        both = self, other
        absent = {each.absent for each in both} - {"either"}
        return replace(
            self.joined(other),
            optional=self.optional and other.optional and len(absent) < 2,
            absent=min(absent, default="either"),
            partial={each.partial for each in both if each.categories} == {True},
            texts=tuple(dict.fromkeys(self.texts + other.texts)),
            loose=self.loose and other.loose,
            gapless=self.gapless or other.gapless,
        )

    def joined(self, other: "Input") -> "Input":
        """An input whose kind, categories and example suit both uses of a column."""
        if (self.verbatim or other.verbatim) and "text" not in (self.kind, other.kind):
            return self._joined_verbatim(other)
        if self.kind != other.kind:
            narrow, wide = sorted((self, other), key=lambda i: _KINDS.index(i.kind))
            # Any text would do for a member that lists no categories, but not for one that takes numbers.
            if narrow.kind == "number" and wide.typical is None and not wide.categories:
                wide = replace(wide, typical=narrow.example)
            return replace(wide, name=self.name)
        categories = tuple(dict.fromkeys(self.categories + other.categories))
        if self.kind == "number" and not (self.categories and other.categories):
            # The example must still suit the member that wants one of its categories.
            strict = self if self.categories else other if other.categories else None
            if strict:
                return Input(self.name, typical=strict.example)
        typical = other.typical if self.typical is None else self.typical
        shared = [c for c in self.categories if c in other.labels.exact]
        if shared and typical not in shared:
            typical = shared[0]
        return Input(self.name, self.kind, categories, typical)

    def _joined_verbatim(self, other: "Input") -> "Input":
        """The cells stay as sent, and each member reads them its own way. It holds text if either says so."""
        both = (self, other)
        textual = any(i.kind == "category" and isinstance(i.example, str) for i in both)
        # The example comes from the member that is the hardest to please.
        strict = max(
            both, key=lambda i: (bool(i.categories), i.kind == "category", i.typical is not None, i.verbatim)
        )
        return Input(
            self.name,
            "category" if textual else "any",
            tuple(dict.fromkeys(self.categories + other.categories)),
            strict.example,
            verbatim=True,
            needs_type=not textual and all(i.kind == "any" for i in both) and any(i.needs_type for i in both),
            reads_spelling=not textual and any(i.reads_spelling for i in both),
        )


@stored("schema")
@dataclass(frozen=True)
class Schema:
    inputs: tuple[Input, ...]

    def __len__(self) -> int:
        return len(self.inputs)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.inputs)

    @cached_property
    def gapless(self) -> list[int]:
        return [j for j, column in enumerate(self.inputs) if column.gapless]

    @cached_property
    def key(self) -> str:
        """A hash that two schemas share exactly when they encode rows alike, so no conversion is needed."""
        parts: list[tuple[object, ...]] = [
            (i.name, i.kind, i.categories, "verbatim")
            if i.verbatim
            else (i.name, i.kind, i.categories if i.kind == "category" else ())
            for i in self.inputs
        ]
        parts += [(i.name, "partial") for i in self.inputs if i.partial]
        parts += [(i.name, "loose") for i in self.inputs if i.loose]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @cached_property
    def positional(self) -> bool:
        """Whether these are the unnamed columns of a bare array."""
        return self.names == tuple(f"x{j}" for j in range(len(self)))

    @cached_property
    def coded(self) -> tuple[int, ...]:
        """The positions of the columns that a Table stores as codes rather than as numbers."""
        return tuple(j for j, column in enumerate(self.inputs) if column.kind != "number")

    @cached_property
    def categorical(self) -> tuple[int, ...]:
        """The positions of the columns that have categories, so that a value can be an unknown one."""
        return tuple(j for j, column in enumerate(self.inputs) if column.categories)

    @cached_property
    def numeric_categorical(self) -> tuple[int, ...]:
        """The `categorical` columns that hold numbers. Their unknown values are not in `Table.words`."""
        return tuple(j for j in self.categorical if self.inputs[j].kind == "number")

    @cached_property
    def cells_of(self) -> Callable[[Any], tuple[Any, ...]]:
        """A function that picks a dict's cells in the inputs' order, or raises KeyError."""
        return self._with_optional_cells if self._absent else self._exact_cells

    @cached_property
    def _exact_cells(self) -> Callable[[Any], tuple[Any, ...]]:
        return itemgetter(*self.names) if len(self) > 1 else self._only_cell

    @cached_property
    def _absent(self) -> dict[Any, int | None]:
        return {i.name: 0 if i.absent == "zero" else None for i in self.inputs if i.optional}

    @cached_property
    def _folded_names(self) -> dict[str, str]:
        return {fold_name(name): name for name in self.names}

    def _with_optional_cells(self, row: Any) -> tuple[Any, ...]:
        try:
            cells = self._exact_cells(row)
        except KeyError:
            cells = self._exact_cells(self.filled(row))
        return cells

    def filled(self, row: Any) -> Any:
        """A dict with a cell for each optional column that it leaves out."""
        if not self._absent:
            return row
        # A key in another spelling is not an absent one.
        extra = row.keys() - self._absent.keys()
        loose = {self._folded_names.get(fold_name(str(key))): row[key] for key in extra}
        self._refuse_joined_keys(extra, row)
        return {**self._absent, **loose, **row}

    def _refuse_joined_keys(self, extra: Iterable[object], row: Any) -> None:
        """A DictVectorizer keeps the key "word=a" just as it keeps the category "a" of the key "word"."""
        for key in extra:
            name, joined, category = str(key).partition("=")
            if joined and name in self._absent and name not in row:
                raise InputError(
                    f"the key {quoted(key)} would be ignored. Send {quoted(category)} in this column, "
                    "or train the DictVectorizer with a `separator` that no key holds.",
                    code="missing_column",
                    column=name,
                )

    def _only_cell(self, row: Any) -> tuple[Any]:
        return (row[self.names[0]],)

    @property
    def example(self) -> dict[str, Label]:
        return {column.name: column.example for column in self.inputs}

    def locate(self, given: Sequence[object]) -> list[int]:
        """Where each input is among the given column names."""
        return locate(self.names, given)

    @classmethod
    def merge(cls, schemas: Iterable["Schema"]) -> "Schema":
        """The union of the schemas' inputs, in the order in which they first appear."""
        merged: dict[str, Input] = {}
        for schema in dict.fromkeys(schemas):
            own = set(schema.names)
            others = {fold_name(name): name for name in merged if name not in own}
            for column in schema.inputs:
                name = column.name
                name = name if name in merged else others.get(fold_name(name), name)
                if name in merged:
                    column = merged[name].merged(column)
                merged[name] = column
        return cls(tuple(merged.values()))


class SchemaCache(Generic[T]):
    """A value that is derived once for each Schema object, and dropped when that schema is.

    It is keyed by identity, because hashing a schema reads all of its categories. The value must not refer to
    its schema, or neither would ever be freed.
    """

    def __init__(self, derive: Callable[[Schema], T]) -> None:
        self._derive = derive
        self._values: dict[int, T] = {}

    def get(self, schema: Schema) -> T:
        try:
            return self._values[id(schema)]
        except KeyError:
            pass
        value = self._values[id(schema)] = self._derive(schema)
        weakref.finalize(schema, self._values.pop, id(schema), None)
        return value


def locate(wanted: Sequence[str], given: Sequence[object]) -> list[int]:
    """The position in `given` of each wanted name: exact, else in another case or with spaces around."""
    claimed = set(wanted)
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(map(str, given)):
        if name in claimed:
            exact.setdefault(name, []).append(position)
        else:
            loose.setdefault(fold_name(name), []).append(position)
    positions = []
    for name in wanted:
        found = exact.get(name) or loose.get(fold_name(name), [])
        if len(found) > 1:
            raise InputError(
                f"it could be any of {listed(given[p] for p in found)}. Keep only one of them.",
                code="ambiguous_column",
                column=name,
            )
        if not found:
            close = nearest(name, (given[p] for group in loose.values() for p in group))
            fix = f"The nearest name sent is {quoted(close)}: rename it." if close else "Add it."
            raise InputError(f"this column is absent. {fix}", code="missing_column", column=name)
        positions.append(found[0])
    return positions

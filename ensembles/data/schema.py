"""The columns that a member or an ensemble takes, and how names and labels are matched to them."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal

from ensembles.errors import InputError, listed, nearest, quoted
from ensembles.stored import stored

Label = str | int | float | bool
Kind = Literal["number", "category", "text", "any"]

# Where members disagree about a column, it takes the later kind, from which the earlier ones can be made.
_KINDS: tuple[Kind, ...] = ("any", "number", "category", "text")


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def fold_name(name: str) -> str:
    """LightGBM turns the spaces in a column's name into underscores."""
    return fold(name).replace("_", " ")


def spelled(value: object) -> str:
    """A cell as text, the same whether 7 came as an integer or a float."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


class Labels:
    """Finds a value among classes or categories: as it is, else as text, else in another case."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self.exact: dict[object, int] = {spelled(label): index for index, label in enumerate(labels)}
        self.exact |= {label: index for index, label in enumerate(labels)}
        self._folded: dict[str, int | None] = {}
        for index, label in enumerate(labels):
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
                return self._numbers.get(float(value))
            except ValueError:
                return None
        return found


@stored("input")
@dataclass(frozen=True)
class Input:
    """One column. A "number" has `categories` when it is only ever used as one of those numbers."""

    name: str
    kind: Kind = "number"
    categories: tuple[Label, ...] = ()
    typical: Label | None = None

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.categories)

    @property
    def example(self) -> Label:
        if self.typical is not None:
            return self.typical
        if self.categories:
            return self.categories[0]
        return "some text" if self.kind in ("text", "category") else 0

    def joined(self, other: "Input") -> "Input":
        """The input that serves both."""
        if self.kind != other.kind:
            return replace(max(self, other, key=lambda i: _KINDS.index(i.kind)), name=self.name)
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
    def key(self) -> str:
        """Equal for two schemas exactly when a Table of one is a Table of the other."""
        parts = [(i.name, i.kind, i.categories if i.kind == "category" else ()) for i in self.inputs]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @cached_property
    def positional(self) -> bool:
        """Whether these are the unnamed columns of a bare array."""
        return self.names == tuple(f"x{j}" for j in range(len(self)))

    @cached_property
    def coded(self) -> tuple[int, ...]:
        """The columns that hold codes rather than numbers."""
        return tuple(j for j, column in enumerate(self.inputs) if column.kind != "number")

    @cached_property
    def categorical(self) -> tuple[int, ...]:
        """The columns in which a value can be unknown."""
        return tuple(j for j, column in enumerate(self.inputs) if column.categories)

    @cached_property
    def enumerated(self) -> tuple[int, ...]:
        """Those of them that hold numbers, where an unknown value leaves no word."""
        return tuple(j for j in self.categorical if self.inputs[j].kind == "number")

    @cached_property
    def cells_of(self) -> Callable[[Any], tuple[Any, ...]]:
        """Picks the cells of a row that has exactly these names."""
        return itemgetter(*self.names) if len(self) > 1 else self._only_cell

    def _only_cell(self, row: Any) -> tuple[Any]:
        return (row[self.names[0]],)

    @cached_property
    def memo(self) -> dict[object, Any]:
        """What other modules derive from this schema, kept for as long as it lives."""
        return {}

    @property
    def example(self) -> dict[str, Label]:
        return {column.name: column.example for column in self.inputs}

    def locate(self, given: Sequence[object]) -> list[int]:
        """Where each input is among the given column names."""
        return locate(self.names, given)

    @classmethod
    def merge(cls, schemas: Iterable["Schema"]) -> "Schema":
        """Every column of any of them, in the order first seen."""
        merged: dict[str, Input] = {}
        for schema in dict.fromkeys(schemas):
            own = set(schema.names)
            others = {fold_name(name): name for name in merged if name not in own}
            for column in schema.inputs:
                name = column.name
                name = name if name in merged else others.get(fold_name(name), name)
                merged[name] = merged[name].joined(column) if name in merged else column
        return cls(tuple(merged.values()))


def locate(wanted: Sequence[str], given: Sequence[object]) -> list[int]:
    """The position in `given` of each wanted name: exact, else in another case or with spaces around."""
    claimed = set(wanted)
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(map(str, given)):
        (exact.setdefault(name, []) if name in claimed else loose.setdefault(fold_name(name), [])).append(
            position
        )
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

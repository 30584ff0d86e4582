"""Probes custom code with made-up values, for a column whose type nothing else shows.

Its values then keep the type in which they are sent, unless the code plainly takes only text or only numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ensembles.data.cells import encode_cells, literal
from ensembles.data.from_rows import from_rows
from ensembles.data.table import Table
from ensembles.members.behaviour import Behaviour, behaviour_of, with_dtypes
from ensembles.members.inputs.column_types import (
    ColumnType,
)
from ensembles.members.inputs.dtypes import DATETIME, DATETIME_NS, NUMERIC, OWN, TEXT, Dtype
from ensembles.members.inputs.tracing import Later
from ensembles.members.native import NativeMember
from ensembles.members.smoke_checks import ROWS, made_up_rows

# What a column without a known type is tried with, both as text and as the values that it spells.
_PROBES = (
    [str(n) for n in range(1, ROWS + 1)],
    ["0", "1"],
    ["True", "False"],
    [f"20{10 + n}{n % 12 + 1:02}{n + 1:02}" for n in range(ROWS)],
)
_DATES = [f"20{10 + n}-01-15" for n in range(ROWS)]


# What a comparison of two types shows. One "runs" if the other fails, and "wins" if the other says less.
Verdict = Literal["neither runs", "first runs", "second runs", "first wins", "second wins", "same", "differ"]


class _Inert(str):
    """Text that fails where Python would repeat it or read it as a number."""

    def _fail(self, *others: object) -> Any:
        raise TypeError("text is used as a number")

    __mul__ = __rmul__ = __float__ = _fail


@dataclass(frozen=True)
class InertText(Dtype):
    def value_of(self, cell: Any) -> Any:
        return _Inert(super().value_of(cell))


@dataclass(frozen=True)
class _WatchedText(Dtype):
    """Text that notes each value that code compares it with by order, as it would an ordered `category`."""

    comparisons: list[str] = field(default_factory=list)

    def value_of(self, cell: Any) -> Any:
        comparisons = self.comparisons

        class Watched(str):
            def _compare(self, other: object) -> bool:
                if type(other) is str:
                    comparisons.append(other)
                return False

            __lt__ = __le__ = __gt__ = __ge__ = _compare

        return Watched(super().value_of(cell))


def _probe(member: NativeMember, j: int, dtype: Dtype, cells: Sequence[Any]) -> Behaviour | Exception:
    """The behaviour on rows that differ only in column `j`."""
    row = list(made_up_rows(member.schema, 1)[1:].to_rows()[0].values())
    # The other columns are decoded once, so that each of them holds a single value to convert.
    table = from_rows(member.schema, [row])
    values, words = table.values.repeat(len(cells), axis=0), list(table.words)
    values[:, j] = encode_cells(member.schema.inputs[j], cells, words)
    table = Table(member.schema, values, words)
    return behaviour_of(with_dtypes(member, {j: dtype}, {}), table)


def compares_by_order(member: NativeMember, j: int) -> bool:
    """Whether the code compares the column's text with `<` or `>`, which an ordered `category` redefines."""
    watched, example = _WatchedText("object[str]"), member.schema.inputs[j].example
    if isinstance(example, str):
        _probe(member, j, watched, [example])
    return bool(watched.comparisons)


def counts_in_units(member: NativeMember, j: int) -> bool:
    """Whether the code parses dates and takes them for numbers of their unit, as `astype("int64")` does."""
    parsed = _probe(member, j, Dtype(TEXT), _DATES)
    if isinstance(parsed, Exception) or not parsed.equals(_probe(member, j, Dtype(DATETIME), _DATES)):
        return False
    return _verdict(parsed, _probe(member, j, Dtype(DATETIME_NS), _DATES)) == "differ"


def probed_type(member: NativeMember, j: int, own: ColumnType, later: Later) -> ColumnType:
    """`own`, the type that keeps each value's own, or a narrower one if the code shows it."""
    known = [str(category) for category in later.categories[:ROWS]]
    is_spelled = bool(known) and all(isinstance(literal(text), int | float) for text in known)
    verdicts = set()
    for texts in (*_PROBES, known) if is_spelled else _PROBES:
        verdicts.add(verdict := _text_against_numbers(member, j, texts))
        if verdict == "first wins":
            return ColumnType(Dtype(TEXT), texts[0])
    if is_spelled and (numbers := _spelled_numbers(member, j, known)):
        return numbers
    verdicts.discard("neither runs")
    is_text = isinstance(own.example, str)
    if is_text and verdicts <= {"first runs"}:
        return replace(own, dtype=Dtype(TEXT))
    if "differ" in verdicts:
        return replace(own, needs_type=True)
    if not is_text and (verdicts == {"second runs"} or "second wins" in verdicts):
        return replace(own, dtype=Dtype(NUMERIC))
    return own


def _text_against_numbers(member: NativeMember, j: int, texts: list[str]) -> Verdict:
    as_numbers = _probe(member, j, Dtype(OWN), list(map(literal, texts)))
    verdict = _verdict(_probe(member, j, Dtype(TEXT), texts), as_numbers)
    if verdict == "differ" and isinstance(_probe(member, j, InertText("object[str]"), texts), Exception):
        return "second wins"
    return verdict


def _spelled_numbers(member: NativeMember, j: int, known: list[str]) -> ColumnType | None:
    """Integers or floats, if a later encoder knows only the spelling of one: "1", or "1.0"."""
    numbers = list(map(literal, known))
    if bool in map(type, numbers) or isinstance(_probe(member, j, Dtype(OWN), numbers), Exception):
        return None
    match _verdict(*(_probe(member, j, Dtype(name), numbers) for name in ("int64", "float64"))):
        case "first wins":
            return ColumnType(Dtype("int64"), numbers[0], is_large=True)
        case "second wins":
            return ColumnType(Dtype("float64"), numbers[0])
    return None


def _verdict(first: Behaviour | Exception, second: Behaviour | Exception) -> Verdict:
    if isinstance(first, Exception):
        return "neither runs" if isinstance(second, Exception) else "second runs"
    if isinstance(second, Exception):
        return "first runs"
    if first.says_more_than(second):
        return "first wins"
    if second.says_more_than(first):
        return "second wins"
    return "same" if first.equals(second) else "differ"

"""Probes custom code with chosen values in one column, to learn what it makes of their type.

A column whose type nothing else shows keeps each value's own, unless the code plainly takes only text or only
numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

import numpy as np

from ensembles.data.cells import encode_cells, literal
from ensembles.data.schema import Input
from ensembles.data.table import Table
from ensembles.members.behaviour import Behaviour, behaviour_of, with_dtypes
from ensembles.members.inputs.column_types import ColumnType
from ensembles.members.inputs.dtypes import DATETIME, DATETIME_NS, NUMERIC, OWN, TEXT, Dtype
from ensembles.members.inputs.tracing import Later
from ensembles.members.native import NativeMember
from ensembles.members.smoke_checks import ROWS, answered_rows, made_up_rows, real_rows

# What a column without a known type is tried with, both as text and as the values that it spells.
_PROBES = (
    [str(n) for n in range(1, ROWS + 1)],
    ["0", "1"],
    ["True", "False"],
    [f"20{10 + n}{n % 12 + 1:02}{n + 1:02}" for n in range(ROWS)],
)
_DATES = [f"20{10 + n}-01-15" for n in range(ROWS)]
_DECIMALS = [f"{2001 + n}.{n % 9 + 1}" for n in range(ROWS)]
# In UTC each of these is in the month before, and the first of them in the year before.
_LOCAL_DATES = [f"{2020 + n // 12}-{n % 12 + 1:02}-01T{n % 12:02}:15:00+12:30" for n in range(ROWS)]

# What a comparison of two types shows. One "runs" if the other fails, and "wins" if the other says less.
Verdict = Literal["neither runs", "first runs", "second runs", "first wins", "second wins", "same", "differ"]
# The behaviour with each of some cells, in some dtype, in one column of one row.
Probe = Callable[[Dtype, Sequence[Any]], Behaviour | Exception]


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


def _answered(member: NativeMember, count: int = ROWS) -> Table:
    """Made-up rows, without those that the member fails on, since every probe of them would fail alike."""
    rows = made_up_rows(member.schema, count)
    return rows if isinstance(found := answered_rows(member, rows), Exception) else found[0]


def one_row(member: NativeMember) -> Table:
    return _answered(member, 1)[-1:]


def _probe(
    member: NativeMember, j: int, dtype: Dtype, cells: Sequence[Any], rows: Table
) -> Behaviour | Exception:
    """The behaviour on each of `rows`, with each of these cells in column `j`."""
    values, words = rows.values.repeat(len(cells), axis=0), list(rows.words)
    values[:, j] = np.tile(encode_cells(member.schema.inputs[j], cells, words), len(rows))
    return behaviour_of(with_dtypes(member, {j: dtype}, {}), Table(member.schema, values, words))


def tells_apart(member: NativeMember, j: int, dtype: Dtype, cells: Sequence[Any], rows: Table) -> bool | None:
    """Whether these cells give any row different answers, as unknown categories do not. None if it fails."""
    found = _probe(member, j, dtype, cells, rows)
    if isinstance(found, Exception):
        return None
    answers = found.answers.reshape(len(rows), len(cells), -1)
    return not np.allclose(answers, answers[:, :1], 1e-9, 1e-12)


def reads_spelling(member: NativeMember, j: int, dtype: Dtype, real: Sequence[Any], frame: Any) -> bool:
    """Whether the code takes text as it takes numbers of this dtype, unless it is spelled as 1.10 or 007.

    `real` are some of the column's values in `frame`, if there is one.
    """
    column = Input(member.schema.names[j], "any", typical=member.schema.inputs[j].typical, verbatim=True)
    member = with_dtypes(member, {}, {j: column})
    probe = partial(_probe, member, j, rows=_some_rows(member, frame))
    for texts in [list(map(str, real))] if real else [_PROBES[0], _DECIMALS]:
        padded = probe(Dtype(TEXT), [f"{text}0" if "." in text else f"0{text}" for text in texts])
        if isinstance(padded, Exception) or padded.equals(numbers := probe(dtype, list(map(literal, texts)))):
            continue
        if _verdict(probe(Dtype(TEXT), texts), numbers) == "same":
            return True
    return False


def reads_local_time(member: NativeMember, j: int, dtype: Dtype, frame: Any) -> bool:
    """Whether the code answers otherwise when the same moments are written in UTC."""
    in_utc = [datetime.fromisoformat(text).astimezone(UTC).isoformat() for text in _LOCAL_DATES]
    rows = _some_rows(member, frame)
    local = _probe(member, j, dtype, _LOCAL_DATES, rows)
    return isinstance(local, Behaviour) and not local.equals(_probe(member, j, dtype, in_utc, rows))


def _some_rows(member: NativeMember, frame: Any) -> Table:
    """The rows to probe with. Features show a difference on any one row, and answers alone need many."""
    real = real_rows(member.schema, frame)
    if len(member.steps) > 1:
        return one_row(member) if real is None else real[:1]
    return _answered(member) if real is None else real[:ROWS]


def compares_by_order(member: NativeMember, j: int) -> bool:
    """Whether the code compares the column's text with `<` or `>`, which an ordered `category` redefines."""
    watched, example = _WatchedText("object[str]"), member.schema.inputs[j].example
    if isinstance(example, str):
        _probe(member, j, watched, [example], one_row(member))
    return bool(watched.comparisons)


def counts_in_units(member: NativeMember, j: int, row: Table) -> bool:
    """Whether the code parses dates and takes them for numbers of their unit, as `astype("int64")` does."""
    probe = partial(_probe, member, j, cells=_DATES, rows=row)
    parsed = probe(Dtype(TEXT))
    if isinstance(parsed, Exception) or not parsed.equals(probe(Dtype(DATETIME))):
        return False
    return _verdict(parsed, probe(Dtype(DATETIME_NS))) == "differ"


def probed_type(member: NativeMember, j: int, row: Table, own: ColumnType, later: Later) -> ColumnType:
    """`own`, the type that keeps each value's own, or a narrower one if the code shows it."""
    known = [str(category) for category in later.categories[:ROWS]]
    is_spelled = bool(known) and all(isinstance(literal(text), int | float) for text in known)
    probe, verdicts = partial(_probe, member, j, rows=row), set()
    for texts in (*_PROBES, known) if is_spelled else _PROBES:
        as_text = probe(Dtype(TEXT), texts)
        if isinstance(as_text, Exception) and "second runs" in verdicts:
            continue  # Numbers could add no other verdict, and each probe of a wide frame is slow.
        verdicts.add(verdict := _against_numbers(probe, texts, as_text))
        if verdict == "first wins":
            return ColumnType(Dtype(TEXT), texts[0])
    if is_spelled and (numbers := _spelled_numbers(probe, known)):
        return numbers
    if is_spelled and (known_type := _type_of_categories(member, j, probe, own, later)):
        return known_type
    verdicts.discard("neither runs")
    is_text = isinstance(own.example, str)
    if is_text and verdicts <= {"first runs"}:
        return replace(own, dtype=Dtype(TEXT))
    if not is_text and (verdicts == {"second runs"} or "second wins" in verdicts):
        return replace(own, dtype=Dtype(NUMERIC))
    return replace(own, needs_type="differ" in verdicts)


def _against_numbers(probe: Probe, texts: list[str], as_text: Behaviour | Exception) -> Verdict:
    as_numbers = probe(Dtype(OWN), list(map(literal, texts)))
    verdict = _verdict(as_text, as_numbers)
    if verdict == "differ" and isinstance(probe(InertText("object[str]"), texts), Exception):
        return "second wins"
    return verdict


def _spelled_numbers(probe: Probe, known: list[str]) -> ColumnType | None:
    """Integers or floats, if a later encoder knows only the spelling of one: "1", or "1.0"."""
    numbers = list(map(literal, known))
    if bool in map(type, numbers) or isinstance(probe(Dtype(OWN), numbers), Exception):
        return None
    match _verdict(*(probe(Dtype(name), numbers) for name in ("int64", "float64"))):
        case "first wins":
            return ColumnType(Dtype("int64"), numbers[0], is_large=True)
        case "second wins":
            return ColumnType(Dtype("float64"), numbers[0])
    return None


def _type_of_categories(
    member: NativeMember, j: int, probe: Probe, own: ColumnType, later: Later
) -> ColumnType | None:
    """Text or numbers, as a later step's categories are, if the model knows them in no other type."""
    known, rows = later.categories[:ROWS], _answered(member)
    texts = list(map(str, known))
    as_text, as_numbers = (tells_apart(member, j, Dtype(name), texts, rows) for name in (TEXT, NUMERIC))
    if as_text is None or as_numbers is None:
        return None
    is_idle = (
        not (as_text or as_numbers) and _against_numbers(probe, texts, probe(Dtype(TEXT), texts)) == "same"
    )
    if isinstance(known[0], str):
        return ColumnType(Dtype(TEXT), known[0]) if is_idle or as_text > as_numbers else None
    if as_numbers > as_text:
        return ColumnType(Dtype(NUMERIC), known[0])
    return own if is_idle else None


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

"""Settles by trial the dtype in which each column is passed to a member.

Custom code does not show what it takes, so it is run under each type that the evidence allows. A type drops
out if the code fails on it, or makes a constant of a feature that varies under another. What is left is asked
of `Readings`.
"""

import json
import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ensembles.data.table import Table
from ensembles.data.written import as_written
from ensembles.errors import BuildError, InputError, quoted
from ensembles.members.behaviour import Behaviour, behaviour_of, behaviour_on, trial_rows, with_dtypes
from ensembles.members.inputs.column_types import (
    Candidates,
    ColumnType,
    candidates_of,
)
from ensembles.members.inputs.dtypes import DATETIME, DATETIME_NS, MINUTE, NONES, NUMERIC, OWN, TEXT, Dtype
from ensembles.members.inputs.infer import EXAMPLE_DATE, ColumnHints
from ensembles.members.inputs.tracing import Later
from ensembles.members.library_types import with_library_types
from ensembles.members.messages import unusable
from ensembles.members.native import NativeMember
from ensembles.members.readings import Reading
from ensembles.members.smoke_checks import attempt, made_up_rows
from ensembles.members.untyped import InertText, compares_by_order, counts_in_units, probed_type

MAX_ATTEMPTS = 250  # in the search for types that the code runs on
MAX_COLUMNS = 200  # whose types are tried one by one; each trial converts all the columns

# How the libraries say that they were fitted on other columns.
_OTHER_COLUMNS = re.compile(r"feature[ _]names|columns are missing|has \d+ features|number of features")

_NULLABLE = {
    "bool": ["boolean"],
    "int64": ["Int64"],
    DATETIME: ["datetime64[us, UTC]"],
    NUMERIC: ["boolean", "Int64"],
    OWN: ["boolean", "Int64", TEXT],
}

Types = dict[int, ColumnType]  # by the position of the input


def with_types(member: NativeMember, custom: dict[int, Later], hints: ColumnHints) -> NativeMember:
    """The member with the dtypes of training. `custom` are the inputs that are handed to custom code."""
    if member.feed.form not in ("frame", "array"):
        return member
    member = with_library_types(member, custom, hints)
    return _Trials(member, custom, hints).settled() if custom else member


class _Trials:
    """The trials for one member's columns that are handed to custom code."""

    def __init__(self, member: NativeMember, custom: dict[int, Later], hints: ColumnHints) -> None:
        self.member, self.hints, self.later = member, hints, custom
        self.names = member.schema.names
        self.frame = trial_rows(hints)
        if any(hints.peek(name) is None for name in self.names):
            self.frame = None
        self.candidates: dict[int, Candidates] = {}
        for j, later in custom.items():
            column = member.schema.inputs[j]
            # A library's own step reads this column too, and has already said how it must be held.
            if member.feed.holdings[j] == "plain" and not (member.feed.dtypes and member.feed.dtypes[j]):
                found = candidates_of(column, later, hints)
                if found.why or (column.kind != "text" and member.feed.form == "frame"):
                    self.candidates[j] = found

    def settled(self) -> NativeMember:
        first = {j: each.first for j, each in self.candidates.items()}
        if not first:
            return self._bare_array()
        types = self._that_run(first)
        for count, j in enumerate(types):
            if types[j].dtype.categories == () and self._reads_codes(types, j):
                raise _unknown_order(self.names[j], may_be_text=False)
            if types[j].dtype.name == OWN:
                types[j] = self._untyped(types, j) if count < MAX_COLUMNS else types[j]
            else:
                types[j] = self._chosen(types, j, is_tried=count < MAX_COLUMNS)
                types[j] = self._with_offsets(types, j)
        return _with_gaps(self._as(self._widened(types)), list(types)[:MAX_COLUMNS], self.frame)

    def _as(self, types: Types) -> NativeMember:
        inputs = {}
        for j, each in types.items():
            traced, own = self.member.schema.inputs[j], each.input(self.names[j])
            if traced.kind == "any":
                inputs[j] = own
            elif traced.kind == "number" and own.kind != "number":
                inputs[j] = own.joined(traced)
            elif traced.kind == "number" and not traced.categories:
                inputs[j] = own
        # A column that a library's own step takes as text stays text, whatever its cells look like.
        textual = {j for j in types if self.member.schema.inputs[j].kind in ("category", "text")}
        dtypes = {j: each.dtype for j, each in types.items()}
        dtypes |= {
            j: Dtype(TEXT) for j in textual if isinstance(self.member.schema.inputs[j].example, str)
        } | {j: dtypes[j] for j in textual if dtypes[j].family == "text"}
        return with_dtypes(self.member, dtypes, inputs)

    def _run(self, types: Types) -> Behaviour | Exception:
        return behaviour_on(self._as(types), self.frame)

    def _bare_array(self) -> NativeMember:
        """An array has one dtype, and nothing shows which. It was of integers if the code needs those."""
        member = self.member
        if member.schema.coded or any(member.feed.dtypes):
            return member
        integers = with_dtypes(member, dict.fromkeys(range(len(self.names)), Dtype("int64")), {})
        table = Table(member.schema, np.ceil(made_up_rows(member.schema).values))
        ours, theirs = behaviour_of(integers, table), behaviour_of(member, table)
        if isinstance(ours, Exception) or ours.equals(theirs):
            return member
        return member if isinstance(theirs, Behaviour) and theirs.says_more_than(ours) else integers

    # Types on which the code runs

    def _fault(self, types: Types) -> Exception | None:
        member = self._as(types)
        try:
            if self.frame is not None:
                tables = [as_written(member.schema, self.frame)]
            else:
                tables = [made_up_rows(member.schema)[1:2], member.example]
        except InputError as error:
            return error
        faults = [fault for table in tables if isinstance(fault := attempt(member, table), Exception)]
        return faults[0] if len(faults) == len(tables) else None

    def _that_run(self, first: Types) -> Types:
        """The first types, changed in as few columns as it takes. If nothing helps, they are unchanged.

        A change is followed up if the code then fails in another place, as it does at the next wrong column.
        """
        fault = self._fault(first)
        if fault is None or _is_about_columns(fault):
            return first
        waiting, attempts = {_place(fault): first}, 0
        seen = set(waiting)
        while waiting:
            # The change that got furthest into the code is the likeliest to be right.
            for types in self._changes(waiting.pop(max(waiting))):
                if (attempts := attempts + 1) > MAX_ATTEMPTS:
                    return first
                if (fault := self._fault(types)) is None or _is_about_columns(fault):
                    return self._fewest_changes(types, first) if fault is None else types
                if (place := _place(fault)) not in seen and not isinstance(fault, InputError):
                    seen.add(place)
                    waiting[place] = types
        return first

    def _changes(self, types: Types) -> Iterator[Types]:
        """Changes of many columns at once, as a loop over columns needs, and then of single columns."""
        others = {j: (*each.rivals, *each.fallbacks) for j, each in self.candidates.items()}
        categorical = {j: _plain_category(others[j]) for j in types if self.later[j].dtype}
        yield types | {j: each for j, each in categorical.items() if each}
        alike: dict[tuple[str, Any], Types] = {}
        for j, candidates in others.items():
            for each in candidates:
                kind = each.word if each.dtype.categories else each.dtype.name
                example = each.example if self.frame is None and each.dtype.pandas is None else None
                alike.setdefault((f"{kind} {types[j].word}", example), {}).setdefault(j, each)
        for changes in alike.values():
            yield from (types | {j: each} for j, each in changes.items() if each != types[j])
            if len(changes) > 1:
                yield types | changes
        # Columns of digits and of booleans may all have been text, with one error for either.
        texts = ((j, each) for j in types for each in others[j] if each.dtype == Dtype(TEXT))
        yield types | {j: each for j, each in texts if types[j].word in ("bool", "int")}

    def _fewest_changes(self, types: Types, first: Types) -> Types:
        for j in types:
            if types[j] != first[j] and self._fault(types | {j: first[j]}) is None:
                types = types | {j: first[j]}
        return types

    # The choice among them

    def _chosen(self, types: Types, j: int, *, is_tried: bool) -> ColumnType:
        """The type of a column for which there is some evidence."""
        candidates, start = self.candidates[j], types[j]
        is_unseen = self.frame is None and not self.hints.readings.given_type(self.names[j])
        if is_unseen and start.word == "text" and is_tried and compares_by_order(self._as(types), j):
            raise _unknown_order(self.names[j], may_be_text=True)
        why = candidates.why if start == candidates.first else "the model fails otherwise"
        rivals = [each for each in candidates.rivals if each != start] if is_tried else []
        # That the code needs dates does not show their unit.
        if start != candidates.first and self.frame is not None:
            rivals += [each for each in candidates.fallbacks if each.word == start.word and each != start]
        elif start.dtype.name == DATETIME and not candidates.why:
            rivals = [replace(start, dtype=Dtype(DATETIME_NS))]
        needed = rivals or start.dtype.categories is not None
        if not needed or not isinstance(base := self._run(types), Behaviour):
            self._note(j, start, why)
            return start
        distinct = [(start, base)]
        for each in rivals:
            found = self._run(types | {j: each})
            if isinstance(found, Behaviour) and not any(found.equals(other) for _, other in distinct):
                distinct.append((each, found))
        # An order that was made up says nothing against the true one, even if it makes a constant.
        guesses = [self._with_open_categories(types, j, each) for each, _ in distinct if each.is_guess]
        if any(each.is_guess for each in guesses) and not self.hints.readings.has_expect:
            raise _unknown_order(self.names[j], may_be_text=start.word == "text")
        left = [e for e, found in distinct if not any(o.says_more_than(found) for _, o in distinct)]
        if len(left) > 1 and any(each.word != "text" for each in left):
            left = [each for each in left if not self._is_used_as_number(types | {j: each}, j)]
        readings = [self._with_open_categories(types, j, each) for each in left]
        readings += [each for each, _ in distinct if each not in left and self.hints.readings.has_expect]
        if len(left) == 1 and left[0] != start:
            why = "its steps make a constant of it otherwise"
        if [each.dtype.name for each in left] == [start.dtype.name, NONES]:
            return self._ask(j, readings, "pandas reads a missing text as NaN", doubtful=True)
        return self._ask(j, readings, why if len(left) == 1 and not readings[0].is_guess else None)

    def _with_offsets(self, types: Types, j: int) -> ColumnType:
        """CSV shows the offsets of dates but not their zone, so other dates cannot be converted to it."""
        chosen = types[j]
        if self.frame is None or chosen.dtype.name not in (DATETIME, DATETIME_NS):
            return chosen
        cells = self.hints.column(self.names[j]).dropna()
        try:
            offsets = {chosen.dtype.value_of(cell).utcoffset() for cell in cells.unique()}
        except (ValueError, AttributeError):  # The build names such a cell later.
            return chosen
        unit = "ns" if chosen.dtype.name == DATETIME_NS else "us"
        in_utc = self._run(types | {j: replace(chosen, dtype=Dtype(f"datetime64[{unit}, UTC]"))})
        if None in offsets or (isinstance(in_utc, Behaviour) and in_utc.equals(self._run(types))):
            return chosen
        minutes = tuple(sorted(offset // MINUTE for offset in offsets))
        return replace(chosen, dtype=replace(chosen.dtype, offsets=minutes))

    def _reads_codes(self, types: Types, j: int) -> bool:
        """Whether the code depends on the positions of categories, for a column of which none is known."""
        shifted = replace(types[j].dtype, categories=("an unseen category",), extensible=True)
        base, other = self._run(types), self._run(types | {j: replace(types[j], dtype=shifted)})
        return isinstance(base, Behaviour) and isinstance(other, Behaviour) and not base.equals(other)

    def _is_used_as_number(self, types: Types, j: int) -> bool:
        """Whether text in this column ends up as a number, which shows that it was none in training."""
        inert = replace(types[j], dtype=InertText("object[str]"))
        return types[j].word == "text" and self._fault(types | {j: inert}) is not None

    def _with_open_categories(self, types: Types, j: int, chosen: ColumnType) -> ColumnType:
        """If the categories' codes make no difference, neither their order nor their number need be known."""
        if (known := chosen.dtype.categories) is None:
            return chosen
        base = self._run(types | {j: chosen})
        orders = (replace(chosen.dtype, categories=each) for each in (known[::-1], (*known[1:], *known[:1])))
        others = (self._run(types | {j: replace(chosen, dtype=dtype)}) for dtype in orders)
        if isinstance(base, Behaviour) and all(map(base.equals, others)):
            return replace(chosen, dtype=replace(chosen.dtype, extensible=True), is_guess=False)
        return chosen

    def _ask(
        self, j: int, types: Sequence[ColumnType], because: str | None, *, doubtful: bool = False
    ) -> ColumnType:
        name, readings = self.names[j], self.hints.readings
        if len(types) == 1:
            self._note(j, types[0], because or "`expect` shows it")
            return types[0]
        options = [Reading(_identity(each), _words(name, each), _key(name, each.written)) for each in types]
        # The subject is not the key itself, since a word of `types` can leave the question open: "datetime"
        # names no unit.
        chosen = readings.choose(f"dtypes.{name}", options, because, doubtful=doubtful)
        return next((each for each in types if _identity(each) == chosen), types[0])

    def _note(self, j: int, chosen: ColumnType, why: str | None) -> None:
        if why and chosen.dtype.name not in ("float64", OWN):
            self.hints.readings.note(f"types.{self.names[j]}", _words(self.names[j], chosen), why)

    def _untyped(self, types: Types, j: int) -> ColumnType:
        """The type of a column for which there is no evidence but the code itself."""
        member = self._as(types)
        if compares_by_order(member, j):
            raise _unknown_order(self.names[j], may_be_text=True)
        if counts_in_units(member, j):
            return self._ask(j, [ColumnType(Dtype(name), EXAMPLE_DATE) for name in (TEXT, DATETIME_NS)], None)
        found = probed_type(member, j, types[j], self.later[j])
        if found.dtype.pandas is not None:
            self._note(j, found, "its steps fail on other types, or make a constant of them")
        return found

    def _widened(self, types: Types) -> Types:
        """Mark the columns whose integers are answered as floats are, so that fewer batches are needed."""
        whole = {
            j: each
            for j, each in types.items()
            if each.dtype.categories is None
            and (each.dtype.name in (OWN, NUMERIC, "int64"))
            and not isinstance(each.example, str | bool)
        }
        if not whole:
            return types
        integers = {
            j: ColumnType(Dtype("int64"), round(float(each.example or 1)) or 1) for j, each in whole.items()
        }
        base = self._run(types | integers)

        def same_as_floats(columns: Sequence[int]) -> bool:
            floats = {j: replace(integers[j], dtype=Dtype("float64")) for j in columns}
            return isinstance(base, Behaviour) and base.equals(self._run(types | integers | floats))

        wide = list(whole)
        if not same_as_floats(wide):
            wide = [j for j in wide[:MAX_COLUMNS] if same_as_floats([j])]
            wide = wide if same_as_floats(wide) else []
        return types | {j: replace(types[j], dtype=replace(types[j].dtype, widens=True)) for j in wide}


def _with_gaps(member: NativeMember, columns: list[int], frame: Any) -> NativeMember:
    """Pass a missing value in a nullable dtype, where the code fails on NaN and answers that.

    Rows without gaps do not show that their column was nullable.
    """
    try:
        rows = made_up_rows(member.schema, 1)[1:] if frame is None else as_written(member.schema, frame[:1])
    except InputError:
        return member
    for j in columns:
        dtype, values = member.feed.dtypes[j], rows.values.copy()
        if not dtype or dtype.categories is not None or not (names := _NULLABLE.get(dtype.name)):
            continue
        values[0, j] = np.nan
        gap = Table(member.schema, values, rows.words)
        others = (with_dtypes(member, {j: replace(dtype, gaps=name)}, {}) for name in names)
        if isinstance(attempt(member, gap), Exception):
            member = next((m for m in others if not isinstance(attempt(m, gap), Exception)), member)
    return member


def _plain_category(types: Sequence[ColumnType]) -> ColumnType | None:
    return next((each for each in reversed(types) if each.dtype.categories is not None), None)


def missing_column(fault: Exception) -> str | None:
    """The column that custom code asked a frame for in vain, if that is why it failed."""
    if isinstance(fault, AttributeError) and str(fault).startswith("'DataFrame' object"):
        return str(fault).rpartition(" ")[2].strip("'")
    is_frames = any("pandas" in frame.filename for frame in traceback.extract_tb(fault.__traceback__))
    if isinstance(fault, KeyError) and is_frames and fault.args and isinstance(fault.args[0], str):
        return fault.args[0]
    return None


def _is_about_columns(fault: Exception) -> bool:
    """Whether a step was handed the wrong columns, which no type can mend."""
    return bool(missing_column(fault) or _OTHER_COLUMNS.search(str(fault)))


def _place(fault: Exception) -> tuple[tuple[int, ...], str]:
    """Where in the code a failure was raised, so that a later place sorts after an earlier one."""
    places, frame = [], fault.__traceback__
    while frame:
        places.append(frame.tb_lasti)
        frame = frame.tb_next
    return tuple(places), type(fault).__name__


def _unknown_order(name: str, *, may_be_text: bool) -> BuildError:
    text = f" If it was plain text, add {_key(name, 'text')}." if may_be_text else ""
    return unusable(
        f"depends on the order of the values in {quoted(name)}, and text keeps no order. If it was a "
        f"`category`, list its values in order, as in {_key(name, ['low', 'high'])}, or give `data` as "
        f"Parquet.{text}",
        "missing_key",
    )


def _identity(each: ColumnType) -> str:
    return json.dumps([each.dtype.name, each.dtype.categories])


def _words(name: str, chosen: ColumnType) -> str:
    written = chosen.written
    if not isinstance(written, str):
        written = "a `category`" + ("" if chosen.dtype.extensible else f" of {json.dumps(written[:6])}")
    return f"was fed {quoted(name)} as {written}"


def _key(name: str, value: Any) -> str:
    column, written = (
        each if isinstance(each, str) and each.isidentifier() else json.dumps(each, ensure_ascii=False)
        for each in (name, value)
    )
    return f"`types: {{{column}: {written}}}`"

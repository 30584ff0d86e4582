"""Settles by trial the dtype in which each column is passed to a member.

Custom code does not show what it takes, so it is run under each type that the evidence allows. A type drops
out if the code fails on it, or makes a constant of a feature that varies under another. What is left is asked
of `Readings`.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ensembles.data.schema import Labels
from ensembles.data.table import Table
from ensembles.data.written import as_written
from ensembles.errors import BuildError, InputError, quoted
from ensembles.members.behaviour import Behaviour, behaviour_of, behaviour_on, trial_rows, with_dtypes
from ensembles.members.inputs.column_types import Candidates, ColumnType, candidates_of, recorded_type
from ensembles.members.inputs.dtypes import (
    DATETIME,
    DATETIME_NS,
    MINUTE,
    NONES,
    NUMERIC,
    OWN,
    TEXT,
    Dtype,
    label_of,
)
from ensembles.members.inputs.infer import EXAMPLE_DATE, ColumnHints
from ensembles.members.inputs.tracing import Later
from ensembles.members.library_types import with_library_types
from ensembles.members.messages import unusable
from ensembles.members.native import NativeMember
from ensembles.members.readings import Reading
from ensembles.members.smoke_checks import ROWS, answered_rows, attempt, made_up_rows, real_rows
from ensembles.members.type_probes import (
    InertText,
    compares_by_order,
    counts_in_units,
    one_row,
    probed_type,
    reads_local_time,
    reads_spelling,
    tells_apart,
)
from ensembles.members.type_search import Types, TypeSearch

MAX_COLUMNS = 200  # whose types are tried one by one; each trial converts all the columns

_NULLABLE = {
    "bool": ["boolean"],
    "int64": ["Int64"],
    DATETIME: ["datetime64[us, UTC]"],
    NUMERIC: ["boolean", "Int64"],
    OWN: ["boolean", "Int64", TEXT],
}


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
        if not self.candidates:
            return self._bare_array()
        types = TypeSearch(self.candidates, self.later, self._fault, self.frame is not None).types_that_run()
        for count, j in enumerate(types):
            is_tried = count < MAX_COLUMNS
            if types[j].dtype.categories == () and self._reads_codes(types, j):
                raise _unknown_order(self.names[j], may_be_text=False)
            if types[j].dtype.name != OWN:
                types[j] = self._chosen(types, j, is_tried=is_tried)
            elif is_tried:
                types[j] = self._untyped(types, j)
            if types[j].dtype.name in (DATETIME, DATETIME_NS):
                types[j] = self._with_zone(types, j)
            elif is_tried and types[j].word in ("int", "float", OWN):
                types[j] = self._with_spelling(types, j)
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
        if len(left) == 1 and left[0] != start:
            why = "its steps make a constant of it otherwise"
        if len(left) > 1 and len(known := self._known_to_model(types, j, left)) < len(left):
            left, why = known, "the model knows its values in no other type"
        readings = [self._with_open_categories(types, j, each) for each in left]
        readings += [each for each, _ in distinct if each not in left and self.hints.readings.has_expect]
        if len(left) == 2 and left[0] == start and (usual := _why_rather_than(left[1].dtype)):
            return self._ask(j, readings, usual, doubtful=True)
        return self._ask(j, readings, why if len(left) == 1 and not readings[0].is_guess else None)

    def _known_to_model(self, types: Types, j: int, left: list[ColumnType]) -> list[ColumnType]:
        """Without the types in which the model takes every real value for one that it never saw.

        A later step must list those values, in the type of a reading that is kept: 7 is unknown to an encoder
        that has "7".
        """
        listed, real = self.later[j].categories, self._real_values(j)
        labels = Labels(listed)
        alike = [e for e in left if listed and (e.dtype.family == "text") == isinstance(listed[0], str)]
        if not alike or 2 * sum(labels.find(value) is not None for value in real) <= len(real):
            return left

        def may_be_known(each: ColumnType) -> bool:
            member = self._as(types | {j: each})
            rows = as_written(member.schema, self.frame)
            cells = [cell for cell in dict.fromkeys(rows.column(j).tolist()) if cell == cell]
            return tells_apart(member, j, each.dtype, cells[:ROWS], rows) is not False

        return [each for each in left if each in alike or may_be_known(each)]

    def _real_values(self, j: int) -> list[Any]:
        """Some of the column's distinct values."""
        cells = () if self.frame is None else self.hints.column(self.names[j]).dropna().unique()[:ROWS]
        return list(map(label_of, cells))

    def _with_zone(self, types: Types, j: int) -> ColumnType:
        """Dates cannot be converted to a zone that is unknown. If it matters, those in others are refused."""
        chosen, name = types[j], self.names[j]
        if not reads_local_time(self._as(types), j, chosen.dtype, self.frame):
            return chosen
        cells = () if self.frame is None else self.hints.column(name).dropna().unique()
        if not len(cells):
            if self.hints.readings.given_type(name):
                return chosen
            example = str(chosen.example).replace("Z", "+01:00")
            return replace(chosen, dtype=replace(chosen.dtype, is_local=True), example=example)
        try:
            minutes = {chosen.dtype.value_of(cell).utcoffset() // MINUTE for cell in cells}
        except (ValueError, AttributeError, TypeError):  # It has no zone, or the build names the cell later.
            return chosen
        return replace(chosen, dtype=replace(chosen.dtype, offsets=tuple(sorted(minutes))))

    def _with_spelling(self, types: Types, j: int) -> ColumnType:
        """Numbers and text may answer alike on the rows at hand, and yet differ on a later 1.10 or 007."""
        chosen, name = types[j], self.names[j]
        is_stated = self.hints.readings.given_type(name) or recorded_type(name, self.hints)
        if is_stated or self.member.schema.inputs[j].kind != "any":
            return chosen
        real = self._real_values(j)
        may_be_text = not real or "text" in (each.word for each in self.candidates[j].rivals)
        if not may_be_text or not reads_spelling(self._as(types), j, chosen.dtype, real, self.frame):
            return chosen
        as_text = types | {j: ColumnType(Dtype(TEXT), str(chosen.example))}
        if real and not (isinstance(base := self._run(types), Behaviour) and base.equals(self._run(as_text))):
            return chosen  # The real rows have told the two apart.
        return replace(chosen, dtype=replace(chosen.dtype, reads_spelling=True))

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
        row = one_row(member)
        if counts_in_units(member, j, row):
            return self._ask(j, [ColumnType(Dtype(name), EXAMPLE_DATE) for name in (TEXT, DATETIME_NS)], None)
        found = probed_type(member, j, row, types[j], self.later[j])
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
    found = answered_rows(member, real_rows(member.schema, frame))
    if isinstance(found, Exception):
        return member
    rows = found[0][:1]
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


def _why_rather_than(rival: Dtype) -> str | None:
    """What speaks for the cells as they are written, against a rival that takes a conversion of them."""
    if rival.name == NONES:
        return "pandas reads a missing text as NaN"
    return "its dates are written with those offsets" if getattr(rival.pandas, "tz", None) else None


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

"""Runs a model before it is served: does it answer, is its answer whole, and is it the row's alone?"""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from ensembles.data.from_frames import as_table
from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Input, Schema
from ensembles.data.table import Table
from ensembles.errors import InputError, listed, quoted
from ensembles.members.formats.saved import unusable
from ensembles.members.inputs import A_DATE
from ensembles.members.introspection import cause
from ensembles.members.member import Output
from ensembles.members.native import NativeMember

ROWS = 24
ALONE = 6  # rows that are also run by themselves
MAX_REAL_ROWS = 2000


def real_rows(schema: Schema, frame: Any) -> Table | None:
    """Rows from all over `data`. If it does not fit the member, the build says so once all are loaded."""
    if frame is None or not len(frame):
        return None
    try:
        return as_table(schema, frame.iloc[:: 1 + len(frame) // MAX_REAL_ROWS])
    except InputError:
        return None


def made_up(schema: Schema) -> Table:
    """The example, then rows around it."""
    rng = np.random.default_rng(0)

    def cells(column: Input) -> list[Any]:
        if column.categories:
            return [column.categories[i] for i in rng.integers(len(column.categories), size=ROWS)]
        if isinstance(column.example, str):
            return [column.example] * ROWS
        numbers = (column.example or 1) * rng.uniform(0.25, 2, ROWS) + np.arange(ROWS) % 2 * rng.random(ROWS)
        return list((np.ceil(numbers) if isinstance(column.example, int) else numbers).tolist())

    rows = zip(*map(cells, schema.inputs), strict=True)
    return from_rows(schema, [[column.example for column in schema.inputs], *rows])


def attempt(member: NativeMember, table: Table) -> Output | Exception:
    try:
        return member.answer(table, {})
    except MemoryError:
        raise
    except Exception as error:
        return error


def answered(member: NativeMember, real: Table | None) -> tuple[Table, Output] | Exception:
    """Some rows that it answers, with its answers; or what it raised."""
    tables = (
        [made_up(member.schema)] if real is None else [real[:: 1 + len(real) // ROWS], made_up(member.schema)]
    )
    faults = []
    for table in tables:
        if isinstance(output := attempt(member, table), Output):
            return table, output
        faults.append(output)
        taken = [i for i in range(len(table)) if isinstance(attempt(member, table[i : i + 1]), Output)]
        if taken and isinstance(output := attempt(member, some := table[np.array(taken)]), Output):
            return some, output
    return faults[0]


def alike(one: Output | Exception, other: Output, rows: slice = slice(None)) -> bool:
    if not isinstance(one, Output) or one.values.shape != other.values[rows].shape:
        return False
    if not one.values.size:
        return other.votes is not None and np.array_equal(one.votes, other.votes[rows])  # type: ignore[arg-type]
    return np.allclose(one.values, other.values[rows], 1e-4, 1e-5 * np.abs(other.values).max())


def require_row_by_row(member: NativeMember, table: Table, together: Output) -> None:
    """Requests are scored together, so one caller's rows must not sway another's answer."""
    tables = [(table, together)]
    # Filling gaps with the batch's own mean shows only where there is a gap.
    numbers = [j for j, column in enumerate(table.schema.inputs) if column.kind != "text"]
    for holes in (numbers, *([j] for j in numbers[:ROWS])):
        values = table.values.copy()
        values[0, holes] = np.nan
        if isinstance(output := attempt(member, gappy := Table(table.schema, values, table.words)), Output):
            tables.append((gappy, output))
            if holes is numbers:
                break
    for rows, output in tables:
        for i in range(min(ALONE if rows is table else 1, len(rows))):
            if not alike(alone := attempt(member, rows[i : i + 1]), output, slice(i, i + 1)):
                how = f"fails ({cause(alone)})" if isinstance(alone, Exception) else "is answered differently"
                raise unusable(
                    f"gives answers that depend on the other rows: by itself, a row {how}. Have its steps "
                    "learn what they need in `fit`, and not from the rows that they transform.",
                    "batch_dependent",
                )


def with_example(member: NativeMember, row: Table, *, made_up: bool) -> NativeMember:
    """A row that is known to work shows which value of another one does not. A real one is never shown."""
    pairs = zip(member.schema.inputs, row.to_rows()[0].values(), strict=True)
    schema = Schema(tuple(replace(i, typical=cell) for i, cell in pairs)) if made_up else member.schema
    return member.holding(member.steps, schema=schema, example=Table.concat([row, row[:0]]))


def with_text(member: NativeMember) -> NativeMember:
    """Where nothing tells what a user's own step takes, its complaints may: text, or dates."""
    inputs = member.schema.inputs
    unknown = [j for j, i in enumerate(inputs) if i.kind == "any" and not isinstance(i.typical, str)][:ROWS]
    dated = [j for j, column in enumerate(inputs) if column.typical == A_DATE]
    fault = attempt(member, made_up(member.schema)[1:2]) if unknown or dated else None
    if not isinstance(fault, AttributeError | TypeError):
        return member
    dates = ".dt accessor" in str(fault)
    if not dates and not re.search(r"\.str\b|float|'int", str(fault)):
        return member
    columns = dated + unknown if dates else unknown
    for chosen in chain(combinations(columns, 1), islice(combinations(columns, 2), 4 * ROWS), [columns]):
        typical = A_DATE if dates else "some text"
        schema = Schema(
            tuple(replace(i, typical=typical) if j in chosen else i for j, i in enumerate(inputs))
        )
        holdings = tuple("dates" if dates and j in chosen else h for j, h in enumerate(member.feed.holdings))
        trial = member.holding(member.steps, schema=schema, feed=replace(member.feed, holdings=holdings))
        if isinstance(attempt(trial, row := made_up(schema)[1:2]), Output):
            return with_example(trial, row, made_up=True)
    return member


def with_integers(member: NativeMember, columns: list[int], real: Table | None) -> NativeMember:
    """Code such as `astype(str)` tells 1 from 1.0, and a column of whole numbers was trained as integers."""
    table = made_up(member.schema) if real is None else real[:: 1 + len(real) // ROWS]
    numbers = [j for j in columns if member.schema.inputs[j].kind in ("number", "any")]
    whole = [
        j for j in numbers if all(isinstance(c, float) and c.is_integer() for c in table.column(j).tolist())
    ]

    def holding(integers: list[int]) -> NativeMember:
        holdings = tuple("integers" if j in integers else h for j, h in enumerate(member.feed.holdings))
        return member.holding(member.steps, feed=replace(member.feed, holdings=holdings))

    expected = attempt(holding(whole), table) if whole else None
    if not isinstance(expected, Output) or alike(attempt(member, table), expected):
        return member
    return holding(
        [j for j in whole if not alike(attempt(holding([k for k in whole if k != j]), table), expected)]
    )


def discover(
    candidates: list[list[str]], make: Callable[[list[str]], NativeMember], frame: Any
) -> NativeMember:
    """The columns of a step that does not name them: a list that works, less those that change nothing."""
    fault: Exception | None = None
    for names in candidates:
        for _ in range(ROWS):
            member = make(names)
            found = answered(member, real_rows(member.schema, frame))
            if not isinstance(found, Exception):
                return _pruned(member, *found, make)
            fault = fault or found
            asked = getattr(found, "name", None) or (found.args[0] if isinstance(found, KeyError) else None)
            if not isinstance(asked, str) or asked in names or "index" in asked or "columns" in asked:
                break
            names = [*names, asked]
    tried = f" Given {listed(candidates[0], 4)} it fails ({cause(fault)})." if fault else ""
    raise unusable(
        f"begins with a step that does not say which columns it takes.{tried} "
        "List them, in order, under `columns`, or give the definition `data`.",
        "unknown_columns",
    )


def _pruned(
    member: NativeMember, table: Table, output: Output, make: Callable[[list[str]], NativeMember]
) -> NativeMember:
    for name in member.feed.names:
        if len(member.feed.names) > 1:
            fewer = make([other for other in member.feed.names if other != name])
            if alike(attempt(fewer, as_table(fewer.schema, table.to_frame())), output):
                member = fewer
    return member


def require_whole(member: NativeMember, output: Output) -> None:
    width, wanted = output.values.shape[1], len(member.classes or ())
    if member.gives == "numbers" and width != 1:
        raise unusable(f"predicts {width} targets, and an ensemble has one. Train a model for each target.")
    if member.gives == "probabilities" and width != wanted:
        raise unusable(
            f"gives {width} probabilities for its {wanted} classes, the first of which is "
            f"{quoted((member.classes or [None])[0])}. Only one label for each row can be served."
        )

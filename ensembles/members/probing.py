"""Finds out by trial what custom code takes, where nothing declares it: which columns, and of what type."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, combinations, islice
from typing import Any

from ensembles.data.from_frames import as_table
from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.errors import listed
from ensembles.members.inputs.infer import EXAMPLE_DATE
from ensembles.members.introspection import cause
from ensembles.members.member import Output
from ensembles.members.messages import unusable
from ensembles.members.native import NativeMember
from ensembles.members.smoke_checks import (
    ROWS,
    answered_rows,
    attempt,
    made_up_rows,
    real_rows,
    same_output,
    with_example,
)

MAX_COLUMNS = 24  # that are tried as text or dates, or added because the code asks for them
MAX_PAIRS = 96  # of columns that are tried as text or dates together


def with_text_or_dates(member: NativeMember) -> NativeMember:
    """If custom code fails on numbers as though it wanted text or dates, find the columns that should be."""
    inputs = member.schema.inputs
    unknown = [j for j, i in enumerate(inputs) if i.kind == "any" and not isinstance(i.typical, str)][
        :MAX_COLUMNS
    ]
    dated = [j for j, column in enumerate(inputs) if column.typical == EXAMPLE_DATE]
    fault = attempt(member, made_up_rows(member.schema)[1:2]) if unknown or dated else None
    if not isinstance(fault, AttributeError | TypeError):
        return member
    dates = ".dt accessor" in str(fault)
    if not dates and not re.search(r"\.str\b|float|'int", str(fault)):
        return member
    columns = dated + unknown if dates else unknown
    for chosen in chain(combinations(columns, 1), islice(combinations(columns, 2), MAX_PAIRS), [columns]):
        typical = EXAMPLE_DATE if dates else "some text"
        schema = Schema(
            tuple(replace(i, typical=typical) if j in chosen else i for j, i in enumerate(inputs))
        )
        holdings = tuple("dates" if dates and j in chosen else h for j, h in enumerate(member.feed.holdings))
        trial = member.with_steps(member.steps, schema=schema, feed=replace(member.feed, holdings=holdings))
        if isinstance(attempt(trial, row := made_up_rows(schema)[1:2]), Output):
            return with_example(trial, row, is_real=False)
    return member


def with_integers(member: NativeMember, columns: list[int], real: Table | None) -> NativeMember:
    """Feed integers in those of `columns` that hold whole numbers, if that changes the answers.

    Such a column was integers in training, and code such as `astype(str)` tells 1 from 1.0.
    """
    table = made_up_rows(member.schema) if real is None else real[:: 1 + len(real) // ROWS]
    numbers = [j for j in columns if member.schema.inputs[j].kind in ("number", "any")]
    whole = [
        j for j in numbers if all(isinstance(c, float) and c.is_integer() for c in table.column(j).tolist())
    ]

    def feeding(integers: list[int]) -> NativeMember:
        holdings = tuple("integers" if j in integers else h for j, h in enumerate(member.feed.holdings))
        return member.with_steps(member.steps, feed=replace(member.feed, holdings=holdings))

    expected = attempt(feeding(whole), table) if whole else None
    if not isinstance(expected, Output) or same_output(attempt(member, table), expected):
        return member
    return feeding(
        [j for j in whole if not same_output(attempt(feeding([k for k in whole if k != j]), table), expected)]
    )


def find_columns(
    candidates: list[list[str]], make: Callable[[list[str]], NativeMember], frame: Any
) -> NativeMember:
    """Find the columns of a first step that does not name them.

    Each candidate list is tried, extended by any column that the step's KeyError or AttributeError names.
    The first list that works is taken, without the columns that change no answer.
    """
    fault: Exception | None = None
    for names in candidates:
        for _ in range(MAX_COLUMNS):
            member = make(names)
            found = answered_rows(member, real_rows(member.schema, frame))
            if not isinstance(found, Exception):
                return _without_unused_columns(member, *found, make)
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


def _without_unused_columns(
    member: NativeMember, table: Table, output: Output, make: Callable[[list[str]], NativeMember]
) -> NativeMember:
    for name in member.feed.names:
        if len(member.feed.names) > 1:
            fewer = make([other for other in member.feed.names if other != name])
            if same_output(attempt(fewer, as_table(fewer.schema, table.to_frame())), output):
                member = fewer
    return member

"""The dtypes that a library's own steps need, beyond the kinds and categories that they show.

Such a step computes in the width of the numbers that it is handed, and may hash a category's spelling.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ensembles.data.schema import spelled
from ensembles.data.spellings import Spelling
from ensembles.data.table import Table
from ensembles.members.behaviour import all_float32, behaviour_on, trial_rows, with_dtypes
from ensembles.members.inputs.column_types import (
    candidates_of,
    recorded_type,
)
from ensembles.members.inputs.dtypes import DIGITS, FLAGS, TEXT, Dtype, dtype_of
from ensembles.members.inputs.infer import ColumnHints
from ensembles.members.inputs.tracing import Later
from ensembles.members.introspection import parts
from ensembles.members.libraries import adapter_of
from ensembles.members.native import NativeMember
from ensembles.members.smoke_checks import attempt, made_up_rows

MAX_WORDS = 200  # of a column, whose spelling is looked at

_SPELLINGS: dict[Dtype | None, Spelling] = {
    None: "text",
    Dtype(DIGITS): "digits",
    Dtype(FLAGS): "flags",
    Dtype(TEXT): "verbatim",
}


def with_library_types(member: NativeMember, custom: dict[int, Later], hints: ColumnHints) -> NativeMember:
    """The member with dtypes, where they matter, for the columns that are not handed to custom code."""
    return _with_spellings(_with_recorded_types(member, custom, hints), custom, hints)


def hashed_inputs(member: NativeMember) -> dict[int, Spelling]:
    """If a model in the member hashes categories: the inputs that it may be handed, with their spellings."""
    if not any(adapter_of(part).hashes_categories(part) for part in parts(member.steps)):
        return {}
    columns = enumerate(zip(member.schema.inputs, member.feed.each_dtype, strict=True))
    return {
        j: _SPELLINGS[dtype]
        for j, (column, dtype) in columns
        if column.kind == "category" and dtype in _SPELLINGS and column.verbatim == (dtype == Dtype(TEXT))
    }


def _with_recorded_types(member: NativeMember, custom: dict[int, Later], hints: ColumnHints) -> NativeMember:
    """Give a library's own steps the recorded dtypes of their numbers, where float64 would not do."""
    numbers = {
        j: column
        for j, column in enumerate(member.schema.inputs)
        if column.kind == "number" and j not in custom and member.feed.holdings[j] == "plain"
    }
    recorded = {j: found[0] for j, i in numbers.items() if (found := recorded_type(i.name, hints))}
    recorded = {j: dtype for j, dtype in recorded.items() if dtype.categories is None}
    # scikit-learn takes dates and durations for their numbers of units.
    times = {
        j: candidates_of(column, Later(), hints).first
        for j, column in numbers.items()
        if hints.readings.given_type(column.name) == "datetime"
        or (j in recorded and recorded[j].family in ("datetime", "timedelta"))
    }
    if times:
        inputs = {j: each.input(numbers[j].name) for j, each in times.items()}
        member = with_dtypes(member, {j: each.dtype for j, each in times.items()}, inputs)
    narrow = {j: dtype for j, dtype in recorded.items() if _is_narrow(dtype)}
    floats = {j: Dtype(dtype.name.lower()) for j, dtype in narrow.items() if dtype.family == "float"}
    if not narrow or (not floats and len(member.steps) == 1) or member.feed.dtype == "float32":
        return member
    exact = with_dtypes(member, narrow, {})
    # The engine holds every number as a float, so a member compiles only if floats stand in for integers.
    as_floats = [floats, dict.fromkeys(narrow, Dtype("float32")) | floats] if floats else [{}]
    simpler = [_with_floats(member, dtypes, list(numbers)) for dtypes in as_floats]
    wanted = behaviour_on(exact, trial_rows(hints))
    same = (
        m
        for m in simpler
        if isinstance(wanted, Exception) or wanted.equals(behaviour_on(m, trial_rows(hints)))
    )
    if (typed := next(same, exact)) is not member:
        hints.readings.used_data = True
        names = ", ".join(sorted({dtype.name for dtype in narrow.values()}))
        hints.readings.note("types", f"was fed columns of {names}", "the columns' recorded dtypes show it")
    return typed


def _with_spellings(member: NativeMember, custom: dict[int, Later], hints: ColumnHints) -> NativeMember:
    """Find the integers and booleans among the categories that a model does not list, but knows by hash."""
    unlisted = [
        j
        for j, column in enumerate(member.schema.inputs)
        if column.kind == "category" and not column.categories and j not in custom
        if not (member.feed.dtypes and member.feed.dtypes[j])
    ]
    spellings = {j: Dtype(name) for j in unlisted if (name := _spelling(member, j, hints))}
    # Blank text is usually a missing value. But CatBoost refuses those, so training often has "" for them.
    blank = [j for j in unlisted if j not in spellings and _knows(member, j, ("", " "))]
    inputs = {j: replace(member.schema.inputs[j], verbatim=True, loose=True) for j in blank}
    spellings |= dict.fromkeys(blank, Dtype(TEXT))
    return with_dtypes(member, spellings, inputs) if spellings else member


def _spelling(member: NativeMember, j: int, hints: ColumnHints) -> str | None:
    name = member.schema.names[j]
    given, recorded = hints.readings.given_type(name), recorded_type(name, hints)
    stated = given if given in ("text", "int", "bool") else recorded and recorded[0].family
    cells = hints.column(name)
    words = [] if cells is None else [spelled(cell) for cell in cells.dropna().unique()[:MAX_WORDS]]
    # pandas drops leading zeros when it reads a CSV file, so the model may know 01067 as 1067.
    padded = [word for word in words if re.fullmatch(r"0[0-9]{1,18}", word)]
    if padded and _knows(member, j, padded):
        return None
    bare = [str(int(word)) for word in padded]
    if stated == "int" or (bare and set(bare).isdisjoint(words) and _knows(member, j, bare)):
        return DIGITS
    if _knows(member, j, ("True", "False", "true", "false", "TRUE", "FALSE")):
        return None
    is_boolean = stated == "bool" or (cells is not None and dtype_of(cells).family == "bool")
    return FLAGS if is_boolean or _knows(member, j, ("1", "0")) else None


def _knows(member: NativeMember, j: int, words: Sequence[str]) -> bool:
    """Whether any of these words in column `j` is answered otherwise than a word that no model has seen."""
    rows = made_up_rows(member.schema)
    values = np.tile(rows.values, (len(words) + 1, 1))
    values[:, j] = np.repeat(-1 - len(rows.words) - np.arange(len(words) + 1), len(rows))
    output = attempt(member, Table(member.schema, values, [*rows.words, "no such category", *words]))
    if isinstance(output, Exception):
        return False
    answers = output.values.reshape(len(words) + 1, -1)
    return bool((answers != answers[0]).any())


def _is_narrow(dtype: Dtype) -> bool:
    """Whether arithmetic on such numbers is done in fewer than 64 bits."""
    size = getattr(dtype.pandas, "itemsize", 8)
    return dtype.family in ("bool", "int", "float") and size < 8 and "[" not in dtype.name


def _with_floats(member: NativeMember, dtypes: dict[int, Dtype], numbers: list[int]) -> NativeMember:
    if dtypes and all(dtypes.get(j) == Dtype("float32") for j in numbers):
        return all_float32(member)
    return with_dtypes(member, dtypes, {}) if dtypes else member

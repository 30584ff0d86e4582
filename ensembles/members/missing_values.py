"""The member key `missing`: what a missing value is to a model behind a DictVectorizer.

Code that makes its dicts with `to_dict("records")` passes NaN, which the vectoriser hands on. Other code
leaves the key out, which gives 0. A row of a table cannot say which, so this is a reading of the member.
"""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ensembles.data.schema import Absent, Schema
from ensembles.data.table import Table
from ensembles.engine.importers.dicts import keys_of
from ensembles.members.inputs.converter import Missing
from ensembles.members.inputs.infer import ColumnHints
from ensembles.members.introspection import is_custom, parts
from ensembles.members.libraries import adapter_of
from ensembles.members.libraries.xgboost import XGBoost
from ensembles.members.member import Output
from ensembles.members.messages import unusable
from ensembles.members.native import NativeMember
from ensembles.members.readings import Reading
from ensembles.members.smoke_checks import attempt, made_up_rows

MAX_CELLS = 1 << 18  # of the rows that are tried

_NAN: Reading[Missing] = Reading("nan", "is given NaN or None for a missing value")
_ABSENT: Reading[Missing] = Reading("absent", "is given no key for a missing value")


def with_missing_values(member: NativeMember, hints: ColumnHints) -> NativeMember:
    """The member that hands its vectoriser a missing value as the user's code does."""
    given = hints.readings.given("missing")
    if member.feed.form != "records":
        if given:
            problem = "has `missing`, which applies only to a member that starts with a DictVectorizer"
            raise unusable(f"({member.type}) {problem}. Remove it.", "bad_member_key")
        return member
    # The vectoriser has no column for NaN in a key that held only text, and so ignores it.
    numbers = [j for j, key in enumerate(keys_of(member.steps[0]).values()) if key.has_numbers]
    inner = list(parts(member.steps[1:]))
    # These can tell a 0 that a sparse matrix stores from an absent entry.
    tells_zero = member.steps[0].sparse and any(
        isinstance(adapter_of(part), XGBoost) or is_custom(part) for part in inner
    )
    nan = _read_as(member, "nan", numbers, "neither" if tells_zero else "zero")
    absent = _read_as(member, "absent", numbers, "missing" if tells_zero else "either")
    if hints.parent and hints.parent.gapless:
        return _gapless(nan, numbers, hints)
    if hints.parent_feed:
        return nan if hints.parent_feed.missing == "nan" else absent
    if not numbers or given == "absent":
        return absent
    differs = _nan_changes_answers(nan, absent, numbers)
    if given:
        # XGBoost takes NaN and an absent entry alike, and then rows may go on leaving keys out.
        is_alike = tells_zero and differs is False and not any(map(is_custom, inner))
        return absent if is_alike else nan
    if differs is None:
        return absent
    choose = hints.readings.choose
    # To XGBoost, the absent entries of a sparse matrix were missing values too, and any step may make one.
    is_dense = not member.steps[0].sparse and len(member.steps) == 2
    witnesses = (part for part in inner if is_dense or not isinstance(adapter_of(part), XGBoost))
    if any(adapter_of(part).saw_nan(part) for part in witnesses):
        taken = choose("missing", [_NAN, _ABSENT], "it shows that it was trained with NaN")
    elif not differs:
        return absent
    elif not _has_gaps(member, numbers, hints):
        return _gapless(nan, numbers, hints)
    else:
        taken = choose("missing", [_NAN, _ABSENT])
    return nan if taken == "nan" else absent


def _read_as(member: NativeMember, missing: Missing, numbers: list[int], absent: Absent) -> NativeMember:
    """`absent` stands for an absent key among `numbers`. If no cell can, rows must have those keys."""
    member = member.with_steps(member.steps, feed=replace(member.feed, missing=missing))
    return _with_keys(member, numbers, optional=absent != "neither", absent=absent)


def _with_keys(member: NativeMember, numbers: list[int], **changes: Any) -> NativeMember:
    inputs = list(member.schema.inputs)
    for j in numbers:
        inputs[j] = replace(inputs[j], **changes)
    schema = Schema(tuple(inputs))
    return member.with_steps(member.steps, schema=schema, example=replace(member.example, schema=schema))


def _nan_changes_answers(nan: NativeMember, absent: NativeMember, numbers: list[int]) -> bool | None:
    """Whether the two readings answer made-up rows differently. None if the model refuses NaN."""
    schema, rng = nan.schema, np.random.default_rng(0)
    rows = made_up_rows(schema, int(np.clip(MAX_CELLS // len(schema), 8, 256)))
    # Nothing shows the size of a key's numbers, so the rows try many.
    plain = [j for j in numbers if schema.inputs[j].kind == "number"]
    values = rows.values.copy()
    greatest = rng.integers(5, size=(len(values), 1))
    values[:, plain] *= 10.0 ** rng.integers(-1, greatest + 1, (len(values), len(plain)))
    # A model that treats its columns differently may refuse NaN in only some keys. A trial's time grows with
    # the number of keys, so of very many keys only a few are tried alone.
    is_uneven = any(is_custom(part) or hasattr(part, "transformers_") for part in parts(nan.steps))
    alone = numbers[:: 1 + (len(numbers) // 128) ** 2] if is_uneven else []
    takes_nan = False
    for keys in (numbers, *([j] for j in alone)):
        cells = values.copy()
        is_missing = rng.random((len(cells), len(keys))) < np.linspace(0.1, 1, len(cells))[:, None]
        cells[:, keys] = np.where(is_missing, np.nan, cells[:, keys])
        table = Table(schema, cells, rows.words)
        if isinstance(output := attempt(nan, table), Output):
            if not _is_same(attempt(absent, table), output):
                return True
            takes_nan = True
            if keys is numbers:
                break
    return False if takes_nan else None


def _is_same(one: Output | Exception, other: Output) -> bool:
    if not isinstance(one, Output):
        return False
    return np.array_equal(one.values, other.values) and bool(np.all(one.votes == other.votes))


def _has_gaps(member: NativeMember, numbers: list[int], hints: ColumnHints) -> bool:
    """Whether `data` or `expect` lacks one of these keys' values. Only such rows tell the readings apart."""
    names, expected = [member.schema.names[j] for j in numbers], ColumnHints(rows=hints.expected)
    columns = chain(map(hints.column, names), map(expected.peek, names))
    return any(cells is not None and cells.isna().any() for cells in columns)


def _gapless(member: NativeMember, numbers: list[int], hints: ColumnHints) -> NativeMember:
    """Both readings answer a row without missing values alike, so only the other rows are refused."""
    hints.readings.note("missing", "refuses a missing value", "nothing shows how your code passes one")
    return _with_keys(member, numbers, gapless=True)

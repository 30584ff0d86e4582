"""The member key `dummies`: reconstructs a `pandas.get_dummies` call from the names of its columns."""

import re
from collections.abc import Sequence
from typing import Any

from ensembles.data.schema import Label, spelled
from ensembles.errors import quoted, suggestion
from ensembles.members.inputs.notebook_steps import Dummies
from ensembles.members.introspection import names_of
from ensembles.members.libraries import adapter_of
from ensembles.members.libraries.adapter import Adapter
from ensembles.members.messages import unusable


def dummies_for(columns: Sequence[str], steps: list[Any], wanted: Sequence[str] | None, rows: Any) -> Dummies:
    """The step that turns the raw `columns` into `wanted`, the columns that the first of `steps` takes.

    `rows` is `data`, if there is any. It shows what the names cannot: a category that `drop_first` dropped,
    the spelling of one that the library renamed, and a column that only looks like a dummy.
    """
    if not wanted:
        raise unusable(
            "was trained on a bare array, so its dummies are unknown. List the columns that came out of "
            "`get_dummies`, in order, under `columns`.",
            "bad_member_key",
        )
    adapter = adapter_of(steps[0])
    # Longest first, so that "plan_type_basic" goes to the column "plan_type" rather than to "plan".
    prefixes = {f"{adapter.recorded_spelling(c)}_": c for c in sorted(columns, key=len)[::-1]}
    suffixes: dict[str, dict[str, str]] = {column: {} for column in columns}
    inputs = []
    for name in wanted:
        raw = rows is not None and name in rows.columns
        prefix = None if raw else next((p for p in prefixes if name.startswith(p)), None)
        inputs.append(prefixes[prefix] if prefix else name)
        if prefix:
            suffixes[prefixes[prefix]][name] = name.removeprefix(prefix)
    categories = {}
    made: dict[str, tuple[str, tuple[Label, ...]]] = {}
    for column, found in suffixes.items():
        if not found:
            stems = dict.fromkeys(name.partition("_")[0] for name in wanted if "_" in name)
            fix = suggestion(column, stems) if stems else "Remove it."
            raise unusable(
                f"has no dummies of {quoted(column)}, which `dummies` lists. {fix}", "bad_member_key"
            )
        seen = rows[column].dropna().unique().tolist() if rows is not None and column in rows.columns else []
        values = _values(found, seen, adapter)
        made |= {name: (column, values[name]) for name in found}
        known = tuple(value for each in values.values() for value in each)
        categories[column] = _dropped(known, seen) + known
    return Dummies(list(dict.fromkeys(inputs)), list(wanted), categories, made, names_of(steps[0]) is None)


def _values(suffixes: dict[str, str], seen: list[Any], adapter: Adapter) -> dict[str, tuple[Label, ...]]:
    """For each dummy of one column, the values that set it. `seen` are that column's values in `data`."""
    spellings: dict[str, list[str]] = {}
    for text in map(spelled, seen):
        spellings.setdefault(adapter.recorded_spelling(text), []).append(text)
    present = {name: suffix for name, suffix in suffixes.items() if suffix != "nan"}
    numbers = {name: _literal(suffix) for name, suffix in present.items()}
    values: dict[str, tuple[Label, ...]] = dict.fromkeys(suffixes, ())
    for name, suffix in present.items():
        if None not in numbers.values():
            values[name] = (numbers[name] or 0,)
        elif written := _date_spellings(suffix) or _interval_spellings(suffix):
            values[name] = written
        else:
            values[name] = tuple(dict.fromkeys(spellings.get(suffix) or adapter.original_spellings(suffix)))
    return values


def _date_spellings(suffix: str) -> tuple[str, ...]:
    """The ways in which callers write the date that pandas spelled like this, if it is one."""
    if not (found := re.fullmatch(r"(\d{4}-\d\d-\d\d)[ _](\d\d:\d\d:\d\d)([-+]\d\d:\d\d)?", suffix)):
        return ()
    day, time, zone = found.groups("")
    zones = (zone, "Z") if zone == "+00:00" else (zone,)
    full = [f"{day}{gap}{time}{part}{z}" for gap in " T" for part in ("", ".000") for z in zones]
    return (*full, day) if time == "00:00:00" and not zone else tuple(full)


def _interval_spellings(suffix: str) -> tuple[str, ...]:
    """pandas spells the interval (0, 5] as (0.0, 5.0] when its column has a gap, so callers send either."""
    if not (found := re.fullmatch(r"([(\[])(-?\d+)(?:\.0)?,[ _](-?\d+)(?:\.0)?([)\]])", suffix)):
        return ()
    opening, left, right, closing = found.groups()
    return tuple(f"{opening}{left}{point}, {right}{point}{closing}" for point in ("", ".0"))


def _literal(text: str) -> float | None:
    """The number or boolean that pandas would spell exactly like this, or None, as for "007"."""
    for parse in (int, float, {"True": True, "False": False}.__getitem__):
        try:
            if str(value := parse(text)) == text:
                return value
        except (KeyError, ValueError):
            continue
    return None


def _dropped(known: tuple[Label, ...], seen: list[Any]) -> tuple[Label, ...]:
    """The category that `drop_first` left without a column: the one that sorts before all the others."""
    textual = all(isinstance(value, str) for value in known)
    alike = [value for value in seen if isinstance(value, str) == textual]
    return (min(alike),) if alike and known and min(alike) < min(known) else ()

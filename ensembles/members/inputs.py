"""The columns that a model takes: their names, kinds and typical values, and the form it takes them in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ensembles.data.schema import Input, Kind, Schema, locate
from ensembles.errors import InputError, listed
from ensembles.members.feed import Feed, Form
from ensembles.members.formats.saved import unusable
from ensembles.members.introspection import is_foreign, is_vectoriser, names_of, width_of
from ensembles.members.usage import Usage

A_DATE = "2024-01-15"
MIN_COMMON = 5  # a value that fewer rows share could tell of one of them


@dataclass(frozen=True)
class Hints:
    """What is known of the columns from outside the model."""

    columns: Sequence[str] | None = None
    like: Schema | None = None
    rows: Any = None  # a pandas frame
    kinds: dict[str, Kind] = field(default_factory=dict)
    dtype: str = "float64"

    def column(self, name: str) -> Any:
        try:
            return None if self.rows is None else self.rows.iloc[:, locate([name], list(self.rows))[0]]
        except InputError:
            return None


def declared_names(steps: list[Any], hints: Hints) -> tuple[list[str], Form] | None:
    """None if the first step is the user's own, and does not say what it takes."""
    first, given = steps[0], list(hints.columns or ())
    if type(first).__name__ == "DictVectorizer":
        return list(dict.fromkeys(n.partition(first.separator)[0] for n in first.feature_names_)), "records"
    known = next((step for step in steps if not is_foreign(step)), None)
    names, width = names_of(first), width_of(first)
    if is_vectoriser(known) and not names:
        if len(given) > 1:
            raise unusable(f"takes one column of text, and `columns` lists {len(given)}.", "bad_member_key")
        texts = [i.name for i in hints.like.inputs if i.kind == "text"] if hints.like else []
        return given or (texts if len(texts) == 1 else ["text"]), "texts"
    if names:
        if given and given != names and not is_foreign(first):
            raise unusable(
                f"was trained on the named columns {listed(names)}, and `columns` lists others. Remove it.",
                "bad_member_key",
            )
        return given or names, "frame"
    if not width:
        return (given, "frame") if given else None
    if given and len(given) != width:
        raise unusable(f"takes {width} columns, and `columns` lists {len(given)}.", "bad_member_key")
    others = (given, list(hints.kinds), list(hints.like.names) if hints.like else [])
    return next((each for each in others if len(each) == width), [f"x{j}" for j in range(width)]), "array"


def inputs_of(steps: list[Any], names: list[str], form: Form, hints: Hints) -> tuple[Schema, Feed, list[int]]:
    """Also gives the columns that are handed to code of the user's own."""
    if form == "records":
        return _records(steps[0], names), Feed(form, tuple(names), ()), []
    usage = Usage(names, hints.column)
    usage.follow(steps, list(range(len(names))))
    # A frame may lack the columns that the model drops. An array may not.
    kept = sorted({*usage.uses, *usage.passing}) if form == "frame" and usage.uses else range(len(names))
    inputs = tuple(_settled(usage.input(j), hints, form) for j in kept)
    holdings = tuple(usage.holdings.get(j, "plain") for j in kept)
    feed = Feed(form, tuple(names[j] for j in kept), holdings, hints.dtype)
    return Schema(inputs), feed, [place for place, j in enumerate(kept) if j in usage.opaque]


def _settled(column: Input, hints: Hints, form: Form) -> Input:
    """Where the model leaves a column's kind or typical value open, `data` may tell."""
    if column.kind == "text" or column.categories or (column.kind != "any" and column.typical is not None):
        return column
    cells = hints.column(column.name)
    if column.kind == "any":
        kind = hints.kinds.get(column.name, "number" if form == "array" and cells is None else "any")
        if cells is not None and cells.notna().any():
            kind = "number" if cells.dtype.kind in "biuf" else "category"
        fits = kind == "any" or isinstance(column.typical, str) == (kind != "number")
        column = Input(column.name, kind, typical=column.typical if fits else None)
    if cells is None or cells.count() < MIN_COMMON:
        return column
    if column.kind == "number":
        numeric = cells.dtype.kind in "biuf"
        return replace(column, typical=float(f"{cells.astype(float).median():.3g}")) if numeric else column
    if re.match(r"\d{4}-\d\d-\d\d", str(cells.dropna().iloc[0])):
        return replace(column, typical=A_DATE)
    counts = cells.value_counts()
    return replace(column, typical=str(counts.index[0])) if counts.iloc[0] >= MIN_COMMON else column


def _records(vectoriser: Any, names: list[str]) -> Schema:
    categories: dict[str, list[str]] = {name: [] for name in names}
    for name, separator, value in (n.partition(vectoriser.separator) for n in vectoriser.feature_names_):
        categories[name] += [value] if separator else []
    return Schema(tuple(Input(n, "category" if c else "number", tuple(c)) for n, c in categories.items()))

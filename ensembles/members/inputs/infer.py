"""Infers a model's inputs: their names, kinds and typical values, and the form that it takes them in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ensembles.data.cells import literal
from ensembles.data.schema import Input, Label, Schema, locate
from ensembles.engine.importers.dicts import Key, keys_of
from ensembles.errors import InputError, listed
from ensembles.members.inputs.converter import Form, InputConverter
from ensembles.members.inputs.tracing import MIN_SHARED_ROWS, ColumnTracer, Later, wrapped_steps
from ensembles.members.introspection import is_custom, is_vectoriser, names_of, steps_of, width_of
from ensembles.members.messages import unusable
from ensembles.members.readings import BY_DEFAULT, Reading, Readings

EXAMPLE_DATE = "2024-01-15"
_FRAME: Reading[Form] = Reading("frame", "takes its texts from a frame")
_TEXT_FORMS: list[Reading[Form]] = [
    Reading("texts", "takes its texts as a list"),
    Reading("series", "takes its texts as a pandas Series"),
]


@dataclass(frozen=True)
class ColumnHints:
    """What is known of the columns from outside the model."""

    columns: Sequence[str] | None = None  # the definition's `columns`
    parent: Schema | None = None  # of the fitted ensemble that the model is a learner of
    parent_feed: InputConverter | None = None  # of that ensemble
    rows: Any = None  # the inputs of `data`, or else of `expect`, as a pandas frame
    signature: dict[str, str] = field(default_factory=dict)  # the dtypes that an MLflow folder lists
    dtype: str = "float64"
    expected: Any = None  # the inputs of `expect`, as a pandas frame
    readings: Readings = field(default_factory=Readings)
    labels: Any = None  # the target of `data`, as a pandas Series
    answered: Any = None  # all of `expect`, as a pandas frame

    def column(self, name: str) -> Any:
        """This column of `rows`, or None. The member is then built again whenever `data` changes."""
        self.readings.used_data = True
        return self.peek(name)

    def with_categories(self, name: str) -> Any:
        """`column`, unless `expect` has it as a `category` of text, whose order and levels Parquet keeps."""
        expected = ColumnHints(rows=self.expected).peek(name)
        is_category = expected is not None and expected.dtype.name == "category"
        if is_category and all(isinstance(level, str) for level in expected.cat.categories):
            return expected
        return self.column(name)

    def peek(self, name: str) -> Any:
        """`column`, for a use that changes no answer."""
        try:
            return None if self.rows is None else self.rows.iloc[:, locate([name], list(self.rows))[0]]
        except InputError:
            return None


def declared_names(steps: list[Any], hints: ColumnHints) -> tuple[list[str], Form] | None:
    """The inputs' names and form, or None if the first step is custom code that does not name them."""
    first, given = steps[0], list(hints.columns or ())
    if type(first).__name__ == "DictVectorizer":
        return list(keys_of(first)), "records"
    names, width = names_of(first), width_of(first)
    if not names and (form := _text_form(steps, hints)) != "frame":
        if len(given) > 1:
            raise unusable(f"takes one column of text, and `columns` lists {len(given)}.", "bad_member_key")
        texts = [i.name for i in hints.parent.inputs if i.kind == "text"] if hints.parent else []
        return given or (texts if len(texts) == 1 else ["text"]), form
    if names:
        if given and given != names and not is_custom(first):
            raise unusable(
                f"was trained on the named columns {listed(names)}, and `columns` lists others. Remove it.",
                "bad_member_key",
            )
        return given or names, "frame"
    if not width:
        return (given, "frame") if given else None
    if given and len(given) != width:
        raise unusable(f"takes {width} columns, and `columns` lists {len(given)}.", "bad_member_key")
    others = (given, list(hints.signature), list(hints.parent.names) if hints.parent else [])
    return next((each for each in others if len(each) == width), [f"x{j}" for j in range(width)]), "array"


def _text_form(steps: list[Any], hints: ColumnHints) -> Form:
    """The form in which a model that starts with a vectoriser takes its texts. For any other, "frame"."""
    known = next((step for step in steps if not is_custom(step)), None)
    branches = (steps_of(branch) for _, branch in getattr(known, "transformer_list", ()))
    is_union = any(each and is_vectoriser(each[0]) for each in branches)
    if not (is_union or is_vectoriser(known)):
        return "texts" if _wraps_vectoriser(steps[0], hints) else "frame"
    if is_vectoriser(steps[0]):
        return "texts"
    # Custom code in front may clean the texts, or pick them out of a frame.
    if is_custom(steps[0]) and len(hints.columns or ()) > 1:
        return "frame"
    forms = [_FRAME, *_TEXT_FORMS] if is_union and is_custom(steps[0]) else [*_TEXT_FORMS, _FRAME]
    return hints.readings.choose("form", forms, BY_DEFAULT)


def _wraps_vectoriser(first: Any, hints: ColumnHints) -> bool:
    """Whether custom code hands its rows straight to a vectoriser, which would read only a frame's header."""
    inner = wrapped_steps(first) if is_custom(first) else []
    if not inner or not is_vectoriser(inner[0]) or len(hints.columns or ()) > 1:
        return False
    forms = [Reading(True, "takes a list of texts"), Reading(False, "takes a frame")]
    return hints.readings.choose("texts", forms, "it holds a vectoriser")


def inputs_of(
    steps: list[Any], names: list[str], form: Form, hints: ColumnHints
) -> tuple[Schema, InputConverter, dict[int, Later]]:
    """The member's schema, its converter, and by position the inputs that reach custom code."""
    if form == "records":
        schema = Schema(tuple(_input_of_key(name, key, hints) for name, key in keys_of(steps[0]).items()))
        return schema, InputConverter(form, tuple(names), ()), {}
    tracer = ColumnTracer(names, hints.with_categories, hints.readings)
    tracer.follow(steps, list(range(len(names))))
    # A frame may lack the columns that the model drops. An array may not.
    kept = sorted({*tracer.uses, *tracer.required}) if form == "frame" and tracer.uses else range(len(names))
    inputs = tuple(_completed(tracer.input(j), hints, form) for j in kept)
    holdings = tuple(tracer.holdings.get(j, "plain") for j in kept)
    dtypes = tuple(map(tracer.dtypes.get, kept)) if tracer.dtypes else ()
    converter = InputConverter(form, tuple(names[j] for j in kept), holdings, hints.dtype, dtypes)
    custom = {position: tracer.custom[j] for position, j in enumerate(kept) if j in tracer.custom}
    return Schema(inputs), converter, custom


def _completed(column: Input, hints: ColumnHints, form: Form) -> Input:
    """The column with its kind and typical value taken from the hints, where the model leaves them open."""
    if form in ("texts", "series"):
        return column if column.kind == "text" else Input(column.name, "text")
    if column.kind == "text" or column.categories or (column.kind != "any" and column.typical is not None):
        return column
    cells = hints.column(column.name) if column.kind == "any" else hints.peek(column.name)
    if column.kind == "any":
        if form == "array" and cells is None and column.name not in hints.signature:
            return Input(column.name, typical=None if isinstance(column.typical, str) else column.typical)
        return column
    typical = None if cells is None else typical_of(cells)
    if column.kind == "number":
        return replace(column, typical=None if isinstance(typical, str) else typical)
    return replace(column, typical=_commonest(cells) if isinstance(typical, float) else typical)


def typical_of(cells: Any) -> Label | None:
    """A usual value of a column of `data`, or None if it would expose a row."""
    if cells.count() < MIN_SHARED_ROWS:
        return None
    if cells.dtype.kind in "biuf":
        return float(f"{cells.astype(float).median():.3g}")
    if re.match(r"\d{4}-\d\d-\d\d", str(cells.dropna().iloc[0])):
        return EXAMPLE_DATE
    return _commonest(cells)


def _commonest(cells: Any) -> str | None:
    counts = cells.value_counts()
    return str(counts.index[0]) if counts.iloc[0] >= MIN_SHARED_ROWS else None


def _input_of_key(name: str, key: Key, hints: ColumnHints) -> Input:
    if not (key.categories and key.has_numbers):
        return Input(name, "category" if key.categories else "number", tuple(key.categories), optional=True)
    # 7 is a number here, and "7" a category. NaN in a key of text counts as a number too.
    column = Input(name, "any", typical=key.categories[0], verbatim=True, optional=True)
    given = hints.readings.given_type(name)
    if given in ("text", "string", "category"):
        return replace(column, kind="category")
    meanings = {category: literal(category) for category in key.categories if category}
    is_ambiguous = any(isinstance(meaning, int | float) for meaning in meanings.values())
    texts = tuple(category for category, meaning in meanings.items() if meaning is None)
    return replace(column, needs_type=is_ambiguous and not given, texts=texts)

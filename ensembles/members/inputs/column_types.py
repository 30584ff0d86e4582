"""The types that a column may have had in training, by the evidence outside the model.

That evidence is the member key `types`, then `expect`, an MLflow signature, and `data`. Parquet and frames
keep a column's dtype. CSV keeps only how its cells are written, which several dtypes may share.
"""

import re
from dataclasses import dataclass, replace
from itertools import islice, permutations
from typing import Any

from ensembles.data.schema import Input, Label, fold_name, spelled
from ensembles.data.written import WRITTEN
from ensembles.errors import listed, quoted
from ensembles.members.inputs.dtypes import (
    DATETIME,
    DATETIME_NS,
    EXACT_INTEGERS,
    NONES,
    NUMERIC,
    OWN,
    TEXT,
    Dtype,
    dtype_of,
    label_of,
)
from ensembles.members.inputs.infer import EXAMPLE_DATE, ColumnHints, typical_of
from ensembles.members.inputs.tracing import Later
from ensembles.members.messages import unusable
from ensembles.members.spec import TYPE_WORDS

MAX_CATEGORIES = 1000  # a CSV column with more distinct values is not tried as a `category`
FEW_CODES = 50  # so few may all lack a last zero by chance
MAX_ORDERS = 24  # of a CSV column's categories that `expect` chooses among

_SIGNED = "its MLflow signature says so"
_ZONED_DATE = f"{EXAMPLE_DATE}T00:00:00Z"
_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*)?"
_TEXTS = ("some text", EXAMPLE_DATE, "20240115", "1.1")
_EXAMPLES: dict[str, Label] = {
    "bool": True,
    "date": EXAMPLE_DATE,
    "datetime": EXAMPLE_DATE,
    "decimal": "1",
    "period": EXAMPLE_DATE,
    "timedelta": "1 days",
}


@dataclass(frozen=True)
class ColumnType:
    """One way to pass a column to a member."""

    dtype: Dtype
    example: Label | None = None
    is_large: bool = False  # whether its integers may be too large for a float
    is_guess: bool = False  # whether the order of its categories is made up
    needs_type: bool = False  # as `Input.needs_type`

    @property
    def word(self) -> str:
        return self.dtype.family if self.dtype.categories is None else "category"

    @property
    def written(self) -> Any:
        """The value of `types` that asks for this type."""
        if self.dtype.categories is not None:
            return list(self.dtype.categories)
        words = {TEXT: "text", "int64": "int", "float64": "float", DATETIME: "datetime[us]"}
        return words.get(self.dtype.name, self.dtype.name)

    def input(self, name: str) -> Input:
        """The input that brings this column's cells to the member without loss."""
        dtype, family = self.dtype, self.dtype.family
        known = () if dtype.extensible else dtype.categories or ()
        if family in ("bool", "int", "float") and not (self.is_large or dtype.reads_spelling):
            return Input(name, "number", known, self.example)
        if family in ("int", "float", "object", OWN, NUMERIC):
            column = Input(name, "any", known, self.example, verbatim=True)
            return replace(column, needs_type=self.needs_type, reads_spelling=dtype.reads_spelling)
        return Input(name, "category", known, self.example, verbatim=True)


@dataclass(frozen=True)
class Candidates:
    """The types that one column may have had. `why` is the evidence for the first, if there is any."""

    first: ColumnType
    why: str | None
    rivals: tuple[ColumnType, ...] = ()  # the evidence fits these as well
    fallbacks: tuple[ColumnType, ...] = ()  # these are tried only if the model fails otherwise


def require_known_columns(names: list[str], hints: ColumnHints) -> None:
    """Refuse an entry of `types` that names none of these columns, since it would be ignored."""
    known = set(map(fold_name, names))
    if unknown := [key for key in hints.readings.given("types") or {} if fold_name(key) not in known]:
        raise unusable(
            f"has {quoted(unknown[0])} in `types`, and its columns are {listed(names)}. Correct the name.",
            "bad_member_key",
        )


def recorded_type(name: str, hints: ColumnHints) -> tuple[Dtype, str] | None:
    """The dtype that `types`, `expect`, the signature or `data` states outright, and which of them does."""
    given = hints.readings.given_type(name)
    if isinstance(given, str) and given not in TYPE_WORDS:
        return _named(name, given), "`types` says so"
    if (cells := _typed(hints.expected, name)) is not None:
        return dtype_of(cells), "`expect` has that type"
    signed = Dtype(hints.signature[name]) if hints.signature.get(name, OWN) != OWN else None
    # A signature has no words for nullable types or categories, so `data` may say more of the same family.
    if (cells := _typed(hints.rows, name)) is not None and (
        not signed or signed.family == dtype_of(cells).family or dtype_of(cells).categories
    ):
        return dtype_of(cells), "`data` has that type"
    return (signed, _SIGNED) if signed else None


def _typed(frame: Any, name: str) -> Any:
    """This column of a frame, if the frame kept its dtype."""
    if frame is None or frame.attrs.get("guessed"):
        return None
    cells = ColumnHints(rows=frame).peek(name)
    return None if cells is None or (cells.dtype == object and cells.isna().all()) else cells


def _named(name: str, written: str) -> Dtype:
    dtype = Dtype(DATETIME if written == "datetime[us]" else written)
    try:
        if dtype.pandas is None and dtype.family != "datetime":
            raise ValueError(written)
    except (TypeError, ValueError, KeyError):
        raise unusable(
            f"has the type {quoted(written)} for {quoted(name)} in `types`, which pandas does not know. "
            f"Write one of {listed(TYPE_WORDS)}, or the column's dtype.",
            "bad_member_key",
        ) from None
    return dtype


def candidates_of(column: Input, later: Later, hints: ColumnHints) -> Candidates:
    """The candidates for a column that is handed to custom code. `column` is what the model shows of it."""
    cells = hints.column(column.name)
    if cells is not None and cells.isna().all():
        cells = None
    maker = _Maker(column, later, cells, hints)
    given, recorded = hints.readings.given_type(column.name), recorded_type(column.name, hints)
    # Files hold the categories of `pandas.cut` only as text, so an encoder that knows them says more.
    if later.dtype and later.dtype.family == "interval" and maker.are_among(later.dtype):
        first = maker.of(_ordered(given, later.dtype) if isinstance(given, list) else later.dtype)
        return Candidates(first, "an encoder has such categories", (), maker.fallbacks())
    if isinstance(given, list):
        return Candidates(maker.of(_ordered(given, maker.written()[0])), "`types` says so")
    if recorded:
        first = maker.of(recorded[0])
        if given is None:
            unsure = maker.nulls(first.dtype)
            if first.dtype.name == DATETIME:  # a signature has no unit and no zone
                unsure = maker.asked_for("datetime")[1:]
            # A signature calls a `category` text.
            is_open = recorded[1] == _SIGNED and first.word == "text" and cells is not None
            others = (*maker.all(unsure), *(maker.orders() if is_open else ()))
            return Candidates(first, recorded[1], others, maker.fallbacks())
        if given == first.word or given not in TYPE_WORDS:
            return Candidates(first, recorded[1])
    if given:
        first, *rivals = maker.all(maker.asked_for(given))
        # Without real cells, the code may take only text of some shape.
        shapes = _TEXTS if given == "text" and cells is None else ()
        others = tuple(replace(first, example=text) for text in shapes)
        return Candidates(first, "`types` says so", tuple(rivals), others)
    if cells is not None:
        first, *rivals = maker.all([*maker.passed_on(), *maker.written()])
        return Candidates(first, "its cells are written so", (*rivals, *maker.orders()), maker.fallbacks())
    if later.dtype and later.dtype.categories is None:
        return Candidates(maker.of(later.dtype), "an encoder has such categories", (), maker.fallbacks())
    return Candidates(ColumnType(Dtype(OWN), column.typical), None, (), maker.fallbacks())


def _ordered(labels: list[Label], written: Dtype) -> Dtype:
    import pandas as pd

    name = written.name if written.family == "interval" else dtype_of(pd.Index(labels)).name
    return Dtype(name, tuple(labels), ordered=True)


@dataclass(frozen=True)
class _Maker:
    """Makes the candidates for one column. `cells` are its real ones, or None."""

    column: Input
    later: Later
    cells: Any
    hints: ColumnHints

    def of(self, dtype: Dtype) -> ColumnType:
        cells, family = self.cells, dtype.family
        present = None if cells is None else cells.dropna()
        if family == "int":
            # Without real cells nothing shows how large the integers are.
            large = dtype.name.lower().startswith(("int64", "uint64")) and (
                present is None or any(_is_large(dtype, label_of(cell)) for cell in present.unique())
            )
            return ColumnType(dtype, self._example(dtype), large)
        return ColumnType(dtype, self._example(dtype))

    def all(self, dtypes: list[Dtype]) -> tuple[ColumnType, ...]:
        return tuple(map(self.of, dtypes))

    def _example(self, dtype: Dtype) -> Label | None:
        family = dtype.family
        if dtype.categories:
            return dtype.categories[0]
        if family == "datetime" and (getattr(dtype.pandas, "tz", None) or self._all(f"{_DATE}(Z|[-+].*)")):
            return _ZONED_DATE
        if family in _EXAMPLES:
            return _EXAMPLES[family]
        if family == "interval":
            return str(self.cells.dropna().iloc[0]) if self.cells is not None else self.column.typical
        typical = None
        if self.cells is not None:
            # The median of numbers need not be among them, and text must be a value that the model knows.
            typical = typical_of(self.cells.dropna().map(spelled) if family == "text" else self.cells)
        if typical is None:
            typical = self.column.typical
        if family == "text":
            return str(int(typical)) if isinstance(typical, float) else label_of(typical or "some text")
        if family in ("int", "float") and not isinstance(typical, int | float):
            return 1
        return round(typical) if family == "int" and isinstance(typical, float) else typical

    def _all(self, pattern: str) -> bool:
        """Whether the real cells are all written in this way."""
        sample = [] if self.cells is None else self.cells.dropna()[:1000].tolist()
        return bool(sample) and all(re.fullmatch(pattern, str(cell)) for cell in sample)

    def written(self) -> list[Dtype]:
        """The dtypes that would be written to CSV as the real cells are, likeliest first."""
        if self.cells is None:
            return [Dtype(TEXT)]
        seen = replace(dtype_of(self.cells), categories=None, ordered=False)
        text, floats = Dtype(TEXT), Dtype(self.hints.dtype)
        if seen.family == "bool":
            return [seen, *([Dtype("boolean")] if self.cells.hasnans else []), text]
        if seen.family == "int":
            return [seen, text] if floats.name == "float64" else [floats, seen, text]
        if seen.family == "float":
            whole = self.cells.hasnans and self._all(r"-?\d+\.0")
            return [floats, *([Dtype("Int64")] if whole else []), *([text] if self._may_be_codes() else [])]
        if seen.family != "text":
            return [seen]
        return [text, *self.nulls(text), *self._parsed()]

    def _may_be_codes(self) -> bool:
        """Whether cells that spell fractions may be text, such as 250.10. Trying every column would be slow.

        Measurements seldom repeat, and among many different codes some would end in a zero.
        """
        written = self.hints.rows.attrs.get(WRITTEN)
        texts = written.columns[self.cells.name][:1000].drop_null().to_pylist() if written else []
        is_padded = any(re.search(r"[.,]\d+0$|^\s*(\+|0\d)", text) for text in texts)
        return is_padded or 2 * self.cells.nunique() <= max(self.cells.count(), 2 * FEW_CODES)

    def passed_on(self) -> list[Dtype]:
        """The `category` of integers that a later step takes, if the real cells are of those integers.

        Plain integers would do as well, until one is missing and makes floats of the column.
        """
        dtype = self.later.dtype
        return [dtype] if dtype and dtype.family == "int" and self.are_among(dtype) else []

    def are_among(self, dtype: Dtype) -> bool:
        """Whether every real cell is one of these categories."""
        cells = () if self.cells is None else self.cells.dropna().unique()
        return set(map(label_of, cells)) <= set(dtype.categories or ())

    def nulls(self, dtype: Dtype) -> list[Dtype]:
        """No file tells whether a missing text was NaN or None."""
        is_plain_text = dtype.name in (TEXT, "object[str]") and dtype.categories is None
        unsure = is_plain_text and self.cells is not None and self.cells.hasnans
        return [Dtype(NONES)] if unsure else []

    def _parsed(self) -> list[Dtype]:
        """What text may have been parsed into."""
        if self._all(r"\d+"):  # with leading zeros, which pandas drops
            return [Dtype("float64" if self.cells.hasnans else "int64")]
        if self._all(_DATE):
            return [Dtype(f"datetime64[{unit}]") for unit in ("us", "ns", "s")]
        utc = [Dtype(f"datetime64[{unit}, UTC]") for unit in ("us", "ns", "s")]
        if self._all(f"{_DATE}(Z|\\+00:?00)"):
            return utc
        if self._all(f"{_DATE}(Z|[-+]\\d\\d:?\\d\\d)"):
            return [Dtype(DATETIME), Dtype(DATETIME_NS), *utc]
        if self._all(r"-?\d+ days( [-+\d:.]+)?"):
            return [Dtype(f"timedelta64[{unit}]") for unit in ("us", "ns", "s")]
        for brackets, closed in ((r"\({}\]", "right"), (r"\[{}\)", "left")):
            for number, subtype in ((r"-?\d+", "int64"), (r"-?([\d.e+-]+|inf)", "float64")):
                if self._all(brackets.format(f"{number}, {number}")):
                    return [self._category(Dtype(f"interval[{subtype}, {closed}]"), ordered=True)]
        return []

    def _category(self, values: Dtype, *, ordered: bool = False) -> Dtype:
        """The dtype that `astype("category")` gives the real cells, or else the one that later steps take."""
        if self.cells is None:
            return self.later.dtype or Dtype(TEXT if isinstance(self.column.example, str) else OWN, ())
        if values.family == "float" and self._all(r"-?\d+\.0") and self.cells.hasnans:
            values = Dtype("int64")
        distinct = {values.value_of(label_of(cell)) for cell in self.cells.dropna().unique()}
        return Dtype(values.name, tuple(map(label_of, sorted(distinct, key=_sort_key))), ordered)

    def _is_few(self) -> bool:
        return self.cells is None or self.cells.nunique() <= MAX_CATEGORIES

    def orders(self) -> list[ColumnType]:
        """A CSV column of text may have been a `category`, in any order, which comparisons would follow."""
        if self.written()[0].name != TEXT or self._parsed() or not self._is_few():
            return []
        dtype = self._category(Dtype(TEXT), ordered=True)
        backwards = (dtype.categories or ())[::-1]
        count = MAX_ORDERS if self.hints.readings.has_expect else 1
        orders = islice(permutations(backwards), count)
        return [replace(self.of(replace(dtype, categories=order)), is_guess=True) for order in orders]

    def asked_for(self, word: str) -> list[Dtype]:
        """The dtypes that a word of `types` may stand for."""
        if word == "category":
            first, *others = self.written()
            parsed = [dtype for dtype in others if dtype.categories]
            # The word does not say whether digits were numbers or text.
            return parsed or [self._category(dtype) for dtype in dict.fromkeys([first, Dtype(TEXT)])]
        if fitting := [dtype for dtype in self.written() if dtype.family == word]:
            # A user who says "datetime" of dates with offsets means them as they are written.
            return [dtype for dtype in fitting if dtype.pandas is None] or fitting
        gaps = self.cells is not None and self.cells.hasnans
        return {
            "text": [Dtype(TEXT)],
            "int": [Dtype("Int64" if gaps else "int64")],
            "float": [Dtype(self.hints.dtype)],
            "bool": [Dtype("object[bool]" if gaps else "bool")],
            "datetime": [Dtype(DATETIME), Dtype(DATETIME_NS)],
        }[word]

    def fallbacks(self) -> tuple[ColumnType, ...]:
        """Other types that the column can take, for a model that fails on the first."""
        if self.cells is None:
            *own, dotted = (ColumnType(Dtype(OWN), each) for each in _TEXTS)
            own += [ColumnType(Dtype(OWN), each) for each in (True, 1)]
            dates = [ColumnType(Dtype(DATETIME), each) for each in (EXAMPLE_DATE, _ZONED_DATE)]
            later = [self.later.dtype] if self.later.dtype else []
            others = self.all([*later, Dtype(self.hints.dtype), Dtype("timedelta64[us]")])
            # Code that takes "1.1" has shown a need for text only once it has failed on floats.
            return (*own, *dates, *others, dotted)
        dtypes = [*self.written(), Dtype(TEXT), Dtype("object[str]")]
        if self._all(r"[01](\.0)?"):
            dtypes += [Dtype("bool"), Dtype("boolean")]
        if self._all(r"-?\d+(\.0)?"):
            dtypes += [Dtype("int64"), Dtype("Int64"), Dtype("float64")]
        if self._all(_DATE):
            dtypes += [Dtype("datetime64[us, UTC]"), Dtype("object[date]")]
        found = self.all(list(dict.fromkeys(dtypes)))
        if not self._is_few():
            return found
        # Numbers have one natural order. Text that is ordered has none that `data` could show.
        values = self.written()[0]
        category = self.of(self._category(values))
        return (*found, replace(category, is_guess=values.family == "text"))


def _is_large(dtype: Dtype, cell: Label) -> bool:
    try:
        return bool(abs(dtype.value_of(cell) or 0) >= EXACT_INTEGERS)
    except ValueError:
        return False


def _sort_key(value: Any) -> tuple[bool, Any]:
    return isinstance(value, str), value

"""What a cell means, in whichever format it arrived. Readers fall back on this from their fast paths."""

import math
import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import repeat
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np

from ensembles.data.schema import Input, Label, fold, spelled
from ensembles.errors import InputError, quoted

Word = Label  # a cell that has no code: an unknown category, free text, or a cell of a verbatim column

# These words have a fixed meaning in a number column only. In a category column "NA" may be Namibia.
NUMBER_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(
    ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"), math.nan
)
MISSING_TYPES = ("NoneType", "NAType", "NaTType")  # by name, so that pandas need not be imported
_BOOLEANS = {"true": True, "false": False}
_SURROGATE = re.compile("[\ud800-\udfff]")
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")


class Spelled(str):
    """The text of a cell that JSON has no type for, such as a date. `value` is the cell itself."""

    value: Any


def encode_cells(column: Input, cells: Sequence[object], words: list[Word]) -> list[float]:
    """A Table's values for these cells. Unknown categories and free text are added to `words`."""
    if plain := _encode_plain_words(column, cells, words):
        return plain
    seen: dict[str, float] = {}
    values: list[float] = []
    floats_are_words = column.kind == "any" and not column.categories
    for row, cell in enumerate(cells):
        # Floats are seldom repeated, so a large table has millions, and they skip the checks of `_encode`.
        if floats_are_words and type(cell) is float and math.isfinite(cell):
            words.append(cell)
            values.append(-len(words))
            continue
        try:
            if type(cell) is not str:
                values.append(_encode(column, cell, words))
                continue
            if cell not in seen:
                seen[cell] = _encode(column, cell, words)
            values.append(seen[cell])
        except InputError as error:
            error.row, error.column = row, column.name
            raise
    return values


def plain_texts(column: Input, cells: Collection[Any]) -> list[str] | None:
    """The cells as words, without a loop in Python. None unless they are all plain text or all integers.

    Where a column lists no categories, as with CatBoost, each of its many thousand levels is a word.
    """
    if not _is_unlisted(column) or (types := set(map(type, cells))) not in ({str}, {int}):
        return None
    texts = list(cells if str in types else map(str, cells))
    joined = "".join(texts)
    if not all(map(str.strip, texts)) or (not joined.isascii() and _SURROGATE.search(joined)):
        return None
    return texts


def _is_unlisted(column: Input) -> bool:
    return column.kind == "category" and not (column.categories or column.verbatim)


def _encode_plain_words(column: Input, cells: Sequence[Any], words: list[Word]) -> list[float] | None:
    """`encode_cells` for `plain_texts` that may repeat or be missing, or None for any other cells."""
    # The types come first, since a dict would take 1 and True for the same key.
    if not _is_unlisted(column) or set(map(type, cells)) - {NoneType} not in ({str}, {int}):
        return None
    distinct = dict.fromkeys(cells)
    distinct.pop(None, None)
    if not (texts := plain_texts(column, distinct)):
        return None
    values = (-1.0 - len(words) - np.arange(len(texts))).tolist()
    words += texts
    return list(map(dict(zip(distinct, values, strict=True)).get, cells, repeat(math.nan)))


def _encode(column: Input, cell: object, words: list[Word]) -> float:
    if isinstance(cell, np.generic):
        cell = _python_value(cell)
    if isinstance(cell, list | tuple | dict | set | np.ndarray):
        raise InputError("a cell must hold one value, not a list or an object.", code="bad_value")
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    missing = math.isnan(cell) if isinstance(cell, float) else type(cell).__name__ in MISSING_TYPES
    if column.kind == "number":
        return math.nan if missing else _number(cell)
    if column.kind == "text":
        return _word("" if missing else spelled(cell), words)
    if missing:
        return math.nan
    if column.verbatim:
        return _verbatim(column, cell, words)
    if (code := column.labels.find(cell)) is not None:
        return code
    if not (text := spelled(cell)).strip():
        return math.nan
    if column.kind == "any":
        try:
            number = _number(float(text) if isinstance(cell, str) else cell)
        except ValueError:
            return _word(text, words)
        return number if math.isnan(number) else _word(number, words)
    return _word(text, words)


def _python_value(cell: np.generic) -> object:
    if cell.dtype.kind not in "mM":
        return cell.item()
    import pandas as pd  # NumPy's `item` gives a bare integer for nanoseconds

    return pd.Timestamp(cell) if cell.dtype.kind == "M" else pd.Timedelta(cell)


def _verbatim(column: Input, cell: object, words: list[Word]) -> float:
    if not isinstance(cell, Label):
        words.append(word := Spelled(cell))
        word.value = cell
        return -len(words)
    code = column.labels.exact.get(cell)
    if code is not None and type(column.categories[code]) is type(cell):
        return code
    if not isinstance(cell, str):
        _number(cell)  # refuses infinity
    return _word(cell, words)


def literal(text: str) -> Label | None:
    """The boolean or number that this text spells, None if it spells a missing value, or else the text."""
    if (word := fold(text)) in NUMBER_WORDS:
        return _BOOLEANS.get(word)
    try:
        return int(word) if _INTEGER.fullmatch(word) else float(word)
    except ValueError:
        return text


def from_csv(column: Input, texts: Sequence[str | None], tidied: Sequence[Any]) -> list[Label | None]:
    """The CSV cells of a verbatim column of kind "any", each typed by how it is written.

    `tidied` are the same cells once their decimal marks are read. A leading zero marks a code, as in 007.
    """
    cells: list[Label | None] = []
    is_strict = column.needs_type or column.reads_spelling
    for row, (text, tidy) in enumerate(zip(texts, tidied, strict=True)):
        if type(tidy) is float and not is_strict and text and "." in text:  # the usual cell, read already
            cells.append(tidy)
            continue
        if text in column.texts:
            cells.append(text)
            continue
        cell = None if text is None else literal(text)
        if text is None or cell is None:
            cells.append(None)
            continue
        if not isinstance(cell, int):
            number = literal(tidy) if isinstance(tidy, str) else tidy
            cell = text if isinstance(number, str) or text.strip().isalpha() else number
        elif re.match(r"\s*0\d", text):
            cell = text
        if not isinstance(cell, str | None) and (
            column.needs_type or (column.reads_spelling and is_respelled(text.replace(",", "."), cell))
        ):
            what = "boolean" if isinstance(cell, bool) else "number"
            raise InputError(
                f"{quoted(text)} could be a {what} or text, and a member tells the two apart. Send JSON or "
                f"Parquet, or give that member `types: {{{column.name}: text}}` or `{type(cell).__name__}`.",
                code="ambiguous_type",
                row=row,
                column=column.name,
            )
        cells.append(cell)
    return cells


def is_respelled(text: str, value: object) -> bool:
    """Whether a number that was read from this text has lost some of it, as from 1.10, 007 or +44."""
    return type(value) in (int, float) and str(value) != text.strip()


def _word(word: Word, words: list[Word]) -> float:
    if isinstance(word, str) and not word.isascii():
        word = word.encode(errors="replace").decode()  # JSON can carry half a surrogate pair
    words.append(word)
    return -len(words)


def _number(cell: object) -> float:
    if isinstance(cell, str) and fold(cell) in NUMBER_WORDS:
        return NUMBER_WORDS[fold(cell)]
    try:
        number = float(cell if isinstance(cell, str | Real | Decimal) else str(cell))
    except OverflowError:
        number = math.inf
    except ValueError:
        raise InputError(
            f"{quoted(cell)} is not a number. Send a number, or null if it is missing.", code="not_a_number"
        ) from None
    if math.isinf(number):
        raise InputError(
            "infinity cannot be scored. Send a finite number, or null if it is missing.", code="not_finite"
        )
    return number

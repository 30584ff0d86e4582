"""What a cell means, in whichever format it arrived. Readers fall back on this from their fast paths."""

import math
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real

import numpy as np

from ensembles.data.schema import Input, fold, spelled
from ensembles.errors import InputError, quoted

Word = str | float  # a cell that has no code: an unknown category, or free text

# These words have a fixed meaning in a number column only. In a category column "NA" may be Namibia.
NUMBER_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(
    ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"), math.nan
)
MISSING_TYPES = ("NoneType", "NAType", "NaTType")  # by name, so that pandas need not be imported


def encode_cells(column: Input, cells: Sequence[object], words: list[Word]) -> list[float]:
    """A Table's values for these cells. Unknown categories and free text are added to `words`."""
    seen: dict[str, float] = {}
    values = []
    for row, cell in enumerate(cells):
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


def _encode(column: Input, cell: object, words: list[Word]) -> float:
    if isinstance(cell, np.generic):
        cell = cell.item()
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

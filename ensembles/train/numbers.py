"""Finds the columns of a training table that are meant as numbers, but hold something else as well.

Such a column would pass for an id, or for hundreds of categories. It is refused rather than mended, because
the members would then be sent the same cells, and scoring takes only finite, plain numbers.
"""

import re
from typing import Any

import numpy as np
from pandas.api.types import infer_dtype, is_float_dtype

from ensembles.data.cells import NUMBER_WORDS
from ensembles.errors import VotaryError, listed, quoted

MAX_LEVELS = 20  # A column with no more values than this, such as 0, 1, 2 and "3+", does well as categories.
MAX_ODD = 3  # More kinds of units, or of other cells with digits, are the mark of codes such as A/5 21171.

_GAP = "[ '’\u00a0\u202f]"
_DIGITS = rf"(?:(?:\d+|\d{{1,3}}(?:(?:[.,]|{_GAP})\d{{2,3}})*(?:[.,]|{_GAP})\d{{3}})(?:[.,]\d*)?|[.,]\d+)"
_NUMBER = rf"[-+\u2212]?{_DIGITS}(?:[eE][-+]?\d+)?"
_CURRENCY = "(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF)"
# A number as a report shows it: $1,200, (35.00), <0.5, 12%, 80 kg or 3.5 m/s2.
_AMOUNT = (
    rf"^[-+(<>~≤≥]?\s*(?:{_CURRENCY}\s*)?\(?{_NUMBER}\s*"
    rf"(?P<unit>(?:{_CURRENCY}|[%‰]|°?[^\W\d_]{{1,12}}(?:/[^\W\d_]{{1,4}})?|°)?)(?:(?<=m|s)[23])?[-+)]?$"
)
_CODE = r"0\d+"  # A leading zero, as in 007, shows that digits are not an amount.


def is_numbers_as_text(cells: Any) -> bool:
    """Whether a column of text holds many numbers and nothing else, as one in Parquet may."""
    if infer_dtype(cells) != "string":
        return False
    distinct = cells.dropna().drop_duplicates()
    plain = distinct.str.fullmatch(r"[-+]?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
    return len(distinct) > MAX_LEVELS and bool(plain.all())


def refuse_units_row(frame: Any) -> None:
    """Refuses a first row that has the only word of a column, however few values that column has."""
    for name, cells in frame.items():
        if infer_dtype(cells) != "string":
            continue
        text = cells.dropna().astype(object).str.strip()
        text = text[~text.str.lower().isin(NUMBER_WORDS)]
        if len(text) < 2 or text.index[0] != 0 or re.match(_NUMBER, text[0]):
            continue
        if text.iloc[1:].drop_duplicates().str.fullmatch(_NUMBER).all():
            raise VotaryError(
                f"The column {quoted(name)} holds numbers, but {quoted(text[0])} in row 1. If that row gives "
                "units or notes, remove it. Otherwise empty the cell, or correct it.",
                code="not_a_number",
            )


def refuse_spoiled_numbers(name: str, cells: Any) -> None:
    if is_float_dtype(cells) and (infinite := np.isinf(cells)).any():
        raise VotaryError(
            f"The column {quoted(name)} holds infinity (first in row {infinite.argmax() + 1}), which cannot "
            "be scored. Empty such cells, or give them a finite number.",
            code="not_finite",
        )
    if infer_dtype(cells) != "string" or cells.nunique() <= MAX_LEVELS:
        return
    present = cells.dropna().astype(object)
    distinct = present.drop_duplicates()
    text = distinct.str.strip()
    units = text.str.extract(_AMOUNT)["unit"]
    words = distinct[units.isna()]
    codes = (
        text.str.fullmatch(_CODE).any()
        or units[units != ""].nunique() > MAX_ODD
        or words.str.contains(r"\d").sum() > MAX_ODD
    )
    odd = distinct[~text.str.fullmatch(_NUMBER)]
    if codes or len(words) >= len(distinct) / 2:
        return
    if len(odd):
        fix = (
            "Empty such cells if they are missing, or correct them"
            if len(odd) == len(words)
            else "Write the numbers alone, without a currency, a percent sign or a unit"
        )
        found = f"holds numbers, but also {listed(odd, 3)} (first in row {odd.index[0] + 1})"
    else:
        fix, found = "Save them as numbers", f"holds numbers as text, such as {listed(distinct, 3)}"
    raise VotaryError(f"The column {quoted(name)} {found}. {fix}, or remove the column.", code="not_a_number")

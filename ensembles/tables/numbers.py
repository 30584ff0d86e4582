"""Numbers in a CSV file, whichever decimal mark it uses.

Most cells have one reading: 1,5 and 1.234,5 and 1,234.5. A cell such as 1,234 has two, and takes the decimal
mark that the file's other numbers show. If they show both marks or neither, it is refused. So a row can get
another row refused, but can never change its value.

Unless the file has semicolons, 1.234 needs no such evidence to be read with a decimal point. A decimal comma
in another row therefore only casts doubt on it, and does not make it 1234.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ensembles.errors import InputError, quoted

_GAP = "[ '’\u00a0\u202f]"
_SPACED = rf"^[-+]?\d{{1,3}}({_GAP}\d{{3}})+([.,]\d*)?$"
_EITHER = {mark: rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$" for mark in ".,"}
# By decimal mark: a number with that mark, or with the other one between its thousands.
_WRITTEN = {
    mark: rf"^[-+]?(\d*[{mark}]\d+([eE][-+]?\d+)?|[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?)$"
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class _Survey:
    """A column's tidied cells, and two masks of them for each mark."""

    cells: Any
    either: dict[str, Any]  # the cells in which that mark has two readings
    written: dict[str, Any]  # the cells that show it to be the decimal mark


class NumberReader:
    """Reads the number columns of one file, and remembers the decimal marks that earlier batches showed."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._marks: dict[int, set[str]] = {}
        self._shown: dict[str, str] = {}  # for each decimal mark in the file, the first cell that showed it
        # For a column and a mark in it: the first cell with two readings, and the decimal mark that it took.
        self._taken: dict[tuple[int, str], tuple[str, str]] = {}
        # Each column's first cells that have a point. Few files have a decimal comma, so these are
        # surveyed only once a number with a comma turns up.
        self._pointed: dict[int, Any] = {}

    def read(self, batch: pa.RecordBatch, positions: Sequence[int]) -> dict[int, Any]:
        """These columns as float64, or, where a cell is no number, as text with the numbers made plain."""
        columns = {j: batch.column(j) for j in positions}
        plain = {j: _cast(column) for j, column in columns.items()}
        surveys = {j: self._survey(j, column) for j, column in columns.items() if plain[j] is None}
        others = {j: column for j, column in columns.items() if j not in surveys}
        # Spreadsheets write semicolons where the comma is the decimal mark.
        commas = self._delimiter == ";" or "," in self._shown
        if commas or any(survey.either[","].true_count for survey in surveys.values()):
            surveys |= {j: self._survey(j, column) for j, column in others.items() if _holds(column, ".")}
            for j, column in self._pointed.items():
                if (either := (survey := self._survey(j, column)).either["."]).true_count:
                    self._taken.setdefault((j, "."), (_first(survey.cells, either), "."))
            self._pointed.clear()
        else:
            self._pointed |= {j: c for j, c in others.items() if j not in self._pointed and _holds(c, ".")}
        read = {j: self._rewritten(j, batch.schema.names[j], surveys) for j in surveys}
        for (j, mark), (cell, taken) in self._taken.items():
            if self._decimal_mark(j, mark) != taken:
                raise self._ambiguous(batch.schema.names[j], cell, None)
        return plain | read

    def _survey(self, j: int, column: Any) -> _Survey:
        cells = pc.utf8_trim_whitespace(column)
        if (spaced := _matching(cells, _SPACED)).true_count:
            cells = pc.if_else(spaced, pc.replace_substring_regex(cells, _GAP, ""), cells)
        cells = pc.replace_substring(cells, "\u2212", "-") if _holds(cells, "\u2212") else cells
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        either = {mark: _matching(cells, pattern) for mark, pattern in _EITHER.items()}
        unsure = pc.or_(*either.values())
        written = {mark: pc.and_not(_matching(cells, pattern), unsure) for mark, pattern in _WRITTEN.items()}
        for mark, rows in written.items():
            if rows.true_count:
                self._marks.setdefault(j, set()).add(mark)
                self._shown.setdefault(mark, _first(cells, rows))
        return _Survey(cells, either, written)

    def _decimal_mark(self, j: int, mark: str) -> str | None:
        """The decimal mark for those cells of a column in which `mark` has two readings, if one is shown."""
        usual = mark == "." and self._delimiter != ";"
        if usual and "," not in self._shown:
            return "."
        if usual and self._delimiter == ",":
            return "." if self._marks.get(j) == {"."} else None
        return next(iter(self._shown)) if len(self._shown) == 1 else None

    def _rewritten(self, j: int, name: str, surveys: dict[int, _Survey]) -> Any:
        cells, written = surveys[j].cells, dict(surveys[j].written)
        for mark, either in surveys[j].either.items():
            if not either.true_count:
                continue
            decimal, unsettled = self._decimal_mark(j, mark), either
            if (mark, decimal) == (".", ",") and self._delimiter != ";":
                # Between tabs or bars, 1.234 is 1234 only if its own row has a decimal comma.
                unsettled = reduce(pc.and_not, (other.written[","] for other in surveys.values()), either)
                decimal = None if unsettled.true_count else decimal
            if decimal is None:
                raise self._ambiguous(name, _first(cells, unsettled), pc.index(unsettled, True).as_py())
            self._taken.setdefault((j, mark), (_first(cells, either), decimal))
            written[decimal] = pc.or_(written[decimal], either)
        for mark, other in (".,", ",."):
            if written[mark].true_count and (mark == "," or _holds(cells, ",")):
                number = pc.replace_substring(pc.replace_substring(cells, other, ""), mark, ".")
                cells = pc.if_else(written[mark], number, cells)
        numbers = _cast(cells)
        return cells if numbers is None else numbers

    def _ambiguous(self, name: str, cell: str, row: int | None) -> InputError:
        whole, decimal = cell.replace(",", "").replace(".", ""), cell.replace(",", ".")
        shown = " and ".join(map(quoted, self._shown.values()))
        why = f"since the table also has {shown}" if shown else "and the other numbers do not settle it"
        return InputError(
            f"{quoted(cell)} could be {whole} or {decimal}, {why}. Write {whole} or {cell}0"
            + (", or write every number with a decimal point." if "," in self._shown else "."),
            code="ambiguous_number",
            row=row,
            column=name,
        )


def _first(cells: Any, mask: Any) -> str:
    return str(cells[pc.index(mask, True).as_py()].as_py())


def _cast(column: Any) -> Any:
    try:
        # A cast that fails is slow, so try a few cells first, which rules out most columns of words.
        column[:8].cast(pa.float64())
        return column.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _holds(column: Any, part: str) -> bool:
    return bool(pc.match_substring(column, part).true_count)


def _matching(cells: Any, pattern: str) -> Any:
    return pc.fill_null(pc.match_substring_regex(cells, pattern), False)

"""Numbers in a CSV file, whichever decimal mark it uses.

Most cells have one reading: 1,5 and 1.234,5 and 1,234.5. A cell such as 1,234 has two. It takes the decimal
mark of the other numbers in its column, or else in the file. If those do not show one mark, it is refused.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ensembles.errors import InputError, quoted

_GAP = "[ '’\u00a0\u202f]"
_SPACED = rf"^[-+]?\d{{1,3}}({_GAP}\d{{3}})+([.,]\d*)?$"
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
# By decimal mark: a number with that mark, or with the other one between its thousands.
_WRITTEN = {
    mark: rf"^[-+]?(\d*[{mark}]\d+([eE][-+]?\d+)?|[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?)$"
    for mark, other in (".,", ",.")
}


class NumberReader:
    """Reads the number columns of one file, and remembers the decimal marks that earlier batches showed."""

    def __init__(self, delimiter: str) -> None:
        # Spreadsheets write semicolons where the comma is the decimal mark, so there 1.234 is ambiguous too.
        self._points_are_ambiguous = delimiter == ";"
        self._marks: dict[int, set[str]] = {}

    def read(self, batch: pa.RecordBatch, positions: Sequence[int]) -> dict[int, Any]:
        """These columns as float64, or, where a cell is no number, as text with the numbers made plain."""
        columns = {j: batch.column(j) for j in positions}
        plain = {j: _cast(column) for j, column in columns.items()}
        commas = any(plain[j] is None and _holds(column, b",") for j, column in columns.items())
        self._points_are_ambiguous |= commas
        if not self._points_are_ambiguous and all(cells is not None for cells in plain.values()):
            for j, column in columns.items():
                if j not in self._marks and _holds(column, b"."):
                    self._marks[j] = {"."}
            return plain
        odd = {
            j: c
            for j, c in columns.items()
            if plain[j] is None or (self._points_are_ambiguous and _holds(c, b"."))
        }
        tidy = {j: self._survey(j, column) for j, column in odd.items()}
        return plain | {j: self._rewritten(j, batch.schema.names[j], *parts) for j, parts in tidy.items()}

    def _survey(self, j: int, column: Any) -> tuple[Any, Any, dict[str, Any]]:
        cells = pc.utf8_trim_whitespace(column)
        if (spaced := _matching(cells, _SPACED)).true_count:
            cells = pc.if_else(spaced, pc.replace_substring_regex(cells, _GAP, ""), cells)
        cells = pc.replace_substring(cells, "\u2212", "-") if _holds(cells, "\u2212".encode()) else cells
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        either = _matching(cells, _EITHER)
        written = {mark: pc.and_not(_matching(cells, pattern), either) for mark, pattern in _WRITTEN.items()}
        self._marks.setdefault(j, set()).update(mark for mark, rows in written.items() if rows.true_count)
        return cells, either, written

    def _rewritten(self, j: int, name: str, cells: Any, either: Any, written: dict[str, Any]) -> Any:
        if either.true_count:
            marks = self._marks[j] or set().union(*self._marks.values())
            pointed = not _holds(cells.filter(either), b",")
            if not marks and pointed and not self._points_are_ambiguous:
                marks = {"."}
            if len(marks) != 1:
                raise _ambiguous(name, cells, either)
            (mark,) = marks
            written[mark] = pc.or_(written[mark], either)
        for mark, other in (".,", ",."):
            if written[mark].true_count and (mark == "," or _holds(cells, b",")):
                number = pc.replace_substring(pc.replace_substring(cells, other, ""), mark, ".")
                cells = pc.if_else(written[mark], number, cells)
        numbers = _cast(cells)
        return cells if numbers is None else numbers


def _ambiguous(name: str, cells: Any, either: Any) -> InputError:
    row = pc.index(either, True).as_py()
    cell = cells[row].as_py()
    whole, decimal = cell.replace(",", "").replace(".", ""), cell.replace(",", ".")
    return InputError(
        f"{quoted(cell)} could be {whole} or {decimal}, and the other numbers do not settle it. "
        f"Write {whole} or {cell}0.",
        code="ambiguous_number",
        row=row,
        column=name,
    )


def _cast(column: Any) -> Any:
    try:
        # A cast that fails is slow, so try a few cells first, which rules out most columns of words.
        column[:8].cast(pa.float64())
        return column.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _holds(column: Any, part: bytes) -> bool:
    return bool(pc.match_substring(column, part.decode()).true_count)


def _matching(cells: Any, pattern: str) -> Any:
    return pc.fill_null(pc.match_substring_regex(cells, pattern), False)

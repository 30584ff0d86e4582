"""Where a CSV file's header is, and what separates its cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from ensembles.data.cells import NUMBER_WORDS
from ensembles.data.schema import fold, fold_name
from ensembles.errors import listed
from ensembles.tables.limits import MAX_COLUMNS, unreadable

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # for a single column, whose commas are part of its cells
SAMPLE_ROWS = 64

_NUMBER = re.compile(r"(?i)\s*[-+\u2212]?([$€£¥]?[.,]?\d[\d.,'’\s]*(e[-+]?\d+)?[%$€£¥]?|inf)\s*")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    lines: int  # how many lines come before the first row


@dataclass(frozen=True)
class _Record:
    cells: list[str]
    end: int

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


def find_layout(text: str, wanted: Sequence[str]) -> Layout:
    """The header is the row with the most `wanted` names or else the first that is like the rest."""
    names = {fold_name(name) for name in wanted}
    samples = {",": _records(text, ",")}
    if not samples[","]:
        raise unreadable("The table is empty. It needs a header row with the columns' names.")

    def found(record: _Record) -> int:
        return len(names.intersection(map(fold_name, record.cells)))

    if found(samples[","][0]) == len(names) > 2:  # a clean file needs no search
        return _layout(",", samples[","])
    samples |= {delimiter: records for delimiter in DELIMITERS[1:] if (records := _records(text, delimiter))}
    choices = []
    for delimiter, records in samples.items():
        counts = list(map(found, records))
        # One name, such as a target called 1, may also be a cell of any row.
        counts = [0 if n == 1 and _is_row(records, i, names) else n for i, n in enumerate(counts)]
        most = max(counts)
        likely = [i for i, count in enumerate(counts) if count == most]
        index = next((i for i in likely if _is_header(records, i)), likely[0])
        width = len(records[index].cells)
        even = sum(len(record.cells) == width for record in records[index:]) / len(records)
        choices.append(((most, width > 1, even, width), delimiter, index))
    (most, *_), delimiter, index = max(choices, key=lambda choice: choice[0])
    header = samples[delimiter][index]
    cells = header.cells
    if not most and _is_row(samples[delimiter], index, names):
        if list(wanted[: len(cells)]) != [f"x{j}" for j in range(len(cells))]:
            raise unreadable(
                f"The table has no header: its first row, {listed(cells, 4)}, is like the others. "
                "Add a row of column names that are not numbers."
            )
        # The lines above it that are empty, or have some numbers, are rows with missing values and no titles.
        titles = [r.end for r in samples[delimiter][:index] if not _lacks_some_numbers(r, len(cells))]
        return Layout(delimiter, list(wanted[: len(cells)]), max(titles, default=0))
    return _layout(delimiter, samples[delimiter][index:])


def _layout(delimiter: str, records: list[_Record]) -> Layout:
    header, *rows = records
    cells = header.cells
    if len(cells) == 1:
        return Layout(NO_DELIMITER, cells, header.end)
    # Some programs end every row with a delimiter, but not the header, or the other way round.
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else len(cells)
    if not any(cell.strip() for record in (header, *rows) for cell in record.cells[min(width, len(cells)) :]):
        cells = (cells + [""] * width)[:width]
    return Layout(delimiter, cells, header.end)


def _is_header(records: list[_Record], index: int) -> bool:
    """Whether this record can be the header. A title fills fewer cells than the rows below it do."""
    record, below = records[index], records[index + 1 :]
    if not below:
        return index == 0 or record.filled > 1
    usual = Counter(len(row.cells) for row in below[len(below) // 2 :]).most_common(1)[0][0]
    used = len({j for row in below for j, cell in enumerate(row.cells) if cell.strip()})
    # pandas leaves the name of its index empty.
    return (
        len(record.cells) >= usual - (usual > 2) and record.filled >= used - (not record.cells[0]) - used // 4
    )


def _is_row(records: list[_Record], index: int, names: set[str]) -> bool:
    """Whether this record holds values rather than names: numbers, and words that recur in their columns."""
    cells = records[index].cells
    filled = {j: cell for j, cell in enumerate(cells) if cell.strip()}
    wanted = {j for j, cell in filled.items() if fold_name(cell) in names}
    if len(cells) == 1:
        return not wanted and _is_number(cells[0])
    # pandas names an array's columns 0, 1, 2, …, and other tables name theirs by years.
    whole = [int(cell) for cell in filled.values() if cell.isdecimal() and len(cell) < 10]
    counts_up = bool(whole) and whole == list(range(whole[0], whole[0] + len(whole)))
    if counts_up and ((whole[0] == 0 and len(whole) == len(filled)) or (wanted and len(whole) > 2)):
        return False
    others = [record.cells for record in records if len(record.cells) == len(cells) and record.cells != cells]
    new = set()  # the columns in which this record has a word that no other has
    for j, cell in filled.items():
        if not _is_number(cell) and cell not in (column := [row[j] for row in others]):
            if all(map(_is_number, column)):
                return False
            new.add(j)
    # A row may also have words of its own, such as an id, but then the wanted name is not among them.
    return not new or (bool(wanted - new) and 2 * len(new) < len(filled))


def _lacks_some_numbers(record: _Record, width: int) -> bool:
    return len(record.cells) == width and all(_is_number(cell) for cell in record.cells if cell.strip())


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or fold(cell) in NUMBER_WORDS


def _records(text: str, delimiter: str) -> list[_Record]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != "\t"
    )
    records = []
    try:
        for cells in islice(reader, 16 * SAMPLE_ROWS):
            if any(cell.strip() for cell in cells):
                records.append(_Record(cells[: MAX_COLUMNS + 1], reader.line_num))
            if len(records) == SAMPLE_ROWS or len(records) * len(cells) > 2 * MAX_COLUMNS:
                break
    except csv.Error:
        pass  # A cell is too long for the csv module. The rows before it are enough of a sample.
    return records

"""Reads CSV into batches of text, a block at a time. No cell is interpreted here, and an empty one is null.

pyarrow parses each block, but the blocks are cut here. Its streaming reader, `open_csv`, needs blocks as long
as the longest row and reads over 30 of them ahead, which is 560 MB for our limit of 16 MB a row. It also
takes a quote that never closes for one long cell, and cannot read `a, "b"`.
"""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ensembles.errors import quoted
from ensembles.tables.empty_rows import EmptyRows
from ensembles.tables.layout import NO_DELIMITER, find_layout
from ensembles.tables.limits import Limits, unreadable

BLOCK = 1 << 20
# Each column of a block has a fixed cost, so a wide table is read in longer blocks.
COLUMN_BYTES, MAX_BLOCK = 1 << 13, 8 << 20
MAX_ROW = 16 << 20
SAMPLE_LINES = 128

# A sentinel row, added to each block. If it is not parsed as a row, the block was cut inside a quoted cell.
_END = "\x00end\x00"
_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum)\W*")
_LINE_END = re.compile(rb"\r\n|\r|\n")


class CsvReader:
    def __init__(self, stream: IO[bytes], wanted: Sequence[str], limits: Limits) -> None:
        self._limits, self._block = limits, BLOCK
        self._blocks = self._as_utf8(self._read_blocks(stream))
        head = next(self._blocks, b"")
        while _sample_end(head) == len(head) < MAX_ROW and (more := next(self._blocks, b"")):
            head += more
        layout = find_layout(head[: _sample_end(head)].decode(errors="ignore"), wanted)
        limits.check(columns=len(layout.names))
        self.names, self.delimiter = layout.names, layout.delimiter
        self._block = max(BLOCK, min(COLUMN_BYTES * len(self.names), MAX_BLOCK))
        ends = [0, *(end.end() for end in islice(_LINE_END.finditer(head), layout.lines))]
        self._rest = head[ends[-1] :] if len(ends) > layout.lines else b""
        self._rows = self._skipped = 0
        self.empty_rows = EmptyRows(self.names)
        # Arrow takes a quote as one only straight after the delimiter, and people type `a, "b"`.
        self._padded = re.compile(
            b'("(?:[^"]++|"")*+")|(?<=' + re.escape(self.delimiter).encode() + b') +(?=")'
        )

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        waiting = b""
        for block, last in _marking_last(chain([self._rest], self._blocks)):
            waiting += block
            cut = len(waiting) if last else _last_row_end(waiting)
            batch = self._parse(waiting[:cut]) if cut or last else None
            if batch is not None:
                waiting, batch = waiting[cut:], self.empty_rows(batch, last=last)
                if self.delimiter == NO_DELIMITER:
                    cells = batch.column(0)
                    batch = batch.set_column(0, self.names[0], pc.if_else(pc.equal(cells, ""), None, cells))
                self._rows += len(batch)
                if last and len(batch) > 2:
                    self._refuse_total(batch)
                yield batch
            elif waiting and (last or len(waiting) > MAX_ROW):
                raise self._unclosed(waiting)

    def _read_blocks(self, stream: IO[bytes]) -> Iterator[bytes]:
        size = 0
        while block := stream.read(self._block):
            size += len(block)
            self._limits.check(size=size)
            yield block

    def _as_utf8(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        first, lines = next(blocks, b""), 0
        try:
            # A table may be UTF-8 or UTF-16, with or without a byte-order mark, which is also JSON's rule.
            for text in codecs.iterdecode(chain([first], blocks), json.detect_encoding(first)):
                yield (block := text.encode())
                lines += block.count(b"\n")
        except UnicodeError as error:
            lines += getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
            raise unreadable(
                f'Line {lines + 1:,} is not UTF-8 text. Save the table as "CSV UTF-8", Parquet or Arrow.'
            ) from None

    def _parse(self, block: bytes) -> pa.RecordBatch | None:
        """None if the block ends inside a quoted cell."""
        width, delimiter = len(self.names), self.delimiter
        if f'{delimiter} "'.encode() in block:
            block = self._padded.sub(rb"\1", block)
        line_end = "\n" if block and not block.endswith((b"\n", b"\r")) else ""
        block += f"{line_end}{delimiter * (width - 1)}{_END}\n".encode()
        # In a table of one column, some programs write a missing value as an empty line, and others as `""`.
        several = delimiter != NO_DELIMITER
        odd: list[Any] = []

        def on_odd_row(row: Any) -> str:
            odd.append(row)
            return "error" if row.text.strip(f" \t{delimiter}\x1a") else "skip"

        places = [str(j) for j in range(width)]
        try:
            table = csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(column_names=places, use_threads=False, block_size=len(block) + 1),
                csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=several,
                    invalid_row_handler=on_odd_row,
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(places, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=several,
                ),
            )
        except pa.ArrowInvalid:
            if not odd or _END in odd[-1].text:
                return None
            raise self._uneven(odd[-1], len(odd)) from None
        self._skipped += len(odd)
        self._limits.check(rows=self._skipped)  # Each skipped row costs a call into Python.
        if not len(table) or table.column(width - 1)[-1].as_py() != _END:
            return None
        columns = [column.combine_chunks()[:-1] for column in table.columns]
        return pa.RecordBatch.from_arrays(columns, self.names)

    def _refuse_total(self, batch: pa.RecordBatch) -> None:
        """A spreadsheet's row of sums has its title in the first cell, and nothing under the text columns."""
        first = batch.column(0)[-1].as_py() or ""
        if _TOTAL.fullmatch(first) and pc.equal(batch.column(0), first).true_count == 1:
            cells = [column[-1].as_py() for column in batch.columns[1:]]
            if None in cells and not any(cell and re.search(r"[^\W\de]", cell) for cell in cells):
                raise unreadable(f"{quoted(first)} looks like a row of sums. Remove it.", self._rows - 1)

    def _uneven(self, row: Any, odd: int) -> Exception:
        longer = row.actual_columns > row.expected_columns
        fix = (
            f"Put quotes around cells that hold {quoted(self.delimiter)}."
            if longer
            else "Complete or remove it."
        )
        return unreadable(
            f"{quoted(row.text)} has {row.actual_columns} cells, and the header {len(self.names)}. {fix}",
            self._rows + row.number - odd,
        )

    def _unclosed(self, waiting: bytes) -> Exception:
        line = next((line for line in waiting.splitlines() if line.count(b'"') % 2), None)
        if line is None:
            return unreadable(f"The table has a row of more than {MAX_ROW >> 20} MB. Shorten it.")
        shown = quoted(line[:200].decode(errors="ignore"))
        return unreadable(f"The line {shown} opens a quote that is never closed. Close it, or double it.")


def _sample_end(head: bytes) -> int:
    """The end of enough whole lines to hold a title, the header and a row, however wide they are."""
    end = next(islice(_LINE_END.finditer(head), SAMPLE_LINES, None), None)
    return end.end() if end else len(head)


def _marking_last(blocks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    block = next(blocks)
    for following in blocks:
        yield block, False
        block = following
    yield block, True


def _last_row_end(block: bytes) -> int:
    """Where to cut: after the last line that leaves no quote open, or if none is near, after the last."""
    newline = b"\n" if b"\n" in block else b"\r"
    last = end = block.rfind(newline) + 1
    quotes = block.count(b'"', 0, end)
    for _ in range(1000):
        if not end or quotes % 2 == 0:
            return end or last
        start = block.rfind(newline, 0, end - 1) + 1
        quotes, end = quotes - block.count(b'"', start, end), start
    return last

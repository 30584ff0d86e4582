"""An open table of any format and length, read a batch at a time."""

import bz2
import gzip
import io
import lzma
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from ensembles.data.cells import from_csv
from ensembles.data.from_frames import from_columns, positions_of
from ensembles.data.schema import Input, Schema
from ensembles.data.table import Table
from ensembles.errors import InputError
from ensembles.tables.batches import BatchDecoder, not_numbers, with_columns
from ensembles.tables.columnar import plain, read_arrow, read_parquet, unpacked_size
from ensembles.tables.delimited import BLOCK, CsvReader
from ensembles.tables.empty_rows import EmptyRows
from ensembles.tables.limits import Limits, unreadable
from ensembles.tables.numbers import NumberReader

Format = Literal["csv", "parquet", "arrow"]
Source = Path | str | bytes | bytearray | memoryview | IO[bytes]

_PACKED = ((rb"\x1f\x8b", gzip.open), (rb"BZh\d1AY", bz2.open), (rb"\xfd7zXZ", lzma.open))
_FORMATS: tuple[tuple[bytes, Format], ...] = ((rb"PAR1", "parquet"), (rb"ARROW1|\xff{4}", "arrow"))
_NOT_TABLES = (
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", "a spreadsheet or a zip archive. Save it as CSV, or unpack it"),
    (
        rb"\x93NUMPY|\x80[\x02-\x05]",
        "a NumPy array or a pickle. Save it as CSV or Parquet, with column names",
    ),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard. Unpack it, or use gzip"),
    (rb'\s*(\[\s*)?\{\s*"', "JSON. Give CSV, Parquet or Arrow"),
    (rb"version https://git-lfs", "a Git LFS pointer. Run `git lfs pull`"),
    (rb"(?i)\s*<(!doctype html|html)", "a web page. Download the raw file again"),
)
# pandas reads these as missing, so a model saw them as missing in training, unless they are its categories.
_MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")


class Sheet:
    """A table being read. Iterate once for pyarrow batches, in which CSV cells are text, or null if empty."""

    def __init__(self, file: Any, format: Format | None, wanted: Sequence[str], limits: Limits) -> None:
        self._limits = limits
        stream: Any = next((unpack(file) for start, unpack in _PACKED if re.match(start, _peek(file))), file)
        self.format = _format(_peek(stream), format)
        self._numbers: NumberReader | None = None
        self._empty_rows: EmptyRows | None = None
        self.reserved: set[int] = set()  # columns that the caller takes for something else, such as ids
        if self.format == "csv":
            text = CsvReader(stream, wanted, limits)
            self._batches, self._numbers = iter(text), NumberReader(text.delimiter)
            self._empty_rows = text.empty_rows
            schema = pa.schema([(name, pa.string()) for name in text.names])
        else:
            source = self._seekable(stream, stream is not file)
            read = read_parquet if self.format == "parquet" else read_arrow
            try:
                schema, self._batches = read(source, limits)
            except TypeError:  # pandas writes categories that are intervals in a form that it cannot read.
                raise unreadable(
                    "The table has a column of a type that cannot be read, such as one from `pd.cut`. "
                    "Save that column as text."
                ) from None
        self._stored = schema
        self.names: list[str] = schema.names
        limits.check(columns=len(self.names))
        self._others = not_numbers(schema.types)
        self._decoder: BatchDecoder | None = None

    @cached_property
    def empty(self) -> pa.RecordBatch:
        """A batch without rows."""
        return self._plain(
            pa.RecordBatch.from_arrays([pa.nulls(0, t) for t in self._stored.types], self.names)
        )

    @property
    def schema(self) -> pa.Schema:
        return self.empty.schema

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        rows = size = 0
        with _reading():
            for batch in self._batches:
                rows += len(batch)
                if self._limits.size:
                    size += (
                        4 * len(batch) * len(self.names)
                        if self._numbers
                        else unpacked_size(batch, self._others)
                    )
                self._limits.check(rows=rows, size=size)
                if len(batch):
                    yield batch if self._numbers else self._plain(batch)

    def whole(self) -> pa.Table:
        """All the rows at once, in the types and with the metadata that the file has. Limits do not apply."""
        with _reading():
            return pa.Table.from_batches(list(self._batches), self._stored)

    def numbers(self, batch: pa.RecordBatch, positions: Sequence[int]) -> pa.RecordBatch:
        """The batch with these columns as numbers or, if a cell is something else, as tidied text."""
        read = self._numbers.read(batch, positions) if self._numbers else {}
        return pa.RecordBatch.from_arrays([read.get(j, cells) for j, cells in enumerate(batch)], self.names)

    def positions(self, schema: Schema) -> Sequence[int]:
        """Each input's column. Unnamed inputs are matched by order, skipping the index that pandas writes."""
        by_order = schema.positional and set(self.names).isdisjoint(schema.names)
        named = [j for j, name in enumerate(self.names) if not by_order or (name and j not in self.reserved)]
        if by_order and len(named) != len(schema):
            raise InputError(
                f"The members take {len(schema)} unnamed columns, and the table has {len(named)}. "
                "Give only those, in order, or name them with each member's `columns`.",
                code="wrong_length",
            )
        return [named[place] for place in positions_of(schema, [self.names[j] for j in named])]

    def keep_places(self, schema: Schema) -> None:
        """Say that answers are matched to these rows by position, so that none may be dropped on a guess."""
        if self._empty_rows:
            self._empty_rows.inputs = set(self.positions(schema))

    def table(self, batch: pa.RecordBatch, schema: Schema) -> Table:
        """A batch's rows, each cell read as its input's kind says. Call it for the batches in order."""
        if not self._numbers:
            if self._decoder is None or self._decoder.schema is not schema:
                self._decoder = BatchDecoder(schema, batch.schema.types, self.positions(schema))
            with _reading():
                return self._decoder(batch)
        pairs = list(zip(schema.inputs, self.positions(schema), strict=True))
        read = self.numbers(batch, [j for i, j in pairs if _holds_numbers(i)])
        columns = [
            from_csv(column, batch.column(j).to_pylist(), read.column(j).to_pylist())
            if column.verbatim and column.kind == "any"
            else _without_missing_words(column, read.column(j))
            for column, j in pairs
        ]
        with _reading():
            return from_columns(schema, schema.names, columns.__getitem__)

    def _plain(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return with_columns(batch, {j: plain(batch.column(j)) for j in self._others})

    def _seekable(self, stream: Any, unpacked: bool) -> Any:
        """The content as pyarrow reads it. Under a limit it must be in memory, to be measured first."""
        if isinstance(source := getattr(stream, "raw", None), pa.BufferReader):
            self._limits.check(size=source.size())
            source.seek(0)
            return source
        if not (self._limits.size or unpacked) and stream.seekable():
            return stream
        content = bytearray()
        while block := stream.read(BLOCK):
            content += block
            self._limits.check(size=len(content))
        return pa.BufferReader(content)


@contextmanager
def open_sheet(
    source: Source,
    format: Format | None = None,
    *,
    wanted: Sequence[str] = (),
    max_rows: int | None = None,
    max_bytes: int | None = None,
) -> Iterator[Sheet]:
    """The content tells the format; `format` is what it is said to be. `wanted` helps find the header."""
    with ExitStack() as stack:
        if isinstance(source, bytes | bytearray | memoryview):
            source = io.BufferedReader(pa.BufferReader(source))
        elif isinstance(source, Path | str):
            source = stack.enter_context(Path(source).open("rb"))
        with _reading():
            sheet = Sheet(source, format, wanted, Limits(max_rows, max_bytes))
        yield sheet


def _without_missing_words(column: Input, cells: Any) -> Any:
    if not (column.categories and cells.type == pa.string()):
        return cells
    words = [word for word in _MISSING_WORDS if column.labels.find(word) is None]
    missing = pc.is_in(cells, pa.array(words, pa.string()))
    return pc.if_else(missing, None, cells) if missing.true_count else cells


def _holds_numbers(column: Input) -> bool:
    return column.kind == "number" or (column.kind == "any" and not isinstance(column.typical, str))


def _peek(stream: Any) -> bytes:
    return bytes(stream.peek(64)[:64])


def _format(head: bytes, said: Format | None) -> Format:
    for start, what in _NOT_TABLES:
        if re.match(start, head):
            raise unreadable(f"The table is {what}.")
    found: Format = next((format for start, format in _FORMATS if re.match(start, head)), "csv")
    if found == "csv" and said not in (None, "csv"):
        raise unreadable(
            f"The table is not in the {str(said).title()} format. Check its type, or save it again."
        )
    return found


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (
        pa.ArrowException,
        OSError,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        struct.error,
        UnicodeError,
    ) as error:
        if getattr(error, "errno", None):  # The disk failed, and the table may be sound.
            raise
        cause = str(error).strip().partition("\n")[0][:160].rstrip(".")
        raise unreadable(f"The table is damaged or cut short ({cause}). Save or send it again.") from None

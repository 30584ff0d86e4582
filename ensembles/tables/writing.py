"""Turns a Result into an Arrow table, and writes Arrow tables as CSV, Parquet or Arrow.

CSV is safe to open in a spreadsheet: text that would run as a formula (CSV injection) is escaped.
"""

import io
import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensembles.data.schema import Label
from ensembles.result import Result, label_text
from ensembles.result_columns import FlatColumn, SetColumn, columns_of
from ensembles.tables.sheet import Format

MEDIA_TYPES: dict[str, Format] = {
    "text/csv": "csv",
    "application/vnd.apache.parquet": "parquet",
    "application/vnd.apache.arrow.stream": "arrow",
    "application/csv": "csv",
    "text/tab-separated-values": "csv",
    "application/parquet": "parquet",
    "application/x-parquet": "parquet",
    "application/vnd.apache.arrow.file": "arrow",
}
ROW_GROUP = 1 << 16
ROW_GROUP_BYTES = 8 << 20  # A wide table's row groups have fewer rows, since one is held in memory.

_FORMULA = r"^([\t\r]|\s*[-+=@＝＋－＠])"
_SIGNED_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$|^[-+]$"
# Semicolons and tabs too: a spreadsheet that splits on them would start a new cell there.
_NEEDS_QUOTES = r'[",;\t\r\n]'


def result_table(
    result: Result,
    *,
    votes: bool = True,
    before: Mapping[str, Any] | None = None,
    after: Mapping[str, Any] | None = None,
) -> pa.Table:
    """The result's flat columns, between those of `before` and `after`.

    Each of those extra columns is an array, a list, or one value for all rows.
    """
    count = len(result)
    columns = {
        flat.name: _to_arrow(flat) for column in columns_of(result, votes) for flat in column.flat(result)
    }
    first, last = (
        {name: _column(cells, count) for name, cells in (more or {}).items()} for more in (before, after)
    )
    return pa.table(first | columns | last)


def _to_arrow(column: FlatColumn) -> Any:
    if isinstance(column, SetColumn):
        offsets = np.append(0, column.values.sum(axis=1).cumsum())
        chosen = _class_array(*column.classes or ()).take(column.values.nonzero()[1])
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), chosen)
    nulls = None if column.nulls is None else np.ascontiguousarray(column.nulls)
    values = pa.array(np.ascontiguousarray(column.values), mask=nulls)
    return values if column.classes is None else _class_array(*column.classes).take(values)


@lru_cache(maxsize=64, typed=True)
def _class_array(*classes: Label) -> Any:
    """The classes in their own type if they share one that Arrow has, else as text."""
    alike = len({type(label) for label in classes}) == 1
    small = all(abs(label) < 2**63 for label in classes if isinstance(label, int))
    return pa.array(classes if alike and small else [label_text(label) for label in classes])


def _column(cells: Any, count: int) -> Any:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if cells is None or isinstance(cells, Label):
        return pa.repeat(pa.scalar(cells, pa.string() if cells is None else None), count)
    return pa.array(cells)


class Writer:
    """Writes tables that have the same columns, one after the other."""

    def __init__(self, sink: IO[bytes], format: Format, schema: pa.Schema, *, file: bool = False) -> None:
        """Arrow is written as a stream, or with `file` in the form that `read_feather` takes."""
        self._sink, self._format = sink, format
        self._buffered: list[pa.Table] = []
        self._rows = self._bytes = 0  # of the buffered tables
        if format == "csv":
            sink.write(csv_lines(pa.table([[name] for name in schema.names], schema.names)))
        elif format == "parquet":
            from pyarrow import parquet

            self._writer = parquet.ParquetWriter(sink, schema)
        else:
            self._writer = (pa.ipc.new_file if file else pa.ipc.new_stream)(sink, schema)

    def prepare(self, table: pa.Table) -> Any:
        """Encode a table for `write`. This is the slow step of writing CSV, and may run on any thread."""
        return csv_lines(table) if self._format == "csv" else table

    def write(self, prepared: Any) -> None:
        if self._format == "csv":
            self._sink.write(prepared)
            return
        self._buffered.append(prepared)
        if self._format == "parquet":
            self._rows += len(prepared)
            self._bytes += prepared.nbytes
        if self._format == "arrow" or self._rows >= ROW_GROUP or self._bytes >= ROW_GROUP_BYTES:
            self._flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._format != "csv":
            with self._writer:
                self._flush()

    def _flush(self) -> None:
        buffered, self._buffered = self._buffered, []
        self._rows = self._bytes = 0
        if buffered:
            self._writer.write_table(pa.concat_tables(buffered))


def to_bytes(tables: pa.Table | Iterable[pa.Table], format: Format) -> bytes:
    """The tables as one file. A column that some of them lack is null in their rows."""
    whole = tables if isinstance(tables, pa.Table) else pa.concat_tables(tables, promote_options="permissive")
    with Writer(sink := io.BytesIO(), format, whole.schema) as writer:
        for start in range(0, len(whole), ROW_GROUP):
            writer.write(writer.prepare(whole.slice(start, ROW_GROUP)))
    return sink.getvalue()


def csv_lines(table: pa.Table) -> bytes:
    if not len(table):
        return b""
    *cells, last = (_csv_cells(column.combine_chunks()) for column in table.columns)
    if not cells:
        last = pc.fill_null(last, '""')  # readers would skip an empty line
    join = pc.JoinOptions(null_handling="replace")
    last = pc.binary_join_element_wise(last, "\n", "", options=join)
    lines = pc.binary_join_element_wise(*cells, last, ",", options=join)
    return bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def _csv_cells(column: Any) -> Any:
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        # A weight is often the same in every row, and printing a number is slow.
        same = (
            not column.null_count
            and column[0] == column[-1]
            and not pc.not_equal(column, column[0]).true_count
        )
        return pa.repeat(column[:1].cast(pa.string())[0], len(column)) if same else column.cast(pa.string())
    try:
        column = _json_lists(column) if pa.types.is_list(kind) else column.cast(pa.string())
    except pa.ArrowException:
        column = _as_json(column)
    encoded = column.dictionary_encode()
    return _escaped(encoded.dictionary).take(encoded.indices)


def _as_json(column: Any) -> Any:
    cells = column.to_pylist()
    texts = [c if c is None else json.dumps(c, ensure_ascii=False, default=str) for c in cells]
    return pa.array(texts, pa.string())


def _json_lists(column: Any) -> Any:
    """As `_as_json`, but it encodes each distinct item once, which is far quicker for prediction sets."""
    items = column.values.dictionary_encode()
    texts = _as_json(items.dictionary).take(items.indices).fill_null("null")
    joined = pc.binary_join(pa.ListArray.from_arrays(column.offsets, texts), ", ")
    return pc.if_else(column.is_valid(), pc.binary_join_element_wise("[", joined, "]", ""), None)


def _escaped(cells: Any) -> Any:
    """Quote the cells that need it, and put an apostrophe, which marks text, before each formula."""
    formulas = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER)
    )
    if formulas.true_count:
        cells = pc.if_else(formulas, pc.binary_join_element_wise("'", cells, ""), cells)
    if (needs_quotes := pc.match_substring_regex(cells, _NEEDS_QUOTES)).true_count:
        # A spreadsheet that splits on semicolons or tabs ignores the quotes of all but a line's first
        # cell, so a formula that follows one of those separators is escaped too.
        inner = pc.replace_substring_regex(cells, r"([;\t]\s*)([-+=@]+[^\d\s.]|[=@])", r"\1'\2")
        enclosed = pc.binary_join_element_wise('"', pc.replace_substring(inner, '"', '""'), '"', "")
        cells = pc.if_else(needs_quotes, enclosed, cells)
    return cells

"""Results as tables, and tables as CSV, Parquet or Arrow."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensembles.data.schema import Label
from ensembles.result import Result, label_text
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

_FORMULA = r"^([\t\r]|\s*[-+=@＝＋－＠])"
_HARMLESS = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$|^[-+]$"
# Semicolons and tabs too: a spreadsheet that splits on them would start a new cell there.
_NEEDS_QUOTES = r'[",;\t\r\n]'


def result_table(
    result: Result,
    *,
    votes: bool = True,
    before: Mapping[str, Any] | None = None,
    after: Mapping[str, Any] | None = None,
) -> pa.Table:
    """`before` and `after` are more columns, each an array, a list, or one value for all rows.

    A member that did not run for a row has neither vote nor weight there.
    """
    count = len(result)
    labels = _labels(result.classes) if result.classes else None

    def answers(values: Any, absent: Any) -> Any:
        return pa.array(values, mask=absent) if labels is None else labels.take(pa.array(values, mask=absent))

    columns = {"prediction": answers(result.predictions, None if labels is None else result.predictions < 0)}
    if result.probabilities is not None:
        for label, shares in zip(result.classes or (), result.probabilities.T, strict=True):
            columns[f"probability_{label_text(label)}"] = pa.array(shares)
    if votes:
        idle = np.broadcast_to(~result.ran, result.votes.shape)
        weights = np.broadcast_to(result.weights, result.votes.shape)
        for m, name in enumerate(result.names):
            columns[f"vote_{name}"] = answers(result.votes[:, m], idle[:, m].copy())
        for m, name in enumerate(result.names):
            columns[f"weight_{name}"] = pa.array(weights[:, m].copy(), mask=idle[:, m].copy())
    first, last = (
        {name: _column(cells, count) for name, cells in (more or {}).items()} for more in (before, after)
    )
    return pa.table(first | columns | last)


def _labels(classes: Sequence[Label]) -> Any:
    """In their own type if they share one that Arrow has, else as text."""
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
        self._waiting: list[pa.Table] = []
        if format == "csv":
            sink.write(csv_lines(pa.table([[name] for name in schema.names], schema.names)))
        elif format == "parquet":
            from pyarrow import parquet

            self._writer = parquet.ParquetWriter(sink, schema)
        else:
            self._writer = (pa.ipc.new_file if file else pa.ipc.new_stream)(sink, schema)

    def prepare(self, table: pa.Table) -> Any:
        """What `write` takes. This is the dear half, and may run on any thread."""
        return csv_lines(table) if self._format == "csv" else table

    def write(self, prepared: Any) -> None:
        if self._format == "csv":
            self._sink.write(prepared)
            return
        self._waiting.append(prepared)
        if self._format == "arrow" or sum(map(len, self._waiting)) >= ROW_GROUP:
            self._flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._format != "csv":
            with self._writer:
                self._flush()

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._writer.write_table(pa.concat_tables(waiting))


def to_bytes(tables: pa.Table | Iterable[pa.Table], format: Format) -> bytes:
    """One or more tables as one. A column that some of them lack is null there."""
    whole = tables if isinstance(tables, pa.Table) else pa.concat_tables(tables, promote_options="permissive")
    with Writer(sink := io.BytesIO(), format, whole.schema) as writer:
        for start in range(0, len(whole), ROW_GROUP):
            writer.write(writer.prepare(whole.slice(start, ROW_GROUP)))
    return sink.getvalue()


def csv_lines(table: pa.Table) -> bytes:
    if not len(table):
        return b""
    *cells, last = (_text(column.combine_chunks()) for column in table.columns)
    if not cells:
        last = pc.fill_null(last, '""')  # an empty line would be no row
    join = pc.JoinOptions(null_handling="replace")
    last = pc.binary_join_element_wise(last, "\n", "", options=join)
    lines = pc.binary_join_element_wise(*cells, last, ",", options=join)
    return bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def _text(column: Any) -> Any:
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
        column = column.cast(pa.string())
    except pa.ArrowException:
        cells = column.to_pylist()
        column = pa.array([c if c is None else json.dumps(c, ensure_ascii=False, default=str) for c in cells])
    encoded = column.dictionary_encode()
    return _as_text_only(encoded.dictionary).take(encoded.indices)


def _as_text_only(cells: Any) -> Any:
    """A spreadsheet takes a cell that begins with an apostrophe for text."""
    formulas = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _HARMLESS)
    )
    if formulas.true_count:
        cells = pc.if_else(formulas, pc.binary_join_element_wise("'", cells, ""), cells)
    if (awkward := pc.match_substring_regex(cells, _NEEDS_QUOTES)).true_count:
        # Where the cell is not first in its line, such a spreadsheet ignores its quotes.
        inner = pc.replace_substring_regex(cells, r"([;\t]\s*)([-+=@]+[^\d\s.]|[=@])", r"\1'\2")
        enclosed = pc.binary_join_element_wise('"', pc.replace_substring(inner, '"', '""'), '"', "")
        cells = pc.if_else(awkward, enclosed, cells)
    return cells

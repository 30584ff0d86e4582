"""Reads a whole table into memory."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ensembles.data.cells import NUMBER_WORDS
from ensembles.data.schema import Input, Label, Schema, locate
from ensembles.data.table import Table
from ensembles.data.written import WRITTEN, Written
from ensembles.errors import InputError
from ensembles.tables.columnar import plain
from ensembles.tables.labels import encode_labels
from ensembles.tables.sheet import Format, Sheet, Source, open_sheet

_NO_NUMBER = [word for word, value in NUMBER_WORDS.items() if value != value]
_NOTED_DTYPES = r"U?Int\d+|Float\d+|boolean|string|period\[.*|interval\[.*"
_NUMBER_LIKE = r"^[-+\x{2212}]?([.,]?\d[\d.,'’ \x{a0}\x{202f}]*(e[-+]?\d+)?|inf|infinity)$"


def read_table(
    source: Source, schema: Schema, format: Format | None = None, **options: Any
) -> tuple[Table, dict[str, Any]]:
    """As `read_parts`, with all the rows in one Table."""
    parts, kept = read_parts(source, schema, format, **options)
    return Table.concat(parts), kept


def read_parts(
    source: Source,
    schema: Schema,
    format: Format | None = None,
    *,
    keep: Sequence[str] = (),
    by_position: bool = True,
    max_rows: int | None = None,
    max_bytes: int | None = None,
) -> tuple[list[Table], dict[str, Any]]:
    """The rows in one or more parts, and the columns to `keep` as pyarrow arrays, untouched.

    `by_position` says that only their order matches answers to these rows. Otherwise empty rows are dropped.
    """
    wanted = (*schema.names, *keep)
    with open_sheet(source, format, wanted=wanted, max_rows=max_rows, max_bytes=max_bytes) as sheet:
        places = dict(zip(keep, locate(keep, sheet.names), strict=True))
        sheet.reserved.update(places.values())
        sheet.positions(schema)
        if by_position:
            sheet.keep_places(schema)
        tables: list[Table] = []
        kept: dict[str, list[Any]] = {name: [] for name in keep}
        for batch in sheet:
            try:
                tables.append(sheet.table(batch, schema))
            except InputError as error:
                raise error.shifted(sum(map(len, tables))) from None
            for name, j in places.items():
                kept[name].append(batch.column(j))
        columns = {
            name: pa.chunked_array(kept[name] or [sheet.empty.column(j)]) for name, j in places.items()
        }
        return tables or [sheet.table(sheet.empty, schema)], columns


def read_labelled(
    source: Source, schema: Schema, target: str | None, classes: Sequence[Label] | None
) -> tuple[Table, NDArray[Any] | None]:
    """The rows, and their labels as `encode_labels` gives them."""
    return read_with_columns(source, schema, target, classes, ())[:2]


def read_with_columns(
    source: Source, schema: Schema, target: str | None, classes: Sequence[Label] | None, keep: Sequence[str]
) -> tuple[Table, NDArray[Any] | None, dict[str, Any]]:
    """As `read_labelled`, with the columns to `keep` as `read_table` gives them."""
    read = partial(read_table, source, keep=keep, by_position=False)
    if target is None:
        table, kept = read(schema)
        return table, None, kept
    if classes is None and not schema.positional:
        # The target is read with the other number columns, since they show the file's decimal mark.
        table, kept = read(Schema.merge([schema, Schema((Input(target),))]))
        cells = table.to(Schema((Input(target),))).values[:, 0]
        return table.to(schema), encode_labels(cells, None, target), kept
    table, kept = read(schema, keep=[target, *keep])
    cells = kept[target] if classes else read(Schema((Input(target),)))[0].values[:, 0]
    return table, encode_labels(cells, classes, target), kept


def read_frame(source: Source, wanted: Sequence[str] = ()) -> Any:
    """A pandas frame, for when there is no ensemble yet to say what each column holds.

    Parquet and Arrow give the dtypes that were saved. Those of CSV are guessed, as `attrs["guessed"]` says.
    Such a frame also carries its cells as they were written, for `as_written`.
    """
    import pandas as pd

    with open_sheet(source, wanted=wanted) as sheet:
        whole = sheet.whole()
        columns = whole.columns
        if sheet.format == "csv":
            columns = _guessed(sheet, [column.combine_chunks() for column in columns])
    named = [j for j, name in enumerate(sheet.names) if name.strip()]
    saved = _saved_dtypes(whole.schema)
    frame = pd.DataFrame({j: _series(columns[j], saved.get(sheet.names[j])) for j in named}, copy=False)
    frame = frame.set_axis([sheet.names[j].strip() for j in named], axis=1)
    frame.attrs["guessed"] = sheet.format == "csv"
    if sheet.format == "csv":
        texts = {sheet.names[j].strip(): whole.column(j) for j in named}
        frame.attrs[WRITTEN] = Written({n: pc.if_else(pc.equal(t, ""), None, t) for n, t in texts.items()})
    return frame


def _saved_dtypes(schema: pa.Schema) -> dict[str, Any]:
    """By column, the dtypes that pandas noted in the file because Arrow's own types do not show them."""
    import pandas as pd

    dtypes: dict[str, Any] = {}
    with suppress(ValueError, TypeError, LookupError, AttributeError):  # The rows can be read without notes.
        for column in schema.pandas_metadata["columns"]:
            if column["pandas_type"] == "categorical":
                dtypes[column["field_name"]] = pd.CategoricalDtype(ordered=column["metadata"]["ordered"])
            elif re.fullmatch(_NOTED_DTYPES, column["numpy_type"]):
                dtypes[column["field_name"]] = pd.api.types.pandas_dtype(column["numpy_type"])
    return dtypes


def _series(column: Any, dtype: Any) -> Any:
    import pandas as pd

    chunks = getattr(column, "chunks", [column]) or [pa.nulls(0, column.type)]
    if pa.types.is_dictionary(column.type):
        # pyarrow's own conversion fails on the categories that Polars saves.
        known = pd.concat([plain(chunk.dictionary).to_pandas() for chunk in chunks])
        dtype = pd.CategoricalDtype(known.dropna().drop_duplicates(), column.type.ordered)
    column = pa.chunked_array([plain(chunk) for chunk in chunks])
    if hasattr(dtype, "__from_arrow__"):
        with suppress(ValueError, TypeError, pa.ArrowException):  # Another tool may have changed the column.
            return pd.Series(dtype.__from_arrow__(column))
    cells = column.to_pandas()
    # Parquet keeps only categories that are text. Others come back as the values that occur, sorted.
    return cells.astype(dtype) if isinstance(dtype, pd.CategoricalDtype) else cells


def _guessed(sheet: Sheet, columns: list[Any]) -> list[Any]:
    """A CSV column becomes numbers if every cell is one, and none has the leading zero of a code (007)."""
    guessed, numeric = [], []
    for j, column in enumerate(columns):
        cells = pc.utf8_trim_whitespace(column)
        folded = pc.utf8_lower(cells)
        absent = pc.is_in(folded, pa.array(_NO_NUMBER))
        distinct = pc.unique(pc.if_else(absent, None, folded)).drop_null()
        if len(distinct) and len(distinct) <= 2 and set(distinct.to_pylist()) <= {"true", "false"}:
            guessed.append(pc.if_else(absent, None, pc.equal(folded, "true")))
            continue
        guessed.append(pc.if_else(pc.equal(cells, ""), None, cells))
        like = pc.match_substring_regex(distinct, _NUMBER_LIKE).true_count == len(distinct)
        if like and not pc.match_substring_regex(distinct, r"^0\d+$").true_count:
            numeric.append(j)
            columns[j] = pc.if_else(absent, None, cells)
    read = sheet.numbers(pa.RecordBatch.from_arrays(columns, sheet.names), numeric)
    for j in numeric:
        if (numbers := read.column(j)).type == pa.float64():
            guessed[j] = numbers
            if not numbers.null_count and pc.match_substring_regex(columns[j], r"^-?\d+$").false_count == 0:
                for kind in (pa.uint64(), pa.int64()):  # The last that holds them all is taken.
                    with suppress(pa.ArrowInvalid):
                        guessed[j] = columns[j].cast(kind)
    return guessed

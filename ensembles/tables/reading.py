"""Reads a whole table into memory."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ensembles.data.cells import NUMBER_WORDS
from ensembles.data.schema import Input, Label, Schema, fold_name, locate
from ensembles.data.table import Table
from ensembles.errors import InputError
from ensembles.tables.labels import encode_labels
from ensembles.tables.sheet import Format, Sheet, Source, open_sheet

_NO_NUMBER = [word for word, value in NUMBER_WORDS.items() if value != value]
_NUMBER_LIKE = r"^[-+\x{2212}]?([.,]?\d[\d.,'’ \x{a0}\x{202f}]*(e[-+]?\d+)?|inf|infinity)$"


def read_table(
    source: Source,
    schema: Schema,
    format: Format | None = None,
    *,
    keep: Sequence[str] = (),
    max_rows: int | None = None,
    max_bytes: int | None = None,
) -> tuple[Table, dict[str, Any]]:
    """The rows, and the columns to `keep` as pyarrow arrays, untouched."""
    wanted = (*schema.names, *keep)
    with open_sheet(source, format, wanted=wanted, max_rows=max_rows, max_bytes=max_bytes) as sheet:
        places = dict(zip(keep, locate(keep, sheet.names), strict=True))
        sheet.reserved.update(places.values())
        sheet.positions(schema)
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
        return Table.concat(tables or [sheet.table(sheet.empty, schema)]), columns


def read_labelled(
    source: Source, schema: Schema, target: str | None, classes: Sequence[Label] | None
) -> tuple[Table, NDArray[Any] | None]:
    """The rows, and their labels as `encode_labels` gives them."""
    if target is None:
        return read_table(source, schema)[0], None
    if classes is None and not schema.positional:
        # The target is read with the other number columns, since they show the file's decimal mark.
        table = read_table(source, Schema.merge([schema, Schema((Input(target),))]))[0]
        return table.to(schema), encode_labels(table.to(Schema((Input(target),))).values[:, 0], None, target)
    table, kept = read_table(source, schema, keep=[target])
    cells = kept[target] if classes else read_table(source, Schema((Input(target),)))[0].values[:, 0]
    return table, encode_labels(cells, classes, target)


def read_frame(source: Source, wanted: Sequence[str] = ()) -> Any:
    """A pandas frame, for when there is no ensemble yet to say what each column holds."""
    with open_sheet(source, wanted=wanted) as sheet:
        whole = pa.Table.from_batches(list(sheet), sheet.schema)
        columns = [column.combine_chunks() for column in whole.columns]
        if sheet.format == "csv":
            columns = _guessed(sheet, columns, wanted)
    named = [j for j, name in enumerate(sheet.names) if name.strip()]
    frame = pa.table([columns[j] for j in named], [str(j) for j in named]).to_pandas()
    return frame.set_axis([sheet.names[j].strip() for j in named], axis=1)


def _guessed(sheet: Sheet, columns: list[Any], wanted: Sequence[str]) -> list[Any]:
    """A CSV column becomes numbers if every cell is one, and none has the leading zero of a code (007)."""
    guessed, numeric = [], []
    for j, column in enumerate(columns):
        cells = pc.utf8_trim_whitespace(column)
        folded = pc.utf8_lower(cells)
        absent = pc.is_in(folded, pa.array(_NO_NUMBER))
        distinct = pc.unique(pc.if_else(absent, None, folded)).drop_null()
        if len(distinct) and len(distinct) <= 2 and set(distinct.to_pylist()) <= {"true", "false"}:
            flags = pc.if_else(absent, None, pc.equal(folded, "true"))
            label = fold_name(sheet.names[j]) in map(fold_name, wanted)  # A target stays boolean.
            guessed.append(flags.cast(pa.float64()) if flags.null_count and not label else flags)
            continue
        guessed.append(pc.if_else(pc.equal(cells, ""), None, cells))
        like = pc.match_substring_regex(distinct, _NUMBER_LIKE).true_count == len(distinct)
        if like and not pc.match_substring_regex(distinct, r"^0\d+$").true_count:
            numeric.append(j)
            columns[j] = pc.if_else(absent, None, cells)
    read = sheet.numbers(pa.RecordBatch.from_arrays(columns, sheet.names), numeric)
    for j in numeric:
        if (numbers := read.column(j)).type == pa.float64():
            whole = (
                not numbers.null_count
                and pc.match_substring_regex(columns[j], r"^-?\d{1,18}$").false_count == 0
            )
            guessed[j] = columns[j].cast(pa.int64()) if whole else numbers
    return guessed

"""Reads Parquet and Arrow into batches. A small file can unpack to a huge one, so sizes are checked first."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ensembles.tables.arrow_sizes import declared_in_file, declared_in_stream
from ensembles.tables.batches import not_numbers
from ensembles.tables.limits import Limits
from ensembles.tables.parquet_sizes import ParquetSizes, measure_parquet

BATCH_CELLS = 1 << 18
# A slice has fixed costs, and an Arrow batch is in memory whole however it is sliced.
ARROW_CELLS, MIN_ARROW_ROWS = 1 << 20, 2048
# Each batch checks its dictionaries anew. In all, they may be this many times the limit.
DICTIONARY_PASSES = 64
ARROW_FILE = b"ARROW1\x00\x00"

_EMPTY = pa.struct([])
_ENDS = ["left", "right"]


def read_parquet(source: Any, limits: Limits) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Never ask for a column chunk's metadata here: if it is damaged, pyarrow ends the process."""
    from pyarrow import parquet

    sizes = measure_parquet(source.read_buffer(), limits) if limits.size else ParquetSizes(0, 0)
    limits.check(size=sizes.pages)
    metadata = parquet.read_metadata(source)
    groups, width = range(metadata.num_row_groups), metadata.num_columns
    limits.check(columns=width)
    rows = sum(max(metadata.row_group(i).num_rows, 0) for i in groups)
    leaves = [metadata.schema.column(j) for j in range(width)]
    intervals = [field.name for field in metadata.schema.to_arrow_schema() if _is_interval(field.type)]
    ends = {f"{name}.{end}" for name in intervals for end in _ENDS}
    # Lists and objects cannot be inputs, and nothing bounds their length, so they are not read.
    flat = [
        j
        for j, leaf in enumerate(leaves)
        if (leaf.path == leaf.name or leaf.path in ends) and not leaf.max_repetition_level
    ]
    # A value of fixed length takes its full size in every row, even where it is repeated or null.
    limits.check(rows=rows, size=rows * (8 * width + sum(max(leaves[j].length - 8, 0) for j in flat)))

    def reader(dictionaries: list[int]) -> Any:
        options = {"metadata": metadata, "buffer_size": 1 << 20, "pre_buffer": False}
        return parquet.ParquetFile(source, read_dictionary=dictionaries, **options).reader

    def batches(opened: Any, count: int) -> Iterator[pa.RecordBatch]:
        yield from opened.iter_batches(count, groups, column_indices=flat, use_threads=False)

    def measurable() -> Iterator[pa.RecordBatch]:
        """Reads text dictionary-encoded, so that a long repeated value is measured before it is expanded."""
        done, text = 0, [j for j in flat if leaves[j].physical_type == "BYTE_ARRAY"]
        try:
            for batch in batches(reader(text), _batch_rows(width)):
                done += len(batch)
                yield batch
        except OSError as error:
            if "Not yet implemented" not in str(error):  # Delta encodings cannot be read as dictionaries.
                raise
            count = max(1, (limits.size or 0) // max(sizes.row, 1))  # so many rows stay within the limit
            for batch in batches(file, min(_batch_rows(width), count)):
                yield batch[min(done, len(batch)) :]
                done = max(0, done - len(batch))

    file = reader([])
    schema = file.read_row_groups([], column_indices=flat).schema
    return schema, measurable() if limits.size else batches(file, _batch_rows(width))


def read_arrow(source: Any, limits: Limits) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    start = len(ARROW_FILE) if source.read(len(ARROW_FILE)) == ARROW_FILE else 0
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if limits.size:
        source.seek(0)
        content = source.read_buffer()
        limits.check(size=(declared_in_file if start else declared_in_stream)(content, limits))
    source.seek(0)
    if start:
        file = pa.ipc.open_file(source, options=options)
        schema, batches = file.schema, map(file.get_batch, range(file.num_record_batches))
    else:
        stream = pa.ipc.open_stream(source, options=options)
        schema, batches = stream.schema, iter(stream)
    others = not_numbers(schema.types)
    if not limits.size or not any(_is_nested(schema.field(j).type) for j in others):
        return schema, _sliced(batches, others, limits)
    # Lists and objects cannot be inputs, and can repeat a value without bound, so they are left empty.
    fields = [pa.field(field.name, _EMPTY) if _is_nested(field.type) else field for field in schema]
    emptied = pa.schema(fields, schema.metadata)
    return emptied, _sliced((_emptied(batch, emptied) for batch in batches), others, limits)


def _is_interval(kind: pa.DataType) -> bool:
    """Whether this is how pandas stores intervals, such as those of `pd.cut`."""
    kind = getattr(kind, "storage_type", kind)
    ends = list(kind) if pa.types.is_struct(kind) else []
    return [end.name for end in ends if pa.types.is_primitive(end.type)] == _ENDS and len(ends) == 2


def _is_nested(kind: pa.DataType) -> bool:
    if _is_interval(kind):
        return False
    if pa.types.is_dictionary(kind):
        return _is_nested(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.types.is_dictionary(kind.storage_type) or _is_nested(kind.storage_type)
    return bool(kind.num_fields)


def _emptied(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    empty = pa.Array.from_buffers(_EMPTY, len(batch), [None])
    return pa.record_batch([empty if _is_nested(column.type) else column for column in batch], schema=schema)


def _batch_rows(width: int) -> int:
    return max(64, BATCH_CELLS // max(width, 8))


def _sliced(
    batches: Iterator[pa.RecordBatch], others: Sequence[int], limits: Limits
) -> Iterator[pa.RecordBatch]:
    checked = 0
    for batch in batches:
        limits.check(rows=len(batch), size=8 * len(batch) * batch.num_columns)
        if limits.size:
            batch.validate()
            # The full check reads every value, and views can repeat a long one without bound.
            coded = {j for j in others if pa.types.is_dictionary(batch.field(j).type)}
            checked += (size := sum(_column_size(batch.column(j).dictionary) for j in coded))
            size += unpacked_size(batch, [j for j in others if j not in coded])
            limits.check(size=max(size, checked // DICTIONARY_PASSES))
        batch.validate(full=True)  # Arrow does not check a stream's offsets before it follows them.
        step = max(MIN_ARROW_ROWS, ARROW_CELLS // max(batch.num_columns, 8))
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def unpacked_size(batch: pa.RecordBatch, others: Sequence[int]) -> int:
    """A batch's bytes once each row has its own copy of the values in `others`. The rest count as numbers."""
    numbers: int = 8 * len(batch) * (batch.num_columns - len(others))
    return numbers + sum(_column_size(batch.column(j)) for j in others)


def _column_size(column: Any) -> int:
    """At least 8 bytes for each row."""
    if isinstance(column, pa.ExtensionArray):
        return _column_size(column.storage)
    if pa.types.is_dictionary(column.type):
        size = pc.sum(pa.array(_lengths(column.dictionary)).take(column.indices)).as_py() or 0
    else:
        size = _lengths(column).sum() if _is_view(column.type) else column.nbytes
    return max(8 * len(column), int(size))


def _is_view(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))


def _lengths(values: Any) -> NDArray[Any]:
    """The bytes in each value."""
    if isinstance(values, pa.ExtensionArray):
        return _lengths(values.storage)
    if not len(values):
        return np.zeros(0, np.int64)
    if _is_view(values.type):  # each is 16 bytes that begin with the length
        views = np.frombuffer(values.buffers()[1], np.int32, 4 * len(values), 16 * values.offset)
        return views[::4].clip(8).astype(np.int64)
    if values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return np.asarray(pc.binary_length(values).fill_null(0), np.int64)
    return np.full(len(values), max(8, values.nbytes // len(values)))


def plain(column: Any) -> Any:
    """The column in a type that all of Arrow's functions take: neither a dictionary nor a view."""
    if pa.types.is_dictionary(column.type):
        return plain(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column

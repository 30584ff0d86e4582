"""Reads Parquet and Arrow into batches. A small file can unpack to a huge one, so sizes are checked first."""

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ensembles.tables.limits import Limits

BATCH_CELLS = 1 << 18
ARROW_FILE = b"ARROW1\x00\x00"


def read_parquet(source: Any, limits: Limits) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Never ask for a column chunk's metadata here: if it is damaged, pyarrow ends the process."""
    from pyarrow import parquet

    metadata = parquet.read_metadata(source)
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    rows, width = sum(max(group.num_rows, 0) for group in groups), metadata.num_columns
    sizes = [max(group.total_byte_size, 1) for group in groups]
    limits.check(rows=rows, size=max(8 * rows * width, sum(sizes)), columns=width)
    leaves = [metadata.schema.column(j) for j in range(width)]
    # Lists and objects cannot be inputs, and nothing bounds their length, so they are not read.
    flat = [j for j, leaf in enumerate(leaves) if leaf.path == leaf.name and not leaf.max_repetition_level]

    def reader(dictionaries: list[int]) -> Any:
        options = {"metadata": metadata, "buffer_size": 1 << 20, "pre_buffer": False}
        return parquet.ParquetFile(source, read_dictionary=dictionaries, **options).reader

    def batches(opened: Any, count: int) -> Iterator[pa.RecordBatch]:
        yield from opened.iter_batches(count, range(len(groups)), column_indices=flat, use_threads=False)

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
            # No cell is larger than its row group, so this many rows stay near the limit.
            for batch in batches(file, min(_batch_rows(width), 4 * (limits.size or 0) // max(sizes))):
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
        limits.check(size=_declared_in_file(content) if start else _declared_in_stream(content))
    source.seek(0)
    if start:
        file = pa.ipc.open_file(source, options=options)
        return file.schema, _sliced(map(file.get_batch, range(file.num_record_batches)), limits)
    stream = pa.ipc.open_stream(source, options=options)
    return stream.schema, _sliced(iter(stream), limits)


def _batch_rows(width: int) -> int:
    return max(64, BATCH_CELLS // max(width, 8))


def _sliced(batches: Iterator[pa.RecordBatch], limits: Limits) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        limits.check(rows=len(batch), size=8 * len(batch) * batch.num_columns)
        batch.validate(full=True)  # Arrow does not check a stream's offsets before it follows them.
        step = _batch_rows(batch.num_columns)
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _declared_in_stream(content: pa.Buffer) -> int:
    return sum(map(_declared, pa.ipc.MessageReader.open_stream(content)))


def _declared_in_file(content: pa.Buffer) -> int:
    """A file's footer lists where its dictionaries and its batches are."""
    (length,) = struct.unpack_from("<i", content, len(content) - 10)
    footer = memoryview(content)[-10 - length : -10]
    root = _follow(footer, 0)
    blocks = (block for slot in (2, 3) for block in _structs(footer, _field(footer, root, slot), "<qqq"))
    return sum(_declared(pa.ipc.read_message(content[offset:])) for offset, _, _ in blocks)


def _declared(message: Any) -> int:
    """What a message's buffers unpack to. pyarrow does not say, so this reads the format's own metadata."""
    if message.type not in ("record batch", "dictionary"):
        return 0
    metadata = memoryview(message.metadata)
    batch = _follow(metadata, _field(metadata, _follow(metadata, 0), 2))
    if message.type == "dictionary":
        batch = _follow(metadata, _field(metadata, batch, 1))
    cells = sum(max(length, 0) for length, _ in _structs(metadata, _field(metadata, batch, 1), "<qq"))
    buffers = _structs(metadata, _field(metadata, batch, 2), "<qq") if _field(metadata, batch, 3) else ()
    # A compressed buffer begins with its full length.
    return cells + sum(max(struct.unpack_from("<q", message.body, at)[0], 0) for at, size in buffers if size)


def _follow(flat: memoryview, at: int) -> int:
    return at + int(struct.unpack_from("<I", flat, at)[0])


def _field(flat: memoryview, table: int, slot: int) -> int:
    """Where a FlatBuffers table keeps a field, or 0."""
    slots = table - struct.unpack_from("<i", flat, table)[0]
    present = 4 + 2 * slot < struct.unpack_from("<H", flat, slots)[0]
    offset = struct.unpack_from("<H", flat, slots + 4 + 2 * slot)[0] if present else 0
    return table + int(offset) if offset else 0


def _structs(flat: memoryview, field: int, layout: str) -> Iterator[tuple[int, ...]]:
    start = _follow(flat, field) + 4 if field else 0
    count = struct.unpack_from("<I", flat, start - 4)[0] if field else 0
    return struct.iter_unpack(layout, flat[start : start + count * struct.calcsize(layout)])


def unpacked_size(column: Any) -> int:
    """A column's size in bytes once every row has its own copy of its value."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return int(pc.sum(_lengths(column.dictionary).take(column.indices)).as_py() or 0)
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        views = pa.Array.from_buffers(
            pa.int32(), 4 * (column.offset + len(column)), [None, column.buffers()[1]]
        )
        return int(views.to_numpy()[4 * column.offset :: 4].clip(8).sum(dtype="int64"))
    return int(max(8 * len(column), column.nbytes))


def _lengths(values: Any) -> Any:
    if pa.types.is_string_view(values.type):
        return pa.repeat(max(8, unpacked_size(values) // max(len(values), 1)), len(values))
    if values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return pc.binary_length(values)
    return pa.repeat(8 if pa.types.is_primitive(values.type) else values.nbytes, len(values))


def plain(column: Any) -> Any:
    """The column in a type that all of Arrow's functions take: neither a dictionary nor a view."""
    if pa.types.is_dictionary(column.type):
        return plain(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column

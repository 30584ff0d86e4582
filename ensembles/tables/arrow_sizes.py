"""What an Arrow file or stream unpacks to. pyarrow does not say, so this reads its FlatBuffers."""

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ensembles.tables.limits import Limits

FIELD_BYTES = 256  # about what pyarrow takes for a field of a schema, or for an entry of its metadata
TIMESTAMP = 10  # among the types of a field


def declared_in_stream(content: pa.Buffer, limits: Limits) -> int:
    return sum(_declared(message, limits) for message in pa.ipc.MessageReader.open_stream(content))


def declared_in_file(content: pa.Buffer, limits: Limits) -> int:
    """A file's footer has its schema, and lists where its dictionaries and its batches are."""
    (length,) = struct.unpack_from("<i", content, len(content) - 10)
    footer = memoryview(content)[-10 - length : -10]
    root = _follow(footer, 0)
    blocks = (block for slot in (2, 3) for block in _structs(footer, _field(footer, root, slot), "<qqq"))
    schema = _schema_size(footer, _follow(footer, _field(footer, root, 1)), limits)
    return schema + sum(_declared(pa.ipc.read_message(content[offset:]), limits) for offset, _, _ in blocks)


def _declared(message: Any, limits: Limits) -> int:
    """What a message unpacks to."""
    if message.type not in ("schema", "record batch", "dictionary"):
        return 0
    metadata = memoryview(message.metadata)
    batch = _follow(metadata, _field(metadata, _follow(metadata, 0), 2))
    if message.type == "schema":
        return _schema_size(metadata, batch, limits)
    if message.type == "dictionary":
        batch = _follow(metadata, _field(metadata, batch, 1))
    cells = sum(max(length, 0) for length, _ in _structs(metadata, _field(metadata, batch, 1), "<qq"))
    buffers = _structs(metadata, _field(metadata, batch, 2), "<qq") if _field(metadata, batch, 3) else ()
    # A compressed buffer begins with its full length.
    return cells + sum(max(struct.unpack_from("<q", message.body, at)[0], 0) for at, size in buffers if size)


def _schema_size(flat: memoryview, schema: int, limits: Limits) -> int:
    """Any number of fields can point at one long text or one list of children, and each then gets a copy."""
    size, owners = 0, [(schema, 1, 2)]  # each with the slots of its fields and of its metadata
    while owners:
        owner, fields, metadata = owners.pop()
        for entry in _tables(flat, _field(flat, owner, metadata)):
            size += FIELD_BYTES + _length(flat, entry, 0) + _length(flat, entry, 1)
        for field in _tables(flat, _field(flat, owner, fields)):
            size += FIELD_BYTES + _length(flat, field, 0)
            if (kind := _field(flat, field, 2)) and struct.unpack_from("B", flat, kind)[0] == TIMESTAMP:
                size += _length(flat, _follow(flat, _field(flat, field, 3)), 1)  # its time zone
            owners.append((field, 5, 6))
        limits.check(size=size)
    return size


def _length(flat: memoryview, table: int, slot: int) -> int:
    """The length of a table's text."""
    field = _field(flat, table, slot)
    return int(struct.unpack_from("<I", flat, _follow(flat, field))[0]) if field else 0


def _tables(flat: memoryview, field: int) -> Iterator[int]:
    """Where each table of a vector is."""
    for number, (offset,) in enumerate(_structs(flat, field, "<I")):
        yield _follow(flat, field) + 4 + 4 * number + offset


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

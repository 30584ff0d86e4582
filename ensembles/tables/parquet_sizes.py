"""What a Parquet file unpacks to, by its footer and its pages' headers, in Thrift's compact encoding.

pyarrow gives only the footer's totals. It never compares them with the pages, and allocates whatever each
page asks for. The numbers in this module are those of the fields in the format's parquet.thrift.
"""

import base64
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from ensembles.tables.arrow_sizes import declared_in_stream
from ensembles.tables.limits import Limits

MAX_DEPTH, MAX_FIELD = 16, 2**15
VALUE_BYTES, STRUCT_BYTES = 16, 128  # about the memory that each takes once it is read
BYTE_ARRAY = 6  # the physical type of text

Struct = dict[int, Any]  # by the field's number


class ParquetSizes(NamedTuple):
    pages: int  # the bytes of all pages, unpacked
    row: int  # the most bytes of text that a row can have, since no cell is larger than its page


def measure_parquet(content: pa.Buffer, limits: Limits) -> ParquetSizes:
    """Raises LimitError if the metadata alone is too large, and struct.error if it is damaged."""
    thrift = _Thrift(memoryview(content).cast("B"), limits)
    try:
        (length,) = struct.unpack_from("<I", content, len(content) - 8)
        footer = thrift.read(len(content) - 8 - length)
        # A list takes three elements of the schema, and a map four.
        limits.check(columns=len(footer[2]) // 4, size=_paths_size(footer[2]))
        for pair in footer.get(5, ()):
            if pair[1] == b"ARROW:schema":
                limits.check(size=declared_in_stream(pa.py_buffer(base64.b64decode(pair[2])), limits))
        total, largest = 0, dict[int, int]()
        for group in footer[4]:
            for column, chunk in enumerate(group[1]):
                sizes = list(_page_sizes(thrift, chunk[3]))
                total += sum(sizes)
                if chunk[3][1] == BYTE_ARRAY:
                    largest[column] = max([largest.get(column, 0), *sizes])
    except (LookupError, TypeError, ValueError, AttributeError):
        raise struct.error("its Parquet metadata cannot be read") from None
    return ParquetSizes(total, sum(largest.values()))


def _paths_size(schema: list[Struct]) -> int:
    """pyarrow spells out each column's path, and so repeats a group's name for every column in it."""
    total, groups = 0, [[len(schema), 0]]  # for each open group, its children to come and its path's length
    for element in schema:
        while not groups[-1][0]:
            groups.pop()
        groups[-1][0] -= 1
        total += (length := groups[-1][1] + len(element[4]) + 1)
        groups.append([max(element.get(5, 0), 0), length])
    return total


def _page_sizes(thrift: "_Thrift", chunk: Struct) -> Iterator[int]:
    """The unpacked size of each page of a column chunk, found as pyarrow finds them."""
    at = chunk[11] if 0 < chunk.get(11, 0) < chunk[9] else chunk[9]
    values_left = chunk[5]
    while values_left > 0:
        page = thrift.read(at)
        at = thrift.at + max(page[3], 0)
        # The page's type says which header counts: that of either version of data, or of a dictionary.
        values = max(page[{0: 5, 2: 7, 3: 8}[page[1]]][1], 0) if page[1] in (0, 2, 3) else 0
        if page[1] == 2:
            yield max(page[2], 4 * values)
        else:
            values_left -= values
            yield max(page[2], 0)


class _Thrift:
    """Reads structs, and refuses to read more in all than the limit on the table's size."""

    def __init__(self, content: memoryview, limits: Limits) -> None:
        self.at = 0
        self._content, self._limits, self._size = content, limits, 0

    def read(self, at: int) -> Struct:
        if at < 0:
            raise ValueError
        self.at = at
        return self._struct(0)

    def _struct(self, depth: int) -> Struct:
        fields, number = {}, 0
        while header := self._byte():
            number = number + (header >> 4) if header >> 4 else self._integer()
            kind = header & 15
            if number in fields or not 0 < number < MAX_FIELD:  # pyarrow could read these another way
                raise ValueError
            fields[number] = kind == 1 if kind in (1, 2) else self._value(kind, depth + 1)
            self._size += VALUE_BYTES
        self._spend(STRUCT_BYTES)
        return fields

    def _value(self, kind: int, depth: int) -> Any:
        if kind in (4, 5, 6):
            return self._integer()
        if kind in (1, 2, 3):
            return self._byte()
        if kind in (7, 8):  # a double, or bytes
            size = 8 if kind == 7 else self._varint()
            self.at += size
            self._spend(size)
            return bytes(self._content[self.at - size : self.at])
        if depth > MAX_DEPTH or kind not in (9, 10, 12):
            raise ValueError
        if kind == 12:
            return self._struct(depth)
        count, kind = divmod(self._byte(), 16)
        count = self._varint() if count == 15 else count
        self._spend((count + 4) * VALUE_BYTES)
        return [self._value(kind, depth + 1) for _ in range(count)]

    def _integer(self) -> int:
        zigzag = self._varint()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            number |= ((byte := self._byte()) & 127) << shift
            if byte < 128:
                return number
        raise ValueError

    def _byte(self) -> int:
        self.at += 1
        return self._content[self.at - 1]

    def _spend(self, size: int) -> None:
        self._size += size
        self._limits.check(size=self._size)

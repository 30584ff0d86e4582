"""Converts the Open Inference Protocol's tensors, in JSON or binary form, to flat sequences and back."""

import base64
import math
import struct
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import msgspec
import numpy as np

from ensembles.errors import VotaryError, listed, quoted
from votary.scoring.codec import FEW_CELLS, bad_request
from votary.scoring.large_json import LongList, parse
from votary.scoring.request import Chunk

NUMBERS = {"BOOL": np.dtype("?")}
NUMBERS |= {f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)}
NUMBERS |= {f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)}
NUMBERS |= {f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)}
LENGTH = struct.Struct("<I")  # precedes each string of a binary tensor

Size = Annotated[int, msgspec.Meta(ge=0, lt=2**40)]


class Parameters(msgspec.Struct, gc=False):
    binary_data_size: Size | None = None
    content_type: str | None = None


class Tensor(msgspec.Struct, gc=False):
    name: str
    shape: Annotated[list[Size], msgspec.Meta(max_length=2)]
    datatype: str
    data: Any = None
    parameters: Parameters | None = None


def values_of(tensor: Tensor, body: Chunk, offset: int) -> tuple[Any, int]:
    """The tensor's values, row after row, and the offset of the next binary tensor in `body`."""
    count, parameters, values = math.prod(tensor.shape), tensor.parameters, tensor.data
    dtype = NUMBERS.get(tensor.datatype)
    if dtype is None and tensor.datatype != "BYTES":
        raise _bad_tensor(
            tensor, f"has the datatype {quoted(tensor.datatype)}. Use {listed([*NUMBERS, 'BYTES'], 20)}"
        )
    if parameters and (size := parameters.binary_data_size) is not None:
        end = offset + size
        if end > len(body) or (dtype is not None and size != count * dtype.itemsize):
            raise _bad_tensor(tensor, "has a `binary_data_size` that does not fit its shape or the body")
        if dtype is None:
            values = _strings(tensor, body, offset, end, count)
        else:
            values = np.frombuffer(body, dtype, count, offset)
            values = values.tolist() if count <= FEW_CELLS else values
        offset = end
    elif type(values) is not list or (values and type(values[0]) is list):
        values = _flattened(tensor, count)
    if len(values) != count:
        raise _bad_tensor(tensor, f"does not have the {count} values of its shape {tensor.shape}")
    if parameters and parameters.content_type in ("pd_json", "base64"):
        values = _unwrapped(tensor, values, parameters.content_type)
    return values, offset


def to_bytes(datatype: str, values: list[Any]) -> bytes:
    """A tensor in binary form, which has no null: missing text is empty, and a missing number is NaN."""
    if datatype != "BYTES":
        return np.array(values, NUMBERS[datatype]).tobytes()
    texts = [b"" if value is None else value.encode() for value in values]
    return b"".join([LENGTH.pack(len(text)) + text for text in texts])


def datatype_of(labels: Iterable[Any]) -> str:
    """The datatype of a tensor that holds these classes or categories."""
    kinds = set(map(type, labels))
    return "BYTES" if str in kinds else "BOOL" if kinds == {bool} else "INT64" if kinds == {int} else "FP64"


def _strings(tensor: Tensor, body: Chunk, offset: int, end: int, count: int) -> list[str]:
    strings: list[str] = []
    while offset + 4 <= end and len(strings) < count:
        start = offset + 4
        offset = start + LENGTH.unpack_from(body, offset)[0]
        strings.append(str(body[start:offset], "utf-8", "replace"))
    if offset != end:
        raise _bad_tensor(tensor, "has strings that do not end where its `binary_data_size` does")
    return strings


def _flattened(tensor: Tensor, count: int) -> Any:
    if not isinstance(tensor.data, list | LongList):
        raise _bad_tensor(tensor, "needs a list in `data`, or `binary_data_size` among its parameters")
    pieces, size = [], 0
    for piece in _pieces(tensor.data):
        if list in (kinds := set(map(type, piece))):
            if tensor.shape[1:] and (kinds != {list} or set(map(len, piece)) != {tensor.shape[1]}):
                raise _bad_tensor(tensor, f"has rows that do not fit its shape {tensor.shape}")
            piece = [cell for row in piece for cell in (row if type(row) is list else [row])]
            kinds = set(map(type, piece))
        if (size := size + len(piece)) > count or not kinds.isdisjoint((list, dict)):
            raise _bad_tensor(tensor, f"has `data` that does not fit its shape {tensor.shape}")
        # As Python objects, a long run of numbers would take four times the memory.
        pieces.append(np.array(piece) if kinds == {float} else piece)
    if count > FEW_CELLS and pieces and all(type(piece) is np.ndarray for piece in pieces):
        return np.concatenate(pieces)
    return [cell for piece in pieces for cell in (piece if type(piece) is list else piece.tolist())]


def _pieces(data: list[Any] | LongList) -> Iterator[Any]:
    yield from map(data.piece, range(len(data.starts))) if isinstance(data, LongList) else [data]


def _unwrapped(tensor: Tensor, values: Any, content_type: str) -> list[Any]:
    """Decode values that one of MLServer's codecs has wrapped in JSON or in base64."""
    try:
        if content_type == "pd_json":
            return [parse(value.encode()) if type(value) is str else value for value in values]
        return [value and base64.b64decode(value).decode("utf-8", "replace") for value in values]
    except (ValueError, TypeError, VotaryError):
        raise _bad_tensor(tensor, f"has a value that is not {content_type}") from None


def _bad_tensor(tensor: Tensor, fault: str) -> VotaryError:
    return bad_request(f"The input {quoted(tensor.name)} {fault}.")

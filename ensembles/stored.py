"""The file format of stored versions. It holds data only, so reading a file runs no code from it.

A file is `MAGIC`, the length of a JSON header, the header, and the arrays that it points to, each aligned
to 64 bytes. In the header an object is `{"$": name, field: value, ...}`. The names given to `@stored` and
the fields' names are therefore the format: a field may be added with a default, and nothing may be renamed
without a new `FORMAT` and a migration.
"""

import dataclasses
import json
import math
import mmap
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ensembles.errors import BuildError

FORMAT = 1
MAGIC = b"VOTARY\x00\n"
ALIGNMENT = 64

T = TypeVar("T")
_CLASSES: dict[str, Any] = {}
_NAMES: dict[type, str] = {}


def stored(name: str) -> Callable[[type[T]], type[T]]:
    """Make a dataclass part of the stored form. Its module must be imported before such a file is read."""

    def register(cls: type[T]) -> type[T]:
        if name in _CLASSES or name in ("array", "dict", "float"):
            raise ValueError(f"The stored name {name!r} is taken.")
        _CLASSES[name], _NAMES[cls] = cls, name
        return cls

    return register


def require_format(found: int) -> None:
    if found != FORMAT:
        raise BuildError(
            f"This version is stored in format {found}, and this Votary reads format {FORMAT}. Upgrade "
            "Votary.",
            code="unknown_format",
        )


def write(value: object, out: IO[bytes]) -> None:
    arrays: list[NDArray[Any]] = []
    packed = _pack(value, arrays)
    header = json.dumps({"format": FORMAT, "value": packed, "sizes": [a.nbytes for a in arrays]}).encode()
    out.write(MAGIC + len(header).to_bytes(8, "little") + header)
    position = len(MAGIC) + 8 + len(header)
    for array in arrays:
        padding = -position % ALIGNMENT
        out.write(bytes(padding))
        out.write(array.reshape(-1).view(np.uint8).data)
        position += padding + array.nbytes


def read(path: Path) -> Any:
    """The value in a file, with its arrays mapped read-only. Lists come back as tuples."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise BuildError(f"The stored file {path.name} is damaged. Restore it.", code="damaged_file")
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        position = file.tell()
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    require_format(header["format"])
    buffers = []
    for size in header["sizes"]:
        position += -position % ALIGNMENT
        buffers.append(mapped[position : position + size])
        position += size
    if position != len(mapped):
        raise BuildError(f"The stored file {path.name} is cut short. Restore it.", code="damaged_file")
    return _unpack(header["value"], buffers)


def _pack(value: Any, arrays: list[NDArray[Any]]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": "float", "value": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"$": "dict", "items": _pack(list(value.items()), arrays)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays.append(np.ascontiguousarray(value))
        return {"$": "array", "index": len(arrays) - 1, "dtype": value.dtype.str, "shape": value.shape}
    if type(value) not in _NAMES:
        raise TypeError(f"{type(value).__name__} is not part of the stored form.")
    fields = {f.name: _pack(getattr(value, f.name), arrays) for f in dataclasses.fields(value) if f.init}
    return {"$": _NAMES[type(value)], **fields}


def _unpack(value: Any, buffers: list[memoryview]) -> Any:
    if isinstance(value, list):
        return tuple(_unpack(item, buffers) for item in value)
    if not isinstance(value, dict):
        return value
    fields = {name: _unpack(item, buffers) for name, item in value.items()}
    match fields.pop("$"):
        case "float":
            return float(fields["value"])
        case "dict":
            return dict(fields["items"])
        case "array":
            return np.frombuffer(buffers[fields["index"]], fields["dtype"]).reshape(fields["shape"])
        case name if name not in _CLASSES:
            raise _unknown_part(name)
        case name:
            if added := fields.keys() - _CLASSES[name].__dataclass_fields__.keys():
                raise _unknown_part(f"{name}.{min(added)}")
            return _CLASSES[name](**fields)


def _unknown_part(name: str) -> BuildError:
    return BuildError(
        f'This version holds a part ("{name}") that this Votary does not know. Upgrade Votary.',
        code="unknown_format",
    )

"""An on-disk cache of what can be derived again: kernels' machine code, and arrays laid out for a kernel.

An entry is named by a hash of everything that went into it and is published by an atomic rename, so processes
need no lock. The cache is optional: where it cannot be read or written, the work is done again in memory.
"""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import mmap
import os
import pickle
import struct
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
from llvmlite import binding
from numba import config

P = ParamSpec("P")
T = TypeVar("T")

MAX_BYTES = {"kernels": 256 << 20, "layouts": 2 << 30}
SMALLEST_LAYOUT = 1 << 20
_ALIGN = 64
_FOOTER = struct.Struct("<IQ")  # a CRC-32 of everything before it, and the end of the arrays


def _folder(kind: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    folder = Path(os.environ.get("VOTARY_CACHE") or Path(home, "votary"), kind)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    # Entries are unpickled and executed, so no other user may be able to write them.
    if os.name == "posix" and (status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o022):
        raise PermissionError(f"{folder} is not private")
    return folder


def read(kind: str, key: str) -> Any:
    """The entry, with its arrays memory-mapped read-only, or None if it is absent or damaged."""
    try:
        path = _folder(kind) / key
        with path.open("rb") as file:
            view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        checksum, end = _FOOTER.unpack(view[-_FOOTER.size :])
        if zlib.crc32(view[: -_FOOTER.size]) != checksum:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        spans, body = pickle.loads(view[end:])
        return pickle.loads(body, buffers=[view[start:stop] for start, stop in spans])
    except Exception:
        return None


def write(kind: str, key: str, body: bytes, buffers: Iterable[pickle.PickleBuffer] = ()) -> None:
    """Save a pickle and its out-of-band arrays, then evict the least recently used entries over the limit."""
    pieces: list[bytes | memoryview] = []
    spans, end = [], 0
    for buffer in buffers:
        padding = -end % _ALIGN
        pieces += bytes(padding), buffer.raw()
        start = end + padding
        end = start + buffer.raw().nbytes
        spans.append((start, end))
    pieces.append(pickle.dumps((spans, body)))
    checksum = functools.reduce(lambda so_far, piece: zlib.crc32(piece, so_far), pieces, 0)
    with contextlib.suppress(OSError, RuntimeError):
        folder = _folder(kind)
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            with Path(draft, key).open("wb") as file:
                file.writelines([*pieces, _FOOTER.pack(checksum, end)])
            Path(draft, key).replace(folder / key)
        total = 0
        for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
            total += entry.stat().st_size
            if total > MAX_BYTES[kind] and entry.is_file():
                Path(entry).unlink()


@functools.cache
def _source(module: str) -> tuple[bytes, frozenset[str]]:
    """A module's text, and the modules of kernels and layouts that it imports."""
    loaded = sys.modules[module]
    text = Path(loaded.__file__ or "").read_bytes()
    names = set()
    for node in ast.parse(text).body:
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), loaded.__package__)
            names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    followed = (name for name in names if any(part in name for part in ("kernels", "layout", "groups")))
    return text, frozenset(name for name in followed if name in sys.modules)


@functools.cache
def source_digest(module: str) -> str:
    """A hash of a module's source and of the kernels and layouts that it imports, however indirectly."""
    found = {module}
    while more := {name for known in found for name in _source(known)[1]} - found:
        found |= more
    return hashlib.sha256(b"".join(_source(name)[0] for name in sorted(found))).hexdigest()


def processor_features() -> str:
    """The instruction sets that kernels are compiled for."""
    return str(
        binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
    )


def layout(derive: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """`derive(*args)`, cached and memory-mapped if it is large, so that all workers share its arrays.

    `derive` must be a module-level function that depends only on its arguments, which are arrays and scalars.
    It returns arrays in any picklable container, and they may come back read-only.
    """
    given = [*args, *kwargs.values()]
    if sum(value.nbytes for value in given if isinstance(value, np.ndarray)) < SMALLEST_LAYOUT:
        return derive(*args, **kwargs)
    digest = hashlib.sha256(f"{source_digest(derive.__module__)} {derive.__name__} {list(kwargs)}".encode())
    digest.update(processor_features().encode())  # a layout may depend on the width of the registers
    for value in given:
        if isinstance(value, np.ndarray):
            digest.update(f"{value.dtype} {value.shape}".encode())
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            digest.update(pickle.dumps(value))
    key = digest.hexdigest()
    found = read("layouts", key)
    if found is None:
        derived = derive(*args, **kwargs)
        buffers: list[pickle.PickleBuffer] = []
        write("layouts", key, pickle.dumps(derived, protocol=5, buffer_callback=buffers.append), buffers)
        found = read("layouts", key)
        if found is None:
            return derived
    return cast(T, found)

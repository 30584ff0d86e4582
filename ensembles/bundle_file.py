"""The container of a bundle: a zip archive of a version's manifest and files. This layout is a stored format.

The first entry, `votary-bundle.json`, holds `{"format": 1, "manifest": DIGEST}`. Every other entry is
`files/HEX`, named by its own SHA-256. Nothing is compressed, so a bundle unpacks to at most its size.

This module checks the container alone. It imports only the standard library, so a client starts quickly.
"""

import hashlib
import io
import json
import re
import shutil
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ensembles.errors import BuildError
from ensembles.files import DIGEST, is_digest

FORMAT = 1
SUFFIX = ".votary"
INDEX = "votary-bundle.json"
MAX_FILES = 25_000
MAX_JSON_BYTES = 32 << 20

_NAME_OFFSET = 30  # of the first entry's name, in any zip archive
_CHUNK = 1 << 20
_MAX_DIRECTORY_BYTES = 200 * MAX_FILES
_REFERENCE = re.compile(rf"(?s)(.+)#({DIGEST.pattern})")


def in_bundle(bundle: str, digest: str) -> str:
    """How a definition names a file that a bundle holds, or holds the compiled form of."""
    return f"{bundle}#{digest}"


def split_reference(reference: str) -> tuple[str | None, str]:
    """The inverse of `in_bundle`. Any other file has None for its bundle."""
    found = _REFERENCE.fullmatch(reference)
    return (found[1], found[2]) if found else (None, reference)


def original_of(reference: str) -> str:
    return split_reference(reference)[1]


def is_bundle(path: Path) -> bool:
    """Whether a file is named as a bundle or begins as one, even if it is damaged further on."""
    if path.suffix.lower() == SUFFIX:
        return True
    try:
        if not path.is_file():  # reading a pipe would use up its content
            return False
        with path.open("rb") as file:
            return file.read(_NAME_OFFSET + len(INDEX))[_NAME_OFFSET:] == INDEX.encode()
    except OSError:  # whatever reads the file next reports this
        return False


def write_bundle(out: IO[bytes], manifest: Mapping[str, Any], files: Mapping[str, Path]) -> None:
    """`files` are by digest. The entries have no dates, so equal contents give equal bytes."""
    content = json.dumps(manifest).encode()
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(zipfile.ZipInfo(INDEX), json.dumps({"format": FORMAT, "manifest": digest}))
        archive.writestr(zipfile.ZipInfo(_entry(digest)), content)
        for digest, path in sorted(files.items()):
            entry = zipfile.ZipInfo(_entry(digest))
            entry.file_size = path.stat().st_size  # tells zipfile whether the entry needs ZIP64
            with path.open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target, _CHUNK)


@contextmanager
def open_bundle(path: Path, shown: str) -> Iterator["BundleFile"]:
    """`shown` is the bundle's name in messages."""
    try:
        raw = io.FileIO(path)
    except OSError as error:
        raise BuildError(f"{shown} cannot be read: {error.strerror}.", code="missing_file") from None
    with _BoundedReads(raw) as file:
        yield BundleFile(file, shown)


class BundleFile:
    """An open bundle. `manifest` has passed its digest, but nothing that it says has been checked."""

    def __init__(self, file: IO[bytes], shown: str) -> None:
        self.shown = shown
        if file.read(23) == b"version https://git-lfs":
            raise BuildError(f"{shown} is a Git LFS pointer. Run `git lfs pull`.", code="bad_bundle")
        size = file.seek(0, io.SEEK_END)
        with self._reading("it is cut short, or is not a bundle"):
            self._archive = zipfile.ZipFile(file)
        entries = self._archive.infolist()
        self._entries = {entry.filename: entry for entry in entries}
        self.require(INDEX in self._entries, "it is a zip archive, but not a bundle")
        index = self._json(self._entries[INDEX], None)
        self.require(type(index.get("format")) is int and index["format"] > 0, "it names no format")
        if index["format"] > FORMAT:
            raise BuildError(
                f"{shown} is a bundle of format {index['format']}, and this Votary reads up to format "
                f"{FORMAT}. Upgrade Votary.",
                code="unknown_format",
            )
        self.require(len(entries) <= MAX_FILES, f"it holds more than {MAX_FILES:,} files")
        self.require(len(entries) == len(self._entries), "it holds two files of one name")
        self.require(sum(entry.file_size for entry in entries) <= size, "its files are larger than itself")
        digest = str(index.get("manifest"))
        self.require(is_digest(digest) and _entry(digest) in self._entries, "its manifest is missing")
        self.manifest = self._json(self._entries[_entry(digest)], digest)
        files = self.manifest.get("files")
        self.require(
            isinstance(files, list) and all(isinstance(file, str) and is_digest(file) for file in files),
            "its manifest does not list its files",
        )
        self.digests: frozenset[str] = frozenset(files or ())
        listed = {INDEX, *map(_entry, {digest, *self.digests})}
        self.require(listed <= self._entries.keys(), "one of its files is missing")
        self.require(listed >= self._entries.keys(), "it holds a file that its manifest does not list")

    def copy(self, digest: str, out: IO[bytes]) -> None:
        """Write one of the files. If this raises, what it wrote must not be used."""
        self._copy(self._entries[_entry(digest)], digest, out)

    def require(self, holds: object, cause: str) -> None:
        if not holds:
            raise self.refusal(cause)

    def refusal(self, cause: str) -> BuildError:
        return BuildError(
            f"{self.shown} cannot be used as a bundle: {cause}. Copy it again, or make it again with "
            "`votary build`.",
            code="bad_bundle",
        )

    def _copy(self, entry: zipfile.ZipInfo, digest: str | None, out: IO[bytes]) -> None:
        self.require(entry.compress_type == zipfile.ZIP_STORED, "it has been packed again, with compression")
        found = hashlib.sha256()
        for chunk in self._chunks(entry):
            found.update(chunk)
            out.write(chunk)
        self.require(digest in (None, f"sha256:{found.hexdigest()}"), "one of its files has been altered")

    def _chunks(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        with self._reading("one of its files is damaged"), self._archive.open(entry) as source:
            yield from iter(lambda: source.read(_CHUNK), b"")

    def _json(self, entry: zipfile.ZipInfo, digest: str | None) -> dict[str, Any]:
        self.require(entry.file_size <= MAX_JSON_BYTES, f"its manifest is over {MAX_JSON_BYTES >> 20} MiB")
        self._copy(entry, digest, content := io.BytesIO())
        with self._reading("its manifest is not JSON"):
            value = json.loads(content.getvalue())
        if not isinstance(value, dict):
            raise self.refusal("its manifest is not a JSON object")
        return value

    @contextmanager
    def _reading(self, cause: str) -> Iterator[None]:
        """zipfile meets damage with many kinds of error: a wrong offset, for one, fails in `seek`."""
        try:
            yield
        except _OversizedDirectoryError:
            raise self.refusal(f"it holds more than {MAX_FILES:,} files") from None
        except (zipfile.BadZipFile, struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError):
            raise self.refusal(cause) from None


class _OversizedDirectoryError(Exception):
    pass


class _BoundedReads(io.BufferedReader):
    """zipfile reads the directory in one call and makes an object of each entry, with no limit of its own."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MAX_DIRECTORY_BYTES:
            raise _OversizedDirectoryError
        return super().read(size)


def _entry(digest: str) -> str:
    return f"files/{digest.removeprefix('sha256:')}"

"""Uploads what a change names: files, folders, ensembles, and the files inside a definition.

The server knows a file only by its digest, so each is remembered here with the name that its user knows.
"""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, Protocol
from urllib.parse import urlencode

from ensembles.bundle_file import is_bundle
from ensembles.definition.patterns import matching_files
from ensembles.errors import VotaryError
from ensembles.files import digest_of, is_digest, write_archive
from ensembles.model_registry import download, is_address
from votary.client.bodies import Frame, is_frame, json_body, write_parquet
from votary.client.connection import Connection, Progress, ReplyError
from votary.json_types import Json

File = str | os.PathLike[str]

NAMES_BYTES = 5000


class Savable(Protocol):
    """An ensemble from `ensembles.build` or `ensembles.load`."""

    def save(self, path: Path, /) -> object: ...


class Uploads:
    """The files of one change."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.names: dict[str, str] = {}  # by digest, first those that the server lacked

    def named_digests(self) -> list[str]:
        """DIGEST:NAME for the history, for as many files as fit in a URL that proxies accept."""
        # A name from the file system may hold bytes that are not UTF-8.
        named = [f"{digest}:{name}".encode(errors="replace").decode() for digest, name in self.names.items()]
        ends = accumulate(len(urlencode({"file_name": each})) + 1 for each in named)
        return [each for each, end in zip(named, ends, strict=True) if end <= NAMES_BYTES]

    def has(self, digest: str) -> bool:
        if not is_digest(digest):
            return False
        try:
            return self._connection.send("HEAD", f"/v1/files/{digest}", lambda _: True)
        except ReplyError as error:
            refusal = error
        if refusal.status == 404:
            return False
        if refusal.status in (401, 403):
            # An empty POST gets the message. A HEAD has none, and a refused upload may be cut off.
            self._connection.call("POST", "/v1/files")
        if refusal.status == 503:
            message = f"{self._connection.url} is unavailable. Try again shortly."
            raise ReplyError(message, 503, {"code": "unavailable"})
        raise refusal

    def add(self, source: File | Savable) -> str:
        """Upload this unless the server has it, and return its digest."""
        if isinstance(source, str) and is_digest(source):
            return source
        if isinstance(source, str) and is_address(source):
            self._connection.progress(f"Downloading {source}")
            return self._add_file(*download(source))
        if isinstance(source, str | os.PathLike):
            return self._add_file(Path(source))
        if not _is_ensemble(source):
            raise VotaryError(
                f"A {type(source).__name__} cannot be sent. Give the path of its file, or make an ensemble "
                "of it with `ensembles.build`.",
                code="bad_file",
            )
        with tempfile.TemporaryDirectory() as folder:
            self._connection.progress("Saving the ensemble")
            source.save(bundle := Path(folder, "ensemble.votary"))
            return self._add_file(bundle)

    def table(self, source: File | Frame) -> str:
        """Upload a table's file, or a frame as Parquet, and return its digest."""
        if isinstance(source, str | os.PathLike):
            return self.add(source)
        if not is_frame(source):
            raise VotaryError(
                f"A {type(source).__name__} cannot be `data`. Give a frame, or the path of a table.",
                code="bad_file",
            )
        with tempfile.TemporaryDirectory() as folder:
            write_parquet(source, path := Path(folder, "frame.parquet"))
            return self._add_file(path)

    def definition(self, source: File | Savable | Mapping[str, Any]) -> Json:
        """Upload the files of a definition, a bundle or an ensemble, and return the JSON that applies it."""
        if isinstance(source, Mapping) and source.keys() == {"bundle"}:
            return {"bundle": self.add(source["bundle"])}
        if isinstance(source, Mapping):
            written = json.loads(json_body(source)[0])  # paths become text
        elif isinstance(source, str | os.PathLike) and not is_bundle(Path(source)):
            written = source
        else:
            return {"bundle": self.add(source)}
        from ensembles.definition.yaml_file import read_definition  # slow, since it loads Numba

        definition = read_definition(written, resolve=lambda address: address)  # `add` resolves them
        digests = {file: self.add(file) for file in definition.files()}
        return definition.map_files(digests.__getitem__).to_json()

    def arm(self, arm: Any) -> Any:
        """An experiment's arm as the server takes it, with digests in place of the files that it names."""
        if isinstance(arm, int):
            return {"version": arm}
        if not isinstance(arm, Mapping):
            return {"definition": self.definition(arm)}
        if "definition" in arm:
            return {**arm, "definition": self.definition(arm["definition"])}
        return self.within(arm)

    def within(self, value: Any, is_file: bool = False, key: str = "") -> Any:
        """A part of a definition, such as a combiner, with its files uploaded."""
        if isinstance(value, Mapping):
            files = ["path", "from", "model", "folds", "before", "expect", "oof", "data"]
            if isinstance(value.get("classes"), str | os.PathLike):  # a list holds the classes themselves
                files.append("classes")
            if key in ("weights", "types", "threshold"):  # their keys are the user's own names
                return value
            if key != "members" and (folds := value.get("folds")):
                value = {**value, "folds": _fold_files(folds)}
            return {k: self.within(v, key == "members" or k in files, k) for k, v in value.items()}
        if key == "oof" and is_frame(value):
            return self.table(value)
        if isinstance(value, list | tuple):
            return [self.within(item, is_file) for item in value]
        return self.add(value) if is_file and isinstance(value, str | os.PathLike) else value

    def _add_file(self, path: Path, name: str = "") -> str:
        name = name or path.name
        self._connection.progress(f"Reading {name}")
        digest = digest_of(path)
        if self.has(digest):
            self.names[digest] = name
        else:
            self._send(path, name, digest)
            self.names = {digest: name} | self.names
        return digest

    def _send(self, path: Path, name: str, digest: str) -> None:
        with tempfile.TemporaryFile() if path.is_dir() else path.open("rb") as file:
            if path.is_dir():
                write_archive(path, file)
            if not (size := file.seek(0, os.SEEK_END)):
                raise VotaryError(f"{path} is empty. Save it again.", code="bad_file")
            headers = {"content-length": str(size), "content-type": "application/octet-stream"}
            chunks = _Chunks(file, name, size, self._connection.progress)
            sent = self._connection.call(
                "POST", "/v1/files", repeatable=True, content=chunks, headers=headers
            )
        if sent["file"] != digest:
            raise VotaryError(f"{path} changed while it was uploaded. Try again.", code="bad_file")


def _fold_files(folds: Any) -> list[str]:
    patterns = folds if isinstance(folds, list | tuple) else [folds]
    if not all(isinstance(each, str | os.PathLike) for each in patterns):
        raise VotaryError(
            "`folds` takes a pattern, or a list of files. Make an ensemble of fitted models with "
            "`ensembles.build`.",
            code="bad_file",
        )
    return matching_files(map(os.fspath, patterns), Path.cwd())


def _is_ensemble(value: object) -> bool:
    """Models of other libraries have a `save` too, which writes no bundle."""
    return any(kind.__module__.startswith("ensembles.") for kind in type(value).__mro__)


@dataclass
class _Chunks:
    """A file as a request's body. Unlike a generator, it starts again when the request is retried."""

    file: IO[bytes]
    name: str
    size: int
    progress: Progress

    def __iter__(self) -> Iterator[bytes]:
        self.file.seek(0)
        while chunk := self.file.read(min(1 << 20, self.size - self.file.tell())):
            yield chunk
            share = self.file.tell() / self.size
            self.progress(f"Uploading {self.name}: {share:.0%} of {self.size / 1e6:.1f} MB")

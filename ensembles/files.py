"""A local folder of immutable files, each named by its digest."""

import hashlib
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ensembles.errors import BuildError, quoted

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


def is_digest(reference: str) -> bool:
    return DIGEST.fullmatch(reference) is not None


def with_names(message: str, names: Mapping[str, str]) -> str:
    """A build's message, with the names that users know their files by in place of digests."""
    for digest, name in names.items():
        message = message.replace(digest, name).replace(digest[:19], name)
    return message


def digest_of(path: Path) -> str:
    """The digest that `Files.add` would give this file or folder."""
    with tempfile.TemporaryFile() if path.is_dir() else path.open("rb") as file:
        if path.is_dir():
            write_archive(path, file)
            file.seek(0)
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def write_archive(folder: Path, out: IO[bytes]) -> None:
    """Zip a folder without dates or permissions, so that equal contents give equal bytes."""
    with zipfile.ZipFile(out, "w") as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
                with path.open("rb") as source, archive.open(entry, "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target)


@dataclass(frozen=True)
class Files:
    root: Path

    def path(self, digest: str) -> Path:
        """Where this file is, or would be."""
        if not is_digest(digest):
            raise BuildError(
                f'{quoted(digest)} is not a digest. Upload the file, and use the "sha256:…" that it gets.',
                code="bad_file",
            )
        return self.root / digest.removeprefix("sha256:")

    def add(self, path: Path) -> str:
        """Copy in a file, or a folder as one archive."""
        if path.is_dir():
            return self.write(lambda out: write_archive(path, out))
        with path.open("rb") as source:
            return self.write(lambda out: shutil.copyfileobj(source, out, 1 << 20))

    def write(self, fill: Callable[[IO[bytes]], object]) -> str:
        """Add what `fill` writes. The file appears whole and durable, or not at all."""
        self.root.mkdir(parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(dir=self.root, prefix=".partial-")
        partial = Path(name)
        try:
            with os.fdopen(handle, "w+b") as out:
                fill(out)
                out.flush()
                os.fsync(handle)
            digest = digest_of(partial)
            if self.path(digest).exists():
                self.path(digest).touch()  # Clean-up deletes by age, so restart this file's clock.
            else:
                partial.replace(self.path(digest))
                self._sync()
            return digest
        finally:
            partial.unlink(missing_ok=True)

    def _sync(self) -> None:
        folder = os.open(self.root, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

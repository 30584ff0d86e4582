"""A local folder of immutable files, each named by its digest."""

import hashlib
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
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
        with self.draft() as draft:
            fill(draft)
            return self.commit(draft)

    @contextmanager
    def draft(self) -> Iterator[IO[bytes]]:
        """A new file under a temporary name. Unless it is committed, it is deleted when the block ends."""
        self.root.mkdir(parents=True, exist_ok=True)
        draft = tempfile.NamedTemporaryFile(dir=self.root, prefix=".partial-", delete=False)  # noqa: SIM115
        try:
            with draft:
                yield draft
        finally:
            Path(draft.name).unlink(missing_ok=True)

    def commit(self, draft: IO[bytes]) -> str:
        """Give a draft its digest for a name, and return that."""
        draft.flush()
        os.fsync(draft.fileno())
        digest = digest_of(Path(draft.name))
        if self.path(digest).exists():
            self.path(digest).touch()  # Clean-up deletes by age, so restart this file's clock.
        else:
            Path(draft.name).replace(self.path(digest))
            self._sync()
        return digest

    def _sync(self) -> None:
        folder = os.open(self.root, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

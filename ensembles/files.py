"""A local folder of immutable files, each named by its digest."""

import errno
import hashlib
import os
import re
import shutil
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ensembles.errors import BuildError, quoted

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_HASH = re.compile(r"[0-9a-f]{30}")  # DVC names files by the fewest digits
RECHECK_SECONDS = 3600  # a failing disk changes a file without changing its times
RECENT_SECONDS = 2  # a file's times are coarse, so a second write this soon may leave them the same

_verdicts: dict[Path, tuple[object, bool]] = {}  # by file: its metadata when it was hashed, and the result


def is_digest(reference: str) -> bool:
    return DIGEST.fullmatch(reference) is not None


def natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sorts names as a person would, with fold2 before fold10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(parts)], name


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
                _check_link(path, folder)
                entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
                with path.open("rb") as source, archive.open(entry, "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target)


def _check_link(path: Path, folder: Path) -> None:
    """Refuse a link out of the folder, by which somebody else's model could take a private file with it.

    DVC, git-annex and Hugging Face link to files in their caches. Those are named by the hashes of their
    contents, so a link can name only one that its maker already has.
    """
    target = path.resolve()
    if not (target.is_relative_to(folder.resolve()) or _HASH.search(target.name)):
        problem = f"the link {quoted(path.name)} leads out of the folder; put a copy of the file in its place"
        raise PermissionError(errno.EACCES, problem, str(folder))


@dataclass(frozen=True)
class Files:
    root: Path

    def path(self, digest: str) -> Path:
        """The path at which to read this file. A subclass may fetch or check the file first."""
        return self.location(digest)

    def location(self, digest: str) -> Path:
        """Where this file is, or would be."""
        if not is_digest(digest):
            raise BuildError(
                f'{quoted(digest)} is not a digest. Upload the file, and use the "sha256:…" that it gets.',
                code="bad_file",
            )
        return self.root / digest.removeprefix("sha256:")

    def is_intact(self, digest: str) -> bool:
        """Whether the file exists and has this digest. It is hashed again if it was written, and hourly."""
        path = self.location(digest)
        try:
            found, now = path.stat(), time.time()
        except FileNotFoundError:
            return False
        stamp = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns, now // RECHECK_SECONDS
        checked, intact = _verdicts.get(path, (None, False))
        if checked != stamp:
            intact = _has_digest(path, digest)
            if now - found.st_ctime > RECENT_SECONDS:
                _verdicts[path] = stamp, intact
        return intact

    def is_damaged(self, digest: str) -> bool:
        return not self.is_intact(digest) and self.location(digest).exists()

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
        """Give a draft its digest for a name, and return that. A damaged file of that name is repaired."""
        draft.flush()
        os.fsync(draft.fileno())
        written = Path(draft.name)
        digest = digest_of(written)
        path = self.location(digest)
        if not path.exists():
            written.replace(path)
            self._sync()
        elif _has_digest(path, digest):
            path.touch()  # Clean-up deletes by age, so restart this file's clock.
        else:
            _overwrite(path, written)
        return digest

    def _sync(self) -> None:
        folder = os.open(self.root, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class CheckedFiles(Files):
    """Files that are refused, not read, if they do not have their digest."""

    def path(self, digest: str) -> Path:
        if self.is_damaged(digest):
            raise damaged_file(digest)
        return self.location(digest)


def damaged_file(digest: str) -> BuildError:
    return BuildError(
        f"The stored file {digest} is damaged. Upload it again, as `votary apply` does with all the files of "
        "a definition, or restore it from a backup.",
        code="damaged_file",
    )


def _has_digest(path: Path, digest: str) -> bool:
    try:
        return digest_of(path) == digest
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EIO):  # EIO is how a disk reports a bad sector
            return False
        raise


def _overwrite(damaged: Path, intact: Path) -> None:
    """Repair a file in place, so that processes which have mapped it see the right bytes too."""
    with intact.open("rb") as source, damaged.open("r+b") as target:
        shutil.copyfileobj(source, target, 1 << 20)
        target.truncate()
        os.fsync(target.fileno())

"""The content-addressed file store: a local folder, or any fsspec URL with a local cache in front.

Builds and uploads write to the local folder, and `publish` then makes a file available to every replica. A
file is named by its digest, which is checked before the file is used. It is rewritten only to repair it.
"""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ensembles.builds.manifest import Manifest
from ensembles.errors import BuildError, VotaryError
from ensembles.files import CheckedFiles, Files, damaged_file, is_digest
from votary.errors import UnavailableError, reporting_full_disk

# With botocore's default timeouts and retries, a change would hang for minutes during an outage.
S3_OPTIONS = {"config_kwargs": {"connect_timeout": 3, "read_timeout": 20, "retries": {"max_attempts": 0}}}


class StoredFiles:
    """Files in a folder that every worker can see."""

    def __init__(self, root: Path) -> None:
        self.local = Files(root.absolute())
        self.readable = CheckedFiles(self.local.root)  # what versions are opened from

    def fetch(self, digests: Iterable[str]) -> None:
        """Make sure that these files are intact in the local folder, downloading them if need be."""
        for digest in digests:
            if not self.readable.path(digest).exists():
                raise BuildError(
                    f"The store has no file {digest}. Upload it with POST /v1/files; "
                    "an upload that no version uses is kept for a day.",
                    code="unknown_file",
                )

    def lost(self, digests: Iterable[str]) -> set[str]:
        """Those of these files that `fetch` cannot get, because they are missing or damaged."""
        lost = set()
        for digest in digests:
            try:
                self.fetch([digest])
            except BuildError:
                lost.add(digest)
        return lost

    def is_damaged(self, manifest: Manifest) -> bool:
        """Whether a file that this version maps is damaged, and cannot be downloaded again right away.

        A missing file does no harm here, since a mapping outlives the file's name.
        """
        try:
            self.fetch(filter(self.local.is_damaged, built_files(manifest)))
        except VotaryError:
            return True
        return False

    def publish(self, digests: Iterable[str]) -> None:
        """Make sure that every replica can get an intact copy of these files."""
        self.fetch(digests)

    def add_marker(self, name: str) -> None:
        """Create an empty file of this name among the stored files."""
        with reporting_full_disk():
            self.local.root.mkdir(parents=True, exist_ok=True)
            (self.local.root / name).touch()

    def names(self) -> set[str]:
        return {path.name for path in self.local.root.glob("*")}

    def digests(self) -> set[str]:
        return _digests(self.names())

    def remove(self, digest: str) -> None:
        self.local.path(digest).unlink(missing_ok=True)

    def leftovers(self, needed: set[str]) -> list[Path]:
        """Local files that no replica depends on: interrupted writes, and unneeded cached copies."""
        return list(self.local.root.glob(".partial-*"))


class RemoteFiles(StoredFiles):
    """Files at an fsspec URL, such as an S3 bucket. The local folder is this replica's cache of them."""

    def __init__(self, url: str, cache: Path) -> None:
        import fsspec

        super().__init__(cache)
        self.readable = _LazyFiles(self.local.root, self)
        options = S3_OPTIONS if url.startswith("s3://") else {}
        try:
            self._remote, root = fsspec.url_to_fs(url, use_listings_cache=False, **options)
        except (ImportError, ValueError) as error:
            fix = "Install it with: pip install 'votary[s3]'" if options else "Give a folder or an s3:// URL."
            raise VotaryError(f"--files cannot be used ({error}). {fix}", code="bad_setting") from None
        self._root = root.rstrip("/")

    def publish(self, digests: Iterable[str]) -> None:
        for digest in digests:
            with _reporting_outage():
                with suppress(FileNotFoundError), self._remote.open(self._key(digest)) as source:
                    if f"sha256:{hashlib.file_digest(source, 'sha256').hexdigest()}" == digest:
                        continue
                self.fetch([digest])
                self._remote.put_file(str(self.local.path(digest)), self._key(digest))

    def download(self, digest: str) -> None:
        """Cache this file, if the store has it."""
        with _reporting_outage(), suppress(FileNotFoundError), self._remote.open(self._key(digest)) as source:
            if self.local.write(lambda out: shutil.copyfileobj(source, out, 1 << 22)) != digest:
                raise damaged_file(digest)

    def add_marker(self, name: str) -> None:
        with _reporting_outage():
            self._remote.pipe_file(f"{self._root}/{name}", b"")

    def names(self) -> set[str]:
        with _reporting_outage(), suppress(FileNotFoundError):
            return {Path(key).name for key in self._remote.ls(self._root, detail=False)}
        return set()

    def remove(self, digest: str) -> None:
        with _reporting_outage():
            self._remote.rm_file(self._key(digest))

    def leftovers(self, needed: set[str]) -> list[Path]:
        cached = _digests(super().names())
        return super().leftovers(needed) + [self.local.path(digest) for digest in cached - needed]

    def _key(self, digest: str) -> str:
        return f"{self._root}/{self.local.path(digest).name}"


@dataclass(frozen=True)
class _LazyFiles(CheckedFiles):
    """Downloads a file when its path is asked for: a compiled version never needs its large originals."""

    source: RemoteFiles

    def path(self, digest: str) -> Path:
        if not self.is_intact(digest):
            self.source.download(digest)
        return super().path(digest)


def built_files(manifest: Manifest) -> set[str]:
    """The files that a build wrote. Workers map them for as long as they serve the version."""
    return {manifest["ensemble"], *manifest["parts"].values()}


def open_files(url: str, cache: Path) -> StoredFiles:
    location = url.removeprefix("file://")
    return RemoteFiles(url, cache) if "://" in location else StoredFiles(Path(location))


def _digests(names: Iterable[str]) -> set[str]:
    return set(filter(is_digest, (f"sha256:{name}" for name in names)))


@contextmanager
def _reporting_outage() -> Iterator[None]:
    try:
        with reporting_full_disk():
            yield
    except VotaryError:
        raise
    except Exception as error:  # each of fsspec's back ends raises its own library's errors
        raise UnavailableError(
            f"The file store is not available ({type(error).__name__}: {error}). "
            "Predictions go on; try again once it is back.",
            code="files_unavailable",
        ) from error

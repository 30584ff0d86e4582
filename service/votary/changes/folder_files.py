"""Reads a definition in the models folder, and tells whether its files changed or are still being written."""

import fcntl
import hashlib
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ensembles.bundle_file import SUFFIX, is_bundle, split_reference
from ensembles.definition.model import Definition
from ensembles.definition.yaml_file import SUFFIXES, read_definition
from ensembles.errors import DefinitionError, VotaryError
from ensembles.model_registry import refuse_address

SETTLE_SECONDS = 1.0  # debouncing: files are applied only after this long without a write


@dataclass(frozen=True)
class DefinitionSnapshot:
    """What a definition's file said when it was read, or why it could not be read."""

    paths: list[Path]  # NAME.yaml, NAME.yml or NAME.votary. Having two is an error.
    stamp: str  # the sizes and times of `paths`, taken before they were read
    definition: Definition | VotaryError

    @classmethod
    def read(cls, paths: list[Path], last: "DefinitionSnapshot | None" = None) -> "DefinitionSnapshot":
        """Read the definition, or return the `last` snapshot if its file has not changed."""
        stamp = _stamp(paths)
        if last and last.stamp == stamp and last._is_self_contained():
            return last
        try:
            if len(paths) > 1:
                raise DefinitionError(f"Both {paths[0].name} and {paths[1].name} define it. Remove one.")
            return cls(paths, stamp, read_definition(paths[0], refuse_address))
        except VotaryError as error:
            return cls(paths, stamp, error)
        except OSError as error:
            return cls(paths, stamp, unreadable(error))

    def signature(self) -> str:
        """A hash that changes with the definition or any of its files. It reads only their metadata."""
        content = self.definition.to_json() if isinstance(self.definition, Definition) else self.definition
        return hashlib.sha256(f"{content}{self.stamp}{_stamp(self._files())}".encode()).hexdigest()

    def writes(self) -> dict[str, tuple[int, int] | None]:
        """Each file's size and time of last write, or None if it is missing. A chmod changes neither."""
        writes: dict[str, tuple[int, int] | None] = dict.fromkeys(map(str, self._files()))
        for path in writes:
            with suppress(OSError):
                found = Path(path).stat()
                writes[path] = found.st_size, found.st_mtime_ns
        return writes

    def has_settled(self) -> bool:
        """Whether no file was written lately. It goes by ctime, because a copy can preserve mtime."""
        with suppress(OSError):
            return all(path.stat().st_ctime < time.time() - SETTLE_SECONDS for path in self._files())
        return False

    def is_being_written(self) -> bool:
        return any(map(_has_writer, self._files()))

    def _files(self) -> list[Path]:
        named = map(Path, self.definition.files() if isinstance(self.definition, Definition) else ())
        return self.paths + [file for path in named for file in _files_under(path)]

    def _is_self_contained(self) -> bool:
        """Whether the definition is valid, and neither another file nor a pattern could change it."""
        definition = self.definition
        if not isinstance(definition, Definition):
            return False
        return is_bundle(self.paths[0]) or not any(
            isinstance(member, Definition) or member.folds or split_reference(member.path)[0]
            for member in definition.members.values()
        )


def find_definitions(folder: Path) -> dict[str, list[Path]]:
    """The YAML files and bundles in the folder, by the name of the ensemble that they define."""
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in (*SUFFIXES, SUFFIX):
            found.setdefault(path.stem, []).append(path)
    return found


def unreadable(error: OSError) -> DefinitionError:
    return DefinitionError(f"{error.filename} cannot be read: {error.strerror}.", code="bad_file")


def _files_under(path: Path) -> list[Path]:
    return sorted(filter(os.path.isfile, path.rglob("*"))) if os.path.isdir(path) else [path]  # noqa: PTH112


def _stamp(paths: list[Path]) -> str:
    stamps = []
    for path in paths:
        with suppress(OSError):
            found = path.stat()
            stamps.append((path.name, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return str(stamps)


def _has_writer(path: Path) -> bool:
    """Whether a program has this file open for writing, in which case Linux refuses a read lease on it.

    Waiting for writes to stop is not enough, since a stalled copy of a table can look complete.
    """
    if sys.platform != "linux" or not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with path.open("rb") as file:
            # Linux signals us if a writer opens the file during the lease. SIGIO, the default, would kill us.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError) and _is_local(path)
    return False


def _is_local(path: Path) -> bool:
    """Whether the file is on a local disk. A network file system may refuse a lease with no writer."""
    import psutil

    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    kind = max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    return not kind.startswith(("nfs", "cifs", "smb"))

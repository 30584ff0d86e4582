"""A definition in the models folder, and whether its files have changed or are still being written."""

import fcntl
import hashlib
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ensembles.definition.model import Definition
from ensembles.definition.yaml_file import read_definition
from ensembles.errors import DefinitionError, VotaryError

SETTLE = 1.0  # seconds without a write


@dataclass(frozen=True)
class Source:
    """One look at a definition: what it says, or why it cannot be read."""

    paths: list[Path]  # more than one is a mistake
    stamp: str  # of `paths`, from before they were read
    definition: Definition | VotaryError

    @classmethod
    def read(cls, paths: list[Path], last: "Source | None" = None) -> "Source":
        stamp = _stamp(paths)
        if last and last.stamp == stamp and last._stands_alone():
            return last
        try:
            if len(paths) > 1:
                raise DefinitionError(f"Both {paths[0].name} and {paths[1].name} define it. Remove one.")
            return cls(paths, stamp, read_definition(paths[0]))
        except VotaryError as error:
            return cls(paths, stamp, error)
        except OSError as error:
            return cls(paths, stamp, unreadable(error))

    def signature(self) -> str:
        """Changes whenever the definition or one of its files does, without reading the files."""
        said = self.definition.to_json() if isinstance(self.definition, Definition) else self.definition
        return hashlib.sha256(f"{said}{self.stamp}{_stamp(self._files())}".encode()).hexdigest()

    def is_old(self) -> bool:
        """Whether nothing was written lately. Copying can keep a file's mtime, but never its ctime."""
        with suppress(OSError):
            return all(path.stat().st_ctime < time.time() - SETTLE for path in self._files())
        return False

    def is_being_written(self) -> bool:
        return any(map(_has_writer, self._files()))

    def _files(self) -> list[Path]:
        named = map(Path, self.definition.files() if isinstance(self.definition, Definition) else ())
        return self.paths + [file for path in named for file in _within(path)]

    def _stands_alone(self) -> bool:
        """Whether no other file had a say in the definition, as a nested one may have."""
        definition = self.definition
        return isinstance(definition, Definition) and not any(
            isinstance(member, Definition) for member in definition.members.values()
        )


def find_definitions(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in (".yaml", ".yml"):
            found.setdefault(path.stem, []).append(path)
    return found


def unreadable(error: OSError) -> DefinitionError:
    return DefinitionError(f"{error.filename} cannot be read: {error.strerror}.", code="bad_file")


def _within(path: Path) -> list[Path]:
    return sorted(filter(os.path.isfile, path.rglob("*"))) if os.path.isdir(path) else [path]  # noqa: PTH112


def _stamp(paths: list[Path]) -> str:
    stamps = []
    for path in paths:
        with suppress(OSError):
            found = path.stat()
            stamps.append((path.name, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return str(stamps)


def _has_writer(path: Path) -> bool:
    """A stalled copy of a table or a definition can look whole. Linux tells: it refuses a read lease."""
    if sys.platform != "linux" or not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with path.open("rb") as file:
            # A writer that comes during the lease is announced by a signal, and the default one is fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError) and _is_local(path)
    return False


def _is_local(path: Path) -> bool:
    """Network file systems refuse leases for reasons of their own."""
    import psutil

    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    kind = max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    return not kind.startswith(("nfs", "cifs", "smb"))

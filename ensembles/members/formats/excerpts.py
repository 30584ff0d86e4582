"""What a model's file shows without being loaded, so that none of its code runs."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Self

from ensembles.members.formats.origins import Origin, boosters_in, scikit_learn_in
from ensembles.members.formats.pickles import decompressed

# A pickle names its classes before their arrays, and XGBoost writes its settings after its trees.
HEAD_BYTES, TAIL_BYTES = 32 << 20, 1 << 16

# How a class's module is written by pickle's protocols 4 and up, by the earlier ones, and by skops.
_MODULE = (
    rb'(?s)\x8c.(\w+)[\w.]*\x94(?:\x8c.[\w.]+\x94|h.)\x93|c(\w{3,})[\w.]*\n\w{3,}\n|"__module__": "(\w+)'
)


@dataclass(frozen=True)
class Excerpt:
    """The uncompressed start and end of a file, or of each file in an archive."""

    content: bytes

    @classmethod
    def of(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(_excerpt(file))

    def mentions(self, *patterns: str) -> bool:
        return any(map(self._matches, patterns))

    @cached_property
    def _matches(self) -> Callable[[str], bool]:
        """Each of a forest's learners asks the same of its file."""
        content = self.content
        return cache(lambda pattern: re.search(pattern.encode(), content) is not None)

    @cached_property
    def origins(self) -> dict[str, Origin]:
        return {each.library: each for each in (*scikit_learn_in(self.content), *boosters_in(self.content))}

    @cached_property
    def packages(self) -> set[str]:
        """The top-level packages whose classes and functions it names."""
        return {b"".join(found).decode() for found in re.findall(_MODULE, self.content)}


def _excerpt(file: IO[bytes], depth: int = 0) -> bytes:
    is_archive = file.read(4) == b"PK\x03\x04"
    file.seek(0)
    if is_archive and depth < 2:  # an MLflow folder may hold a skops file
        with zipfile.ZipFile(file) as archive:
            names = (name for name in archive.namelist() if not name.endswith((".npy", ".npz")))
            return b"\n".join(_excerpt(archive.open(name), depth + 1) for name in names)
    plain = decompressed(file)
    head = plain.read(HEAD_BYTES)
    if len(head) < HEAD_BYTES or plain is not file:  # a compressed pickle's end would cost reading all of it
        return head
    file.seek(-TAIL_BYTES, 2)
    return head + file.read()

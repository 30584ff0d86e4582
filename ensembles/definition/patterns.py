"""Patterns in `folds`, such as folds/lgb*.txt, which stand for the files that they match."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from ensembles.errors import DefinitionError
from ensembles.files import is_digest, natural_key
from ensembles.model_registry import is_address

MAX_MATCHES = 1000


def matching_files(patterns: Iterable[str], folder: Path) -> list[str]:
    """Each pattern's files in natural order. They stay relative to `folder`, if the pattern was."""
    return [file for pattern in patterns for file in _matches(pattern, folder)]


def _matches(pattern: str, folder: Path) -> list[str]:
    is_plain = is_digest(pattern) or is_address(pattern) or not re.search(r"[*?\[]", pattern)
    if is_plain or os.path.lexists(folder / pattern):
        return [pattern]
    found = list(islice(glob.iglob(pattern, root_dir=folder), MAX_MATCHES + 1))  # noqa: PTH207
    if not 0 < len(found) <= MAX_MATCHES:
        count = f"over {MAX_MATCHES:,} files" if found else "no file"
        raise DefinitionError(
            f"`folds: {pattern}` matches {count} in {folder}. Give a pattern for the fold models' files.",
            code="missing_file",
        )
    return sorted(found, key=natural_key)

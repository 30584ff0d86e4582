"""The limits on a stored file's header, which bound the work of `stored.read`."""

import json
from pathlib import Path

from ensembles.flaws import require
from ensembles.stored import ALIGNMENT, MAGIC

MAX_HEADER_BYTES = 64 << 20


def audit_header(path: Path) -> None:
    with path.open("rb") as file:
        require(file.read(len(MAGIC)) == MAGIC, "one of its files is not in Votary's format")
        length = int.from_bytes(file.read(8), "little")
        require(
            length <= MAX_HEADER_BYTES, f"one of its files has a header above {MAX_HEADER_BYTES >> 20} MiB"
        )
        end, size = file.tell() + length, path.stat().st_size
        require(end <= size, "one of its files is cut short")
        header = json.loads(file.read(length), parse_int=_integer)
    for count in header["sizes"]:
        require(type(count) is int and count >= 0, "an array has no size")
        end += -end % ALIGNMENT + count
    require(
        end == size, f"one of its files is {'cut short' if end > size else 'longer than its header says'}"
    )


def _integer(text: str) -> int:
    """Longer integers can be chosen to have equal hashes, and a dict of those takes quadratic time."""
    require(len(text) <= 20, "a number has more than 20 digits")
    return int(text)

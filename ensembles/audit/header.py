"""Checks a stored file's framing and limits, so that `stored.read` does work in proportion to its size."""

import json
import re
from pathlib import Path
from typing import Any

from ensembles.flaws import require
from ensembles.stored import ALIGNMENT, MAGIC

MAX_HEADER_BYTES = 64 << 20
MAX_DIGITS = 300
MAX_LONG_INTEGERS = 2000

_NUMBERS = re.compile(r"[<>|][biuf][1248]")


def audit_header(path: Path) -> None:
    with path.open("rb") as file:
        require(file.read(len(MAGIC)) == MAGIC, "one of its files is not in Votary's format")
        length = int.from_bytes(file.read(8), "little")
        require(length <= MAX_HEADER_BYTES, f"a file has a header above {MAX_HEADER_BYTES >> 20} MiB")
        end, size = file.tell() + length, path.stat().st_size
        require(end <= size, "one of its files is cut short")
        hooks = _Hooks()
        header = json.loads(file.read(length), parse_int=hooks.integer, object_hook=hooks.object)
    for nbytes in header["sizes"]:
        require(type(nbytes) is int and nbytes >= 0, "an array has no size")
        end += -end % ALIGNMENT + nbytes
    require(end <= size, "one of its files is cut short")
    require(end == size, "one of its files is longer than its header says")


class _Hooks:
    """Sees each integer and object of one header as it is parsed."""

    def __init__(self) -> None:
        self._long_integers = 0
        self._arrays: set[int] = set()

    def integer(self, text: str) -> int:
        # Integers beyond 64 bits can be given equal hashes, and a dict of such labels takes quadratic time.
        if len(text) > 20:
            self._long_integers += 1
            require(len(text.lstrip("-")) <= MAX_DIGITS, f"an integer has more than {MAX_DIGITS} digits")
            flaw = f"more than {MAX_LONG_INTEGERS:,} integers have over 20 digits"
            require(self._long_integers <= MAX_LONG_INTEGERS, flaw)
        return int(text)

    def object(self, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("$") == "array":
            # An array that is named twice would cost time and memory twice, and take its space once.
            require(fields["index"] >= 0 and fields["index"] not in self._arrays, "its arrays overlap")
            self._arrays.add(fields["index"])
            require(_NUMBERS.fullmatch(fields["dtype"]), "an array does not hold numbers")
        elif fields.get("$") == "dict":
            items = fields["items"]
            pairs = type(items) is list and all(type(item) is list and type(item[0]) is str for item in items)
            require(pairs, "a mapping has keys that are not text")
        return fields

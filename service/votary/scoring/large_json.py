"""Parses JSON of any size. A long array is cut into pieces, and each is parsed only when it is needed.

Parsed whole, a large body would hold the GIL against every other request, and would take many times its size
in memory before any limit could be checked.

Plain rows are not parsed into objects at all, but decoded from their text into a Table.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.engine.kernels.json_cuts import find_cuts
from ensembles.errors import LimitError
from ensembles.tables.json_rows import read_json_rows
from votary.errors import BadRequestError
from votary.scoring.request import Chunk

PIECE = 512 * 1024  # bytes that are parsed at a time
MAX_DEPTH = 16
MAX_VALUE = 4 * 2**20  # bytes in one row, or in a long object without its long arrays
SHORT = 128  # no value up to this size is left unparsed

_decode = msgspec.json.Decoder().decode
_KEY = re.compile(rb'\s*("(?:[^"\\]|\\.)*+")\s*:')
_SPACE = re.compile(rb"\s*")
_SPACES = b" \t\r\n"
_BRACKETS = (b"[]", b"{}")


def parse(body: Chunk) -> Any:
    """The value of a body. If it is over `PIECE` bytes of UTF-8, the long arrays in it are `LongList`s."""
    if len(body) <= PIECE:
        return _loads(body)
    text, mark = memoryview(body), len(codecs.BOM_UTF8)
    text = _stripped(text[mark:] if bytes(text[:mark]) == codecs.BOM_UTF8 else text)
    if _outer_bytes(text) in _BRACKETS:
        return _LazyParser().parse(text)
    if len(text) > MAX_VALUE:
        raise _malformed(f"a body of over {MAX_VALUE:,} bytes must be a whole object or array, in UTF-8")
    return _loads(body)


def parse_with_rows(body: Chunk, schema: Schema, keys: Iterable[str]) -> Any:
    """As `parse`. But if the body's only array is plain rows under one of `keys`, it comes as `PlainRows`."""
    if len(body) > PIECE:
        return parse(body)
    body = body if type(body) is bytes else bytes(body)
    if 0 < (start := body.find(b"[") + 1) < (stop := body.rfind(b"]")):
        table = read_json_rows(schema, body, start, stop)
        try:
            # With the rows left out, no other array remains, so an empty one shows where they were.
            if table is not None and type(value := _decode(body[:start] + body[stop:])) is dict:
                for key in keys:
                    if type(value.get(key)) is list:
                        value[key] = PlainRows(table, body, start, stop)
                        return value
        except (ValueError, RecursionError):
            pass
    return parse(body)


class PlainRows(msgspec.Struct, gc=False):
    """Rows that have been decoded from `text[start:stop]`."""

    table: Table
    text: Chunk
    start: int
    stop: int

    def parsed(self) -> list[Any]:
        """The rows as objects or lists, which also have the columns that are no inputs."""
        return _elements(memoryview(self.text)[self.start : self.stop])


class LongList:
    """A JSON array whose length is known, and whose elements are not yet parsed."""

    def __init__(self, text: memoryview) -> None:
        self._text = text
        self._cuts = _cut(text, PIECE, 2 * len(text) // PIECE + 4)
        self.starts = [count for _, count in self._cuts[:-1]]  # the index of each piece's first element

    def __len__(self) -> int:
        return self._cuts[-1][1]

    def __iter__(self) -> Iterator[Any]:
        """The elements. One that is itself a long array comes as a `LongList`."""
        for number, (before, after) in enumerate(pairwise(self._cuts)):
            if after[1] - before[1] == 1:
                yield _LazyParser().parse(self._text[before[0] + 1 : after[0]])
            else:
                yield from self.piece(number)

    def piece(self, number: int) -> list[Any]:
        return _elements(self._piece_text(number))

    def plain_piece(self, number: int, schema: Schema) -> PlainRows | None:
        """None unless the piece is plain rows."""
        text = self._piece_text(number)
        table = read_json_rows(schema, text, 0, len(text))
        return None if table is None else PlainRows(table, text, 0, len(text))

    def _piece_text(self, number: int) -> memoryview:
        text = self._text[self._cuts[number][0] + 1 : self._cuts[number + 1][0]]
        if len(text) > MAX_VALUE:
            raise _too_long()
        return text


Array = list[Any] | LongList
ARRAYS = (list, LongList)
ROWS = (PlainRows, *ARRAYS)


def _elements(text: memoryview) -> list[Any]:
    elements: list[Any] = _loads(b"".join((b"[", text, b"]")))
    if not elements:
        raise _malformed("an element is missing")
    return elements


def _loads(text: Chunk) -> Any:
    try:
        try:
            return _decode(text)
        except ValueError:
            # msgspec is strict. `json` is slower, but reads what real clients send, such as a bare NaN.
            return json.loads(bytes(text))
    except RecursionError:
        raise _too_deep() from None
    except json.JSONDecodeError as error:
        near = error.doc[error.pos : error.pos + 20]
        raise _malformed(f"{error.msg.lower()} {f'before {near!a}' if near else 'at its end'}") from None
    except UnicodeDecodeError:
        raise _malformed("it is not UTF-8") from None
    except ValueError:
        raise _malformed("a number has too many digits") from None


class _LazyParser:
    """Parses a value except for its long arrays, and refuses to parse over `MAX_VALUE` bytes in all."""

    def __init__(self) -> None:
        self._left = MAX_VALUE

    def parse(self, text: memoryview, siblings: int = 1) -> Any:
        """The values of one object divide `PIECE` among them, so many middling arrays stay lazy too."""
        if len(text) > max(PIECE // siblings, SHORT):
            text = _stripped(text)
            ends = _outer_bytes(text)
            if ends in _BRACKETS and not _SPACE.fullmatch(text[1:-1]):
                self._spend(SHORT)
                return LongList(text) if ends == b"[]" else self._object(text)
            if ends[:1] in (b"[", b"{") and ends not in _BRACKETS:
                raise _malformed("its brackets do not match")
        self._spend(len(text))
        return _loads(text)

    def _object(self, text: memoryview) -> dict[str, Any]:
        found = {}
        cuts = _cut(text, 0, MAX_VALUE // SHORT)
        for (start, _), (stop, _) in pairwise(cuts):
            if not (key := _KEY.match(text, start + 1, stop)):
                raise _malformed("a key in double quotes is missing")
            self._spend(len(key[1]))
            found[_loads(key[1])] = self.parse(text[key.end() : stop], len(cuts))
        return found

    def _spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise _too_long()


def _outer_bytes(text: memoryview) -> bytes:
    return bytes(text[:1]) + bytes(text[-1:])


def _stripped(text: memoryview) -> memoryview:
    while len(text) and text[-1] in _SPACES:
        tail = bytes(text[-4096:])
        text = text[: len(text) - len(tail) + len(tail.rstrip(_SPACES))]
    return text[space.end() :] if (space := _SPACE.match(text)) else text


def _cut(text: memoryview, every: int, max_cuts: int) -> list[list[int]]:
    """Where to cut an array or object into pieces of about `every` bytes, from its first bracket to its last.

    Each cut is the offset of a bracket or a top-level comma, and the count of elements before it.
    """
    cuts = np.empty((max_cuts, 2), np.int64)
    found, depth = find_cuts(np.frombuffer(text, np.uint8), every, cuts)
    if depth > MAX_DEPTH:
        raise _too_deep()
    if found < 0:
        raise _too_long()
    if not found:
        raise _malformed("its brackets do not match")
    return [[0, 0], *cuts[:found].tolist()]


def _malformed(cause: str) -> BadRequestError:
    return BadRequestError(
        f"The body is not JSON: {cause}. Mend it, or name its format in Content-Type.", code="bad_json"
    )


def _too_deep() -> LimitError:
    return LimitError(f"The JSON is nested more than {MAX_DEPTH} deep. Send flat rows.", code="too_deep")


def _too_long() -> LimitError:
    return LimitError(f"A row or a value takes over {MAX_VALUE:,} bytes. Leave out what no member uses.")

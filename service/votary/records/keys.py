"""The hashes that stand for ids, units and classes in the logs. They are part of the stored format."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.data.table import Floats

Keys = NDArray[np.uint64]

ROW_STEP = np.uint64(0x9E3779B97F4A7C15)  # It is odd, so no two rows of one id share a key.

_SIP_CONSTANTS = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").astype(np.uint64)
_IN_CACHE = 16_384  # keys

_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
# This leaves out 1.000 and 1,000, which may be a thousand.
_WHOLE_DECIMAL = re.compile(r"(?!-?[1-9][0-9]{0,2}[.,]000$)(-?(?:0|[1-9][0-9]*))[.,]0+")
# R writes 1e+05 and Java 1.2345678E7. An id such as 1e5 or 12e34 is more likely hexadecimal.
_SCIENTIFIC = re.compile(r"-?[1-9](\.[0-9]+[eE]\+?|[eE]\+)(0?[0-9]|10)")  # Excel rounds from 1E+11 up.
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_FORMULA_SIGNS = "-+=@＝＋－＠"
# The apostrophes that Votary's own CSV adds, so that a spreadsheet takes no text for a formula.
_FORMULA_ESCAPE = re.compile(rf"^'(?=[{_FORMULA_SIGNS}\s])|([;\t]\s*)'(?=[-+=@])")
_DATE_WORD = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}+|[ap]m"
# What a spreadsheet may read as a number, a date, a time or a boolean. Only short integers survive that.
_REWRITTEN = re.compile(
    rf"(?!(0|-?[1-9][0-9]{{0,10}})$)(?=.*[0-9])([-+0-9 .,:/%$€£()etz]|{_DATE_WORD})++|true|false",
    re.IGNORECASE,
)


def digests(texts: Iterable[str], salt: str = "") -> Keys:
    """The first 8 bytes of SHA-256(salt, a zero byte, text) for each text."""
    sha256, prefix = hashlib.sha256, f"{salt}\0".encode()
    joined = b"".join([sha256(prefix + text.encode("utf-8", "surrogatepass")).digest() for text in texts])
    return np.frombuffer(joined, ">u8")[::4].astype(np.uint64)


def normalise_id(text: str) -> str:
    """Strip an id and compose its accents, since a spreadsheet or another system may change either unseen."""
    return unicodedata.normalize("NFC", text.strip())


def for_spreadsheets(text: str) -> str:
    """An id with an apostrophe in front if a spreadsheet would rewrite it, as it does 007 to 7."""
    return f"'{text}" if _REWRITTEN.fullmatch(normalise_id(text)) else text


def other_spelling(text: str) -> str | None:
    """How a normalised id may have been written before or after a table changed it, if there is such a way.

    Readers try this only for an id that no prediction has, so two predictions' ids are never merged.
    """
    if not text:
        return None
    if text[0] in "-0123456789":
        if _INTEGER.fullmatch(text):
            return f"{text}.0"
        if found := _WHOLE_DECIMAL.fullmatch(text):
            return found[1]
        if _SCIENTIFIC.fullmatch(text):
            return str(int(number)) if (number := Decimal(text)) == int(number) else None
    if len(text) == 36 and _UUID.fullmatch(text):
        return text.upper() if text.islower() else text.lower()
    if text[0] == "'" and _REWRITTEN.fullmatch(text[1:]):
        return normalise_id(text[1:])
    if "'" in text and (unescaped := _FORMULA_ESCAPE.sub(r"\1", text)) != text:
        return normalise_id(unescaped)
    return f"'{text}" if text[0] in _FORMULA_SIGNS else None


def alias_keys(ids: Sequence[str], rows: Sequence[int]) -> Keys:
    """The `row_keys` of the ids' other spellings, or 0 for an id that has none."""
    others = [other_spelling(normalise_id(text)) for text in ids]
    places = [place for place, other in enumerate(others) if other]
    keys = np.zeros(len(ids), np.uint64)
    keys[places] = row_keys(list(filter(None, others)), [rows[place] for place in places])
    return keys


def row_keys(ids: Sequence[str], rows: Sequence[int] | int) -> Keys:
    """The keys that join feedback to predictions, from each one's id and its row under that id."""
    # Text in ASCII has no accents to compose, and one test for all of it is far quicker.
    return (
        digests(map(str.strip if "".join(ids).isascii() else normalise_id, ids))
        + np.asarray(rows, np.uint64) * ROW_STEP
    )


def salted(keys: Keys, salt: bytes) -> Keys:
    """SipHash-1-3 of each key's 8 bytes under a salt of 16.

    Feedback is hashed once for all its readers, so this starts from the key and not from the id.
    """
    start = _SIP_CONSTANTS ^ np.frombuffer(salt * 2, "<u8")
    hashes = np.empty(len(keys), np.uint64)
    for at in range(0, len(keys), _IN_CACHE):
        words = keys[at : at + _IN_CACHE]
        state = start[:, None].repeat(len(words), axis=1)
        for word in (words, np.uint64(8 << 56)):  # The last word holds the message's length.
            state[3] ^= word
            _sip_round(*state)
            state[0] ^= word
        state[2] ^= np.uint64(0xFF)
        for _ in range(3):
            _sip_round(*state)
        hashes[at : at + _IN_CACHE] = np.bitwise_xor.reduce(state)
    return hashes


def _sip_round(v0: Keys, v1: Keys, v2: Keys, v3: Keys) -> None:
    for added, turned, bits in ((v0, v1, 13), (v2, v3, 16), (v0, v3, 21), (v2, v1, 17)):
        added += turned
        _rotate(turned, bits)
        turned ^= added
        if turned is v1:
            _rotate(added, 32)


def _rotate(words: Keys, bits: int) -> None:
    high = words >> np.uint64(64 - bits)
    words <<= np.uint64(bits)
    words |= high


def class_hashes(classes: Sequence[Label]) -> Floats:
    """The number that stands for each class in the log of labels. An index could differ between versions."""
    return (digests(map(json.dumps, classes)) >> np.uint64(11)).astype(np.float64)

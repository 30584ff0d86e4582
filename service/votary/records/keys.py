"""The hashes that stand for ids, units and classes in the logs. They are part of the stored format."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.data.table import Floats

Keys = NDArray[np.uint64]

ROW_STEP = np.uint64(0x9E3779B97F4A7C15)  # It is odd, so no two rows of one id share a key.


def digests(texts: Iterable[str], salt: str = "") -> Keys:
    """The first 8 bytes of SHA-256(salt, a zero byte, text) for each text."""
    sha256, prefix = hashlib.sha256, f"{salt}\0".encode()
    joined = b"".join([sha256(prefix + text.encode(errors="surrogatepass")).digest() for text in texts])
    return np.frombuffer(joined, ">u8")[::4].astype(np.uint64)


def normalise_id(text: str) -> str:
    """Strip an id and compose its accents, since a spreadsheet or another system may change either unseen."""
    return unicodedata.normalize("NFC", text.strip())


def row_keys(ids: Sequence[str], rows: Sequence[int]) -> Keys:
    """The keys that join feedback to predictions, from each one's id and its row under that id."""
    return digests(map(normalise_id, ids)) + np.asarray(rows, np.uint64) * ROW_STEP


def class_hashes(classes: Sequence[Label]) -> Floats:
    """The number that stands for each class in the log of labels. An index could differ between versions."""
    return (digests(map(json.dumps, classes)) >> np.uint64(11)).astype(np.float64)

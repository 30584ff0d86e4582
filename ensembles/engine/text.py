"""`Terms` counts the known words or n-grams of a text, and `TfIdf` weighs those counts. Both stay sparse."""

import functools
import re
import sys
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ensembles.engine import cache
from ensembles.engine.flow import Column, Csr, Matrix, Texts
from ensembles.engine.kernels import text as kernels
from ensembles.engine.refusals import refusal
from ensembles.engine.shapes import require_fit
from ensembles.engine.step import Step
from ensembles.stored import stored

# The patterns that mean every whole word of at least so many characters, which the kernel finds by itself.
_SHORTEST = {r"\b\w\w+\b": 2, r"\w\w+": 2, r"\w{2,}": 2, r"\b\w+\b": 1, r"\w+": 1, r"\w{1,}": 1}
_SPACES = re.compile(r"\s\s+")
_ONE_EACH = np.empty(0, dtype=np.int64)


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)


@functools.cache
def _word_characters() -> NDArray[np.bool_]:
    r"""For each code point, whether `\w` matches it."""
    table = np.char.isalnum(np.arange(sys.maxunicode + 1, dtype=np.uint32).view("U1"))
    table[ord("_")] = True
    return table


def _index(letters: NDArray[np.uint32], edges: NDArray[np.int64]) -> NDArray[np.int64]:
    slots = np.zeros(2 << len(edges).bit_length(), dtype=np.int64)
    kernels.index_terms(letters, edges, slots)
    return slots


def _lengths(items: list[Any]) -> NDArray[np.int64]:
    return np.fromiter(map(len, items), np.int64, len(items))


def _without_accents(text: str, keep: str) -> str:
    if text.isascii():
        return text
    apart = unicodedata.normalize("NFKD", text)
    return "".join(filter(str.isascii if keep == "ascii" else lambda c: not unicodedata.combining(c), apart))


@stored("engine.terms")
@dataclass(frozen=True, eq=False)
class Terms(Step):
    """Term t is `letters[edges[t]:edges[t + 1]]`. It counts in column `places[t]`, unless that is -1.

    `stops`, unless empty, marks the terms that are stop words. The options are those of CountVectorizer.
    """

    column: Column
    letters: NDArray[np.uint32]
    edges: NDArray[np.int64]
    places: NDArray[np.int32]
    stops: NDArray[np.bool_]
    width: int
    analyzer: Literal["word", "char", "char_wb"]
    pattern: str
    lengths: tuple[int, int]
    lowercase: bool
    accents: str | None
    binary: bool

    @cached_property
    def _plan(self) -> tuple[Callable[[str], list[str]] | None, tuple[Any, ...]]:
        """What cuts a text into pieces, if it is more than one, and the kernel's arguments."""
        require_fit(self.places.max() < self.width and 0 < self.lengths[0] <= self.lengths[1])
        split: Callable[[str], list[str]] | None = None
        shortest = _SHORTEST.get(self.pattern.removeprefix("(?u)"), 0)
        if self.analyzer == "char_wb":
            form, split = kernels.PADDED, lambda text: [f" {word} " for word in text.split()]
        elif self.analyzer == "char":
            form = kernels.CHARACTERS
        elif shortest:
            form = kernels.WORDS
        else:
            form, split = kernels.TOKEN, re.compile(self.pattern).findall
        vocabulary = self.letters, self.edges, cache.layout(_index, self.letters, self.edges)
        return split, (
            form,
            _word_characters(),
            shortest,
            *self.lengths,
            *vocabulary,
            self.places,
            self.stops,
        )

    def _prepared(self, x: Texts) -> list[str]:
        texts = x.column(0, self.column.categories)
        if None in texts:
            raise refusal(np.nan, texts.index(None), self.column.origin)
        if self.lowercase:
            texts = list(map(str.lower, texts))
        if self.accents:
            texts = [_without_accents(text, self.accents) for text in texts]
        return [_SPACES.sub(" ", text) for text in texts] if self.analyzer == "char" else texts

    def run(self, x: Texts) -> Csr:
        split, arguments = self._plan
        pieces, rows = self._prepared(x), _ONE_EACH
        starts = np.empty(len(pieces) + 1, dtype=np.int64)
        if split is not None:
            cut = list(map(split, pieces))
            pieces, rows = list(chain.from_iterable(cut)), _lengths(cut)
        text = code_points("".join(pieces))
        runs = (len(text) + len(pieces)) * (self.lengths[1] - self.lengths[0] + 1)
        room = min(runs, (len(starts) - 1) * self.width)
        columns, values = np.empty(room, dtype=np.int32), np.empty(room)
        arguments = text, _lengths(pieces), rows, *arguments, starts, columns, values
        count = kernels.count_terms(*arguments)
        return Csr(starts, columns[:count], np.ones(count) if self.binary else values[:count], self.width)

    @property
    def cost(self) -> float:
        return (300.0 if self.analyzer == "word" else 2000.0) * (self.lengths[1] - self.lengths[0] + 2)


@stored("engine.tf_idf")
@dataclass(frozen=True, eq=False)
class TfIdf(Step):
    """Counts, or 1 + their logarithms, times `idf` unless that is empty, over each row's `norm`."""

    sublinear: bool
    idf: Matrix
    norm: str | None
    dtype: str

    def run(self, x: Csr) -> Csr:
        require_fit(len(self.idf) in (0, x.width))
        values, out = x.values, np.empty(len(x.values))
        if self.sublinear:
            with np.errstate(all="ignore"):
                values = (np.log(values.astype(self.dtype)) + 1).astype(np.float64)
        norm = kernels.L2 if self.norm == "l2" else kernels.L1 if self.norm else kernels.NONE
        kernels.weigh_terms(x.starts, x.columns, values, self.idf, norm, self.dtype == "float32", out)
        return Csr(x.starts, x.columns, out, x.width)

    @property
    def cost(self) -> float:
        return 50.0

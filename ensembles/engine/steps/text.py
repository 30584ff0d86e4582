"""`TermCounts` counts a text's words or n-grams, and `TfIdf` weights the counts. Both give sparse rows."""

import functools
import re
import sys
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ensembles.engine import cache
from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Csr, FlowColumn, Matrix, TextMatrix
from ensembles.engine.input_errors import input_error
from ensembles.engine.kernels import text as kernels
from ensembles.engine.step import Step, require_consistent
from ensembles.engine.token_patterns import audit_pattern
from ensembles.flaws import require, require_float_type, require_offsets, require_shape, require_within
from ensembles.stored import stored

MAX_NGRAM = 100  # in a bundle, since counting takes memory for each length at each place in the text
# Token patterns that match every word of at least this many characters. The kernel finds those without `re`.
_SHORTEST = {r"\b\w\w+\b": 2, r"\w\w+": 2, r"\w{2,}": 2, r"\b\w+\b": 1, r"\w+": 1, r"\w{1,}": 1}
_SPACES = re.compile(r"\s\s+")
_ONE_PIECE_PER_ROW = np.empty(0, dtype=np.int64)


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)


@functools.cache
def _word_characters() -> NDArray[np.bool_]:
    r"""For each code point, whether `\w` matches it."""
    table = np.char.isalnum(np.arange(sys.maxunicode + 1, dtype=np.uint32).view("U1"))
    table[ord("_")] = True
    return table


def _index(letters: NDArray[np.uint32], edges: NDArray[np.int64]) -> NDArray[np.int64]:
    """The hash table of the terms, at most half full."""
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
class TermCounts(Step):
    """The compiled form of CountVectorizer.

    Term t is `letters[edges[t]:edges[t + 1]]`, as code points. It is counted in column `places[t]`, unless
    that is -1. `stops` marks the terms that are stop words, or is empty if there are none.
    """

    column: FlowColumn
    letters: NDArray[np.uint32]
    edges: NDArray[np.int64]
    places: NDArray[np.int32]
    stops: NDArray[np.bool_]
    width: int
    analyzer: Literal["word", "char", "char_wb"]
    pattern: str  # `token_pattern`
    lengths: tuple[int, int]  # `ngram_range`
    lowercase: bool
    accents: str | None  # `strip_accents`
    binary: bool

    @cached_property
    def _kernel_call(self) -> tuple[Callable[[str], list[str]] | None, tuple[Any, ...]]:
        """The function that splits a text in Python, if the kernel cannot, and the kernel's arguments."""
        require_consistent(self.places.max() < self.width and 0 < self.lengths[0] <= self.lengths[1])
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

    def _prepared(self, x: TextMatrix) -> list[str]:
        texts = x.column(0, self.column.categories)
        if None in texts:
            raise input_error(np.nan, texts.index(None), self.column.origin)
        if self.lowercase:
            texts = list(map(str.lower, texts))
        if self.accents:
            texts = [_without_accents(text, self.accents) for text in texts]
        return [_SPACES.sub(" ", text) for text in texts] if self.analyzer == "char" else texts

    def run(self, x: TextMatrix) -> Csr:
        split, arguments = self._kernel_call
        pieces, rows = self._prepared(x), _ONE_PIECE_PER_ROW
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

    def audit(self, given: Bounds) -> Bounds:
        require(0 in given.texts, "a vectoriser is given no text")
        require_shape(self.letters, (None,), "a vocabulary's letters")
        require_offsets(self.edges, len(self.letters), "a vocabulary's terms")
        terms = len(self.edges) - 1
        require_shape(self.places, (terms,), "a vocabulary's columns")
        require(self.stops.shape in ((0,), (terms,)), "a vocabulary's stop words do not fit its terms")
        require(0 < self.width <= terms, "a vocabulary has fewer terms than columns")
        require_within(self.places, -1, self.width, "a vocabulary's columns")
        # Equal terms share a slot of the hash table, so filling it with many would take quadratic time.
        letters, edges = self.letters.tobytes(), (self.edges * self.letters.itemsize).tolist()
        require(len({letters[a:b] for a, b in pairwise(edges)}) == terms, "a vocabulary repeats a term")
        low, high = self.lengths
        require(0 < low <= high <= MAX_NGRAM, f"an n-gram's length is not between 1 and {MAX_NGRAM}")
        if self.analyzer == "word":
            audit_pattern(self.pattern, given.budget)
        return given.to("csr", self.width)


@stored("engine.tf_idf")
@dataclass(frozen=True, eq=False)
class TfIdf(Step):
    """Multiplies counts (1 + log(count) if `sublinear`) by `idf`, if any, and normalises each row."""

    sublinear: bool
    idf: Matrix
    norm: str | None
    dtype: str

    def run(self, x: Csr) -> Csr:
        require_consistent(len(self.idf) in (0, x.width))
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

    def audit(self, given: Bounds) -> Bounds:
        given.require("TF-IDF", "csr")
        require(self.idf.shape in ((0,), (given.width,)), "the weights of TF-IDF do not fit its columns")
        require_float_type(self.dtype)
        return given

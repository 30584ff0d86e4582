"""From text to counts of known terms, without making a string for any token.

Text is an array of code points. Terms are found through an open-addressed table of their FNV-1a hashes, and
then compared letter by letter, so a collision changes nothing.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels.jit import In1, Out1, inner, kernel

# What a piece of text is: one that holds words, one token, characters, or one word's characters.
WORDS, TOKEN, CHARACTERS, PADDED = range(4)
NONE, L1, L2 = range(3)
SPACE = 32
SEED, PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


@inner
def _hashed(value: Any, letters: Any, start: int, stop: int) -> Any:
    for at in range(np.uint64(start), np.uint64(stop)):
        value = (value ^ np.uint64(letters[at])) * PRIME
    return value


@inner
def _slot(value: Any, slots: Any) -> Any:
    return np.int64((value ^ (value >> np.uint64(29))) & np.uint64(len(slots) - 1))


@kernel
def index_terms(letters: In1[np.uint32], edges: In1[np.int64], slots: Out1[np.int64]) -> None:
    """A slot holds the upper half of a term's hash and, below it, one more than the term's number."""
    for term in range(len(edges) - 1):
        value = _hashed(SEED, letters, edges[term], edges[term + 1])
        at = _slot(value, slots)
        while slots[at]:
            at = (at + 1) & (len(slots) - 1)
        slots[at] = np.int64(value) >> 32 << 32 | term + 1


@inner
def _find(value: Any, text: Any, start: int, stop: int, letters: Any, edges: Any, slots: Any) -> int:
    at = _slot(value, slots)
    while slots[at]:
        if slots[at] >> 32 == np.int64(value) >> 32:
            term: int = (slots[at] & 0xFFFFFFFF) - 1
            first = edges[term]
            same = edges[term + 1] - first == stop - start
            for i in range(stop - start if same else 0):
                same &= letters[np.uint64(first + i)] == text[np.uint64(start + i)]
            if same:
                return term
        at = (at + 1) & (len(slots) - 1)
    return -1


@inner
def _sort(keys: Any, count: int, limit: int, spare: Any, bins: Any) -> None:
    """Sort numbers below `limit`, six bits at a time: linear for a book, and without guesses for a line."""
    shift = 0
    while limit >> shift:
        for digit in range(65):
            bins[digit] = 0
        for i in range(count):
            spare[i] = keys[i]
            bins[(keys[i] >> shift & 63) + 1] += 1
        for digit in range(64):
            bins[digit + 1] += bins[digit]
        for i in range(count):
            digit = spare[i] >> shift & 63
            keys[np.uint64(bins[digit])] = spare[i]
            bins[digit] += 1
        shift += 6


@kernel
def count_terms(
    text: In1[np.uint32],
    pieces: In1[np.int64],
    rows: In1[np.int64],
    form: int,
    in_word: In1[np.bool_],
    shortest: int,
    low: int,
    high: int,
    letters: In1[np.uint32],
    edges: In1[np.int64],
    slots: In1[np.int64],
    places: In1[np.int32],
    stops: In1[np.bool_],
    starts: Out1[np.int64],
    columns: Out1[np.int32],
    values: Out1[np.float64],
) -> int:
    """Count each row's runs of `low` to `high` units, as CSR. Returns the number of entries.

    `pieces` holds the length of each piece of `text`, and `rows` how many pieces each row has, or nothing if
    each has one. A row's units are first written to `line`, words with a space between them and without stop
    words, so that every run is one stretch of it. `places` gives each term's column, or -1.
    """
    room = piece = 0
    for row in range(len(starts) - 1):
        size = 1
        for _ in range(rows[row] if len(rows) else 1):
            size += pieces[piece] + 1
            piece += 1
        room = max(room, size)
    line, marks = np.empty(room, np.uint32), np.empty(room + 1, np.int64)
    found, spare = np.empty(room * (high - low + 1), np.int64), np.empty(room * (high - low + 1), np.int64)
    bins, gap = np.empty(65, np.int64), int(form <= TOKEN)
    starts[0] = marks[0] = piece = at = entries = 0
    for row in range(len(starts) - 1):
        count = units = 0
        last = piece + (rows[row] if len(rows) else 1)
        while piece < last:
            stop = at + pieces[piece]
            piece += 1
            pending = form == TOKEN  # a token may be empty
            while at < stop or pending:
                begin, pending = at, False
                if form == WORDS:
                    while at < stop and in_word[text[at]]:
                        at += 1
                    if at - begin < shortest:
                        at = min(at + 1, stop)
                        continue
                else:
                    at = stop if form == TOKEN else at + 1
                if len(stops):
                    term = _find(_hashed(SEED, text, begin, at), text, begin, at, letters, edges, slots)
                    if term >= 0 and stops[term]:
                        continue
                end = marks[units]
                for i in range(at - begin):
                    line[np.uint64(end + i)] = text[np.uint64(begin + i)]
                line[end + at - begin] = SPACE
                units += 1
                marks[units] = end + at - begin + gap
            if form == TOKEN and piece < last:
                continue
            # A padded word that is shorter than every run counts once, as a whole.
            fewest = min(low, units) if form == PADDED else low
            for first in range(units - fewest + 1):
                value, begin = SEED, marks[first]
                done = begin
                for length in range(fewest, min(high, units - first) + 1):
                    end = marks[first + length] - gap
                    value, done = _hashed(value, line, done, end), end
                    term = _find(value, line, begin, end, letters, edges, slots)
                    if term >= 0 and places[term] >= 0:
                        found[count] = places[term]
                        count += 1
            units = 0
        _sort(found, count, len(places), spare, bins)
        for i in range(count):
            if i and found[i] == found[i - 1]:
                values[entries - 1] += 1
            else:
                columns[entries], values[entries] = found[i], 1.0
                entries += 1
        starts[row + 1] = entries
    return entries


@inner
def _kept(value: float, narrow: bool) -> float:
    return float(np.float64(np.float32(value))) if narrow else value


@kernel
def weigh_terms(
    starts: In1[np.int64],
    columns: In1[np.int32],
    values: In1[np.float64],
    idf: In1[np.float64],
    norm: int,
    narrow: bool,
    out: Out1[np.float64],
) -> None:
    """Multiply by `idf`, if there is one, and divide by each row's norm; in float32 if `narrow`."""
    for row in range(len(starts) - 1):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            out[at] = value = _kept(values[at] * idf[columns[at]], narrow) if len(idf) else values[at]
            total += _kept(value * value, narrow) if norm == L2 else abs(value)
        if norm != NONE and total:
            total = np.sqrt(total) if norm == L2 else total
            for at in range(starts[row], starts[row + 1]):
                out[at] = _kept(out[at] / total, narrow)

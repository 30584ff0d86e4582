"""From text to counts of known terms, without making a Python string for any token.

Text is an array of code points. Terms are looked up by their FNV-1a hashes in a table with linear probing,
and then compared letter by letter, so a collision cannot change a count.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels.jit import In1, Out1, inner, kernel

# What each piece of text is: text to split into words, one token, text to split into characters, or one word
# with a space on either side, to split into characters.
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
    """Fill the hash table. A slot holds the high 32 bits of a term's hash, and the term's index plus 1."""
    for term in range(len(edges) - 1):
        value = _hashed(SEED, letters, edges[term], edges[term + 1])
        at = _slot(value, slots)
        while slots[at]:
            at = (at + 1) & (len(slots) - 1)
        slots[at] = np.int64(value) >> 32 << 32 | term + 1


@inner
def _find(value: Any, text: Any, start: int, stop: int, letters: Any, edges: Any, slots: Any) -> int:
    """The index of the term `text[start:stop]`, whose hash is `value`, or -1 if it is not a known term."""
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
    """LSD radix sort of keys below `limit`, six bits a pass. It takes linear time and compares no keys."""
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
    """Count each row's n-grams of `low` to `high` units (words or characters), as CSR.

    `pieces` holds the length of each piece of `text`. `rows` holds the number of pieces in each row, or is
    empty if each has one. A row's units are first copied to `line`, without stop words and with a space
    between words, and `marks` records where each starts. Every n-gram is then one slice of `line`, and its
    hash extends that of the shorter n-gram. The columns found (`places[term]`, unless -1) are sorted, so that
    equal ones can be counted. Returns the number of entries.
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
            # As in scikit-learn, a padded word shorter than the shortest n-gram counts once, whole.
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
def _rounded(value: float, float32: bool) -> float:
    return float(np.float64(np.float32(value))) if float32 else value


@kernel
def weigh_terms(
    starts: In1[np.int64],
    columns: In1[np.int32],
    values: In1[np.float64],
    idf: In1[np.float64],
    norm: int,
    float32: bool,
    out: Out1[np.float64],
) -> None:
    """Multiply by `idf`, unless it is empty, and divide by each row's norm. `float32` rounds each result."""
    for row in range(len(starts) - 1):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            out[at] = value = _rounded(values[at] * idf[columns[at]], float32) if len(idf) else values[at]
            total += _rounded(value * value, float32) if norm == L2 else abs(value)
        if norm != NONE and total:
            total = np.sqrt(total) if norm == L2 else total
            for at in range(starts[row], starts[row + 1]):
                out[at] = _rounded(out[at] / total, float32)

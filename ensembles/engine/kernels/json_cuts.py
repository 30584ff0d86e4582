"""Finds the commas at which a large JSON array or object can be split, without parsing it."""

import numpy as np

from ensembles.engine.kernels.jit import In1, Out2, kernel

QUOTE, BACKSLASH, COMMA = b'"\\,'
# "[" and "{" differ only in the ASCII case bit, as do "]" and "}", so setting it tests for both at once.
CASE, OPEN, CLOSE = b" {}"


@kernel
def find_cuts(text: In1[np.uint8], every: int, cuts: Out2[np.int64]) -> tuple[int, int]:
    """Split the container that opens at `text[0]` at its top-level commas, about `every` bytes apart.

    Each row of `cuts` receives a byte position and the number of elements before it. The last cut is the
    closing bracket, and an element longer than `every` gets a piece to itself.

    Returns the number of cuts and the deepest nesting. The number is 0 if the container does not end where
    the text does, and -1 if `cuts` is too short.
    """
    depth = deepest = found = elements = cut = comma = i = 0
    size = len(text)
    while i < size:
        byte = text[np.uint64(i)]
        if byte == QUOTE:
            i += 1
            while i < size and text[np.uint64(i)] != QUOTE:
                i += 2 if text[np.uint64(i)] == BACKSLASH else 1
        elif byte | CASE == OPEN:
            depth += 1
            deepest = max(deepest, depth)
        elif byte | CASE == CLOSE and depth > 1:
            depth -= 1
        elif depth == 1 and (byte == COMMA or byte | CASE == CLOSE):
            if found + 2 > len(cuts):
                return -1, deepest
            if i - comma > every and comma > cut:
                cuts[found, 0], cuts[found, 1] = comma, elements
                found += 1
            elements += 1
            comma = i
            if i - cut > every or byte != COMMA:
                cuts[found, 0], cuts[found, 1] = i, elements
                found += 1
                cut = i
            if byte != COMMA:
                return (found if i == size - 1 else 0), deepest
        i += 1
    return 0, deepest

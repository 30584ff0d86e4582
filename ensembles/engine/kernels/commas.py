"""Where a large JSON array or object can be cut, found without parsing it and without the GIL."""

import numpy as np

from ensembles.engine.kernels.jit import In1, Out2, kernel

QUOTE, BACKSLASH, COMMA = b'"\\,'
# With this bit set, "[" reads as "{" and "]" as "}".
CASE, OPEN, CLOSE = b" {}"


@kernel
def find_cuts(text: In1[np.uint8], every: int, cuts: Out2[np.int64]) -> tuple[int, int]:
    """Cut the container that opens at `text[0]` at its own commas, about `every` bytes apart.

    Each row of `cuts` gets a position and the number of elements before it. The last is the closing bracket,
    and an element longer than `every` has a piece to itself. Returns the number of cuts, which is 0 if the
    container does not end with the text and -1 if `cuts` is too short, and the greatest depth.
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

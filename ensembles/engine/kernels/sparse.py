"""Kernels that move rows into, out of and between CSR matrices."""

import numpy as np

from ensembles.engine.kernels.jit import In1, In2, Out1, Out2, kernel


@kernel
def compress(
    x: In2[np.float64],
    places: In1[np.int64],
    coded: In1[np.bool_],
    starts: Out1[np.int64],
    columns: Out1[np.int32],
    values: Out1[np.float64],
) -> int:
    """Dense to CSR. Column j goes to `places[j]`, or if it is `coded`, a 1 goes that far beyond.

    Returns the number of entries.
    """
    starts[0] = at = 0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            if x[i, j] >= 0 if coded[j] else x[i, j] != 0:
                columns[at] = places[j] + (int(x[i, j]) if coded[j] else 0)
                values[at] = 1.0 if coded[j] else x[i, j]
                at += 1
        starts[i + 1] = at
    return at


@kernel
def scatter(
    starts: In1[np.int64], columns: In1[np.int32], values: In1[np.float64], out: Out2[np.float64]
) -> None:
    """CSR to dense. `out` must hold zeros."""
    for i in range(out.shape[0]):
        for at in range(starts[i], starts[i + 1]):
            out[i, columns[at]] = values[at]


@kernel
def append_rows(
    starts: In1[np.int64],
    columns: In1[np.int32],
    values: In1[np.float64],
    shift: int,
    ends: Out1[np.int64],
    all_columns: Out1[np.int32],
    all_values: Out1[np.float64],
) -> None:
    """Append a matrix's rows to those of a wider one, `shift` columns in. `ends` has each row's next slot."""
    for i in range(len(ends)):
        for at in range(starts[i], starts[i + 1]):
            all_columns[ends[i]] = columns[at] + shift
            all_values[ends[i]] = values[at]
            ends[i] += 1

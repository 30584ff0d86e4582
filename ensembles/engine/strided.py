"""`Strided`: a matrix whose columns stay in the caller's frame, for the steps that read by column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.blocks import Blocks
from ensembles.data.table import Floats, Indices
from ensembles.engine.kernels.strided import TYPES, UINT8, any_outside

_KINDS = {dtype: kind for kind, dtype in enumerate(TYPES)} | {np.dtype(bool): UINT8}
_SIZES = np.array([dtype.itemsize for dtype in TYPES])
_NO_ROWS, _NO_SOURCES = np.empty((0, 0)), np.empty((0, 3), np.int64)


@dataclass(slots=True, eq=False)
class Strided:
    sources: NDArray[np.int64]  # where each column lies, as `kernels/strided.py` describes
    rows: int
    owners: list[NDArray[Any]]  # the arrays whose memory that is

    @classmethod
    def of(cls, blocks: Blocks) -> "Strided":
        owners, sources = [], []
        for array in blocks.arrays:
            if array.dtype not in _KINDS or array.strides[1] % array.itemsize or not array.flags.aligned:
                array = np.array(array, np.float64)
            owners.append(array)
            source = np.empty((len(array), 3), np.int64)
            source[:] = array.ctypes.data, array.strides[1] // array.itemsize, _KINDS[array.dtype]
            if len(array) != 1:
                source[:, 0] += array.strides[0] * np.arange(len(array))
            sources.append(source)
        joined = sources[0] if len(sources) == 1 else np.concatenate(sources)
        return cls(joined if blocks.order is None else joined[blocks.order], blocks.rows, owners)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, len(self.sources)

    def __getitem__(self, rows: slice) -> "Strided":
        """Consecutive rows."""
        first, stop, _ = rows.indices(self.rows)
        sources = self.sources
        if first:
            sources = sources.copy()
            sources[:, 0] += first * sources[:, 1] * _SIZES[sources[:, 2]]
        return Strided(sources, max(stop - first, 0), self.owners)

    def beside(self, matrix: Floats, order: Indices) -> "Strided":
        """These columns followed by those of `matrix`, taken in this order."""
        more = Strided.of(Blocks([matrix.T]))
        return Strided(
            np.concatenate([self.sources, more.sources])[order], self.rows, self.owners + more.owners
        )

    def within(self, limit: float, allow_nan: bool) -> bool:
        """Whether no magnitude is above `limit`, which must be at least the largest float32."""
        return not any_outside(self.sources, self.rows, limit, not allow_nan)


def rows_and_sources(x: Floats | Strided) -> tuple[Floats, NDArray[np.int64]]:
    """The two arguments of a kernel that takes either form of rows. One of them is empty."""
    return (_NO_ROWS, x.sources) if isinstance(x, Strided) else (x, _NO_SOURCES)

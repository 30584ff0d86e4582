"""Cuts a large batch into slices, spreads them over the cores, and gathers their answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles import threads
from ensembles.errors import InputError

Arrays = Mapping[str, NDArray[Any]]  # each with the rows on its first axis


@dataclass(frozen=True)
class Slicing:
    most_rows: int  # in a slice
    thread_rows: float  # how many rows pay for handing them to another thread
    block_rows: int = 1  # A slice is a multiple of this, unless that would leave a core idle.

    @cached_property
    def unsliced_rows(self) -> int:
        """A batch of up to this size is not worth slicing."""
        return min(self.most_rows, max(256, int(2 * self.thread_rows)))

    def cores(self, rows: int) -> int:
        return max(1, min(threads.budget(), int(rows / self.thread_rows)))

    def gather(self, rows: int, answer: Callable[[slice], Arrays]) -> Arrays:
        """The arrays for all rows. `answer` must give every slice the same keys and dtypes.

        Each thread copies its answers while they are in its cache, and they are never all held twice.
        """
        cores = self.cores(rows)
        count = cores * -(-rows // (self.most_rows * cores))  # so that every core gets as many
        if count == 1:
            return answer(slice(0, rows))
        step = min(-(-rows // (count * self.block_rows)) * self.block_rows, -(-rows // cores))
        whole: dict[str, NDArray[Any]] = {}

        def fill(start: int) -> int:
            part = slice(start, start + step)
            try:
                arrays = answer(part)
            except InputError as error:
                raise error.shifted(start) from None
            for name, array in arrays.items():
                if name not in whole:  # If two threads get here, `setdefault` gives both the same array.
                    whole.setdefault(name, np.empty((rows, *array.shape[1:]), array.dtype))
                whole[name][part] = array
            return len(arrays)

        counts = threads.parallel_map(fill, range(0, rows, step))
        assert set(counts) == {len(whole)}, "a slice left its rows of some array unfilled"
        return whole

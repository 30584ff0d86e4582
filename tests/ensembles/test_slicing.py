"""Slices of any size give the arrays of the whole batch."""

import numpy as np
import pytest

from ensembles import threads
from ensembles.slicing import Slicing


@pytest.mark.parametrize("cores", [1, 3])
def test_every_row_is_answered_once_in_a_slice_that_is_not_too_long(monkeypatch, cores):
    monkeypatch.setattr(threads, "_budget", cores)
    rng, sizes = np.random.default_rng(0), []

    def answer(part):
        sizes.append(len(values[part]))
        return {"numbers": values[part], "signs": values[part, 0] > 0}

    for rows, blocks, block_rows, thread_rows in rng.integers(1, [300, 9, 9, 99], (100, 4)).tolist():
        values, sizes[:] = rng.normal(size=(rows, 2)), []
        found = Slicing(blocks * block_rows, thread_rows, block_rows).gather(rows, answer)
        np.testing.assert_array_equal(found["numbers"], values, strict=True)
        np.testing.assert_array_equal(found["signs"], values[:, 0] > 0, strict=True)
        assert sum(sizes) == rows
        assert max(sizes) <= blocks * block_rows

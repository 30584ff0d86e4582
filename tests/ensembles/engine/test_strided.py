"""Columns that are read where they lie, against NumPy's copy of them."""

import numpy as np
import pytest

from ensembles.data.blocks import Blocks
from ensembles.engine.steps.columnwise import ColumnExpr, Columnwise
from ensembles.engine.steps.input_check import LARGEST
from ensembles.engine.strided import Strided

LAYOUTS = {
    "by column": lambda a: a.copy(),
    "by row": lambda a: a.copy("F"),
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "some rows": lambda a: np.pad(a, ((0, 0), (3, 2)), constant_values=np.inf if a.dtype.kind == "f" else 0)[
        :, 3:-2
    ],
    "some columns by row": lambda a: np.repeat(a, 2, axis=0).copy("F")[::2],
    "packed records": lambda a: np.rec.fromarrays([np.zeros(a.shape, np.int8), a]).f1.view(np.ndarray),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_type_of_number_is_read(layout):
    rng = np.random.default_rng(0)
    kinds = ["f8", "f4", "f2", ">f8", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]
    arrays = [layout(rng.integers(-300, 300, (3, 200)).astype(kind)) for kind in kinds]
    order = rng.permutation(3 * len(kinds))
    x, expected = Strided.of(Blocks(arrays, order)), np.concatenate(arrays, dtype=float)[order].T
    copy = Columnwise.of([ColumnExpr(j, None, ()) for j in range(len(order))])
    for rows in slice(0, 200), slice(7, 150), slice(199, 900):
        np.testing.assert_array_equal(copy.run(x[rows]), expected[rows])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("kind", ["f8", "f4"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 43), (6, 35)])
def test_a_scan_finds_a_value_wherever_it_is(layout, kind, shape):
    array = layout(np.full(shape, np.finfo("f4").max, kind))
    x = Strided.of(Blocks([array]))
    assert x.within(LARGEST["float32"], allow_nan=False)
    for at in np.ndindex(shape):
        for value in -np.inf, np.nan:
            array[at] = value
            x = Strided.of(Blocks([array]))
            assert not x.within(LARGEST["float64"], allow_nan=False)
            assert x.within(LARGEST["float64"], allow_nan=True) == np.isnan(value)
        array[at] = 0

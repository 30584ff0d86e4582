"""Floats in a column of type `any` take shortcuts, which must give what any other cell's path gives."""

import numpy as np
import pytest

from ensembles.data.from_frames import as_table
from ensembles.data.schema import Input, Schema
from ensembles.errors import InputError
from ensembles.members.inputs.dtypes import NUMERIC, OWN, Dtype
from ensembles.tables import open_sheet

ANY = Schema((Input("x", "any", verbatim=True),))


def table_of(cells):
    return as_table(ANY, {"x": cells})


@pytest.mark.parametrize("name", [OWN, NUMERIC, "float64", "float32"])
def test_floats_reach_a_member_as_they_were_sent(name):
    random = np.random.default_rng(0)
    sent = random.normal(size=200) * 10.0 ** random.integers(-20, 20, 200)
    sent[::7], sent[1], sent[2] = np.nan, -0.0, 3.0
    rows = random.permutation(200)[:150]
    table = table_of(sent.tolist())[rows].compacted()
    assert Dtype(name).variants(table, 0) is None
    expected = sent[rows].astype(np.float32 if name == "float32" else np.float64)
    assert Dtype(name).column(table, 0).tobytes() == expected.tobytes()
    np.testing.assert_array_equal(table.to(Schema((Input("x"),))).values[:, 0], sent[rows])


@pytest.mark.parametrize("other", [7, True, "1.5"])
def test_one_other_cell_among_floats_keeps_its_type(other):
    table = table_of([0.5, None, other, 1.5])
    assert table.floats(0) is None
    variants = Dtype(OWN).variants(table, 0)
    assert variants[0] == variants[1] == variants[3] != variants[2]
    (cell,) = Dtype(OWN).column(table[2:3], 0).tolist()
    assert (cell, type(cell)) == (other, type(other))


def test_infinity_among_floats_is_refused():
    with pytest.raises(InputError) as raised:
        table_of([0.5, np.inf])
    assert (raised.value.row, raised.value.code) == (1, "not_finite")


def test_csv_cells_among_floats_are_typed_as_they_are_written():
    with open_sheet(b"x\n1.50\n3\n007\n1e3\n2.\n") as sheet:
        (batch,) = sheet
        assert repr(sheet.table(batch, ANY).column(0).tolist()) == "[1.5, 3, '007', 1000.0, 2.0]"

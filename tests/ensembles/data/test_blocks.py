"""A long frame is read from pandas' own arrays, which must give what reading it cell by cell gives."""

import numpy as np
import pandas as pd
import pytest

from ensembles.data.from_frames import as_table
from ensembles.data.schema import Input, Schema
from ensembles.errors import InputError

NUMBERS = ["float64", "float64", "float32", "float16", "int64", "int8", "uint32", "bool", "Float64", "object"]
TOWNS = ("Ayr", "Bath", "Cork")


def random_frame(rng, rows):
    columns = {f"n{j}": pd.Series(rng.integers(99, size=rows) / 4) for j in range(rng.integers(1, 9))}
    for name, kind in zip(columns, rng.choice(NUMBERS, len(columns)), strict=True):
        columns[name] = columns[name].astype(kind)
    inputs = [Input(name) for name in columns]
    for kind in rng.choice(["category", "string[pyarrow]", "object"], rng.integers(3), replace=False):
        towns = rng.choice([*TOWNS, None, "Derry", "AYR"][: rng.integers(3, 7)], rows)
        columns[kind] = pd.Series(towns).astype(kind)
        inputs.append(Input(kind, "category", TOWNS[::-1]))
    columns |= {f"unused{j}": np.full(rows, np.inf) for j in range(rng.integers(3))}
    frame = pd.DataFrame({name: columns[name] for name in rng.permutation(list(columns))})
    return Schema(tuple(inputs)), frame.copy() if rng.integers(2) else frame


@pytest.mark.parametrize("seed", range(25))
def test_a_frame_gives_the_cells_that_its_rows_give(seed):
    rng = np.random.default_rng(seed)
    schema, frame = random_frame(rng, 2100 if seed < 2 else 120)
    for rows in frame, frame[::-2], frame[frame.columns[::-1]], frame[:3]:
        expected = as_table(schema, rows.astype(object).to_dict("records"))
        table = as_table(schema, rows)
        assert table.values.flags.c_contiguous
        assert table.to_rows() == expected.to_rows()


@pytest.mark.parametrize("levels", [TOWNS, (7, -2, 0), (*TOWNS, " "), tuple(map(str, range(200)))])
@pytest.mark.parametrize("kind", ["category", "object"])
def test_categories_that_are_not_listed_give_the_cells_that_their_rows_give(levels, kind):
    codes = np.random.default_rng(0).integers(-1, len(levels), (2, 300))
    cells = np.array([*levels, None], dtype=object)[codes]
    frame = pd.DataFrame({"a": cells[0], "b": cells[1]}).astype(kind)
    schema = Schema((Input("a", "category"), Input("b", "category")))
    for rows in slice(None), slice(60):
        expected = as_table(schema, cells.T[rows].tolist())
        assert as_table(schema, frame[rows]).to_rows() == expected.to_rows()


def test_a_table_shares_no_memory_with_its_frame():
    x = np.ones((100, 2))
    table = as_table(Schema((Input("a"), Input("b"))), pd.DataFrame(x, columns=["a", "b"], copy=False))
    assert not np.shares_memory(table.values, x)


def test_the_first_column_with_a_fault_is_the_one_that_is_named():
    frame = pd.DataFrame({"a": np.ones(2500), "b": ["1"] * 2500})
    frame.loc[2400, "a"], frame.loc[3, "b"] = -np.inf, "one"
    schema = Schema((Input("a"), Input("b")))
    for rows in frame, frame.assign(b=1):
        with pytest.raises(InputError, match="infinity") as caught:
            as_table(schema, rows)
        assert (caught.value.row, caught.value.column) == (2400, "a")


@pytest.mark.parametrize("rows", [3, 100])
def test_columns_with_several_levels_of_names_are_read_in_order_or_refused(rows):
    x = np.arange(2.0 * rows).reshape(rows, 2)
    frame = pd.DataFrame(x, columns=pd.MultiIndex.from_product([["fee"], ["min", "max"]]))
    np.testing.assert_array_equal(as_table(Schema((Input("x0"), Input("x1"))), frame).values, x)
    with pytest.raises(InputError, match="age"):
        as_table(Schema((Input("age"), Input("x1"))), frame)

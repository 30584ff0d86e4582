"""Arrow's columns of numbers, in every mix of types, against NumPy's own conversion to float64."""

import numpy as np
import pyarrow as pa
import pytest

from ensembles.data.schema import Input, Schema
from ensembles.errors import InputError
from ensembles.tables import read_table
from tests.ensembles.tables.test_columnar import arrow, as_parquet


def numbers(random, code, rows):
    kind = np.dtype(code)
    if kind.kind in "iu":
        return random.integers(np.iinfo(kind).min, np.iinfo(kind).max, rows, kind, endpoint=True)
    return (random.normal(size=rows) * 100 * (random.random(rows) < 0.8)).astype(kind)


@pytest.mark.parametrize("seed", range(60))
def test_every_number_keeps_its_value(seed):
    random = np.random.default_rng(seed)
    rows, codes = random.integers(0, 40), random.choice(list("bBhHiIqQefd?"), random.integers(1, 5))
    columns = {f"x{j}": numbers(random, code, rows) for j, code in enumerate(codes)}
    nulls = {name: random.random(rows) < random.choice([0, 0.3]) for name in columns}
    table = pa.table({"note": ["a"] * rows} | {n: pa.array(c, mask=nulls[n]) for n, c in columns.items()})
    names = random.permutation(list(columns)).tolist()
    expected = np.column_stack([np.where(nulls[n], np.nan, columns[n].astype(np.float64)) for n in names])
    for content in (arrow(pa.Table.from_batches(table.to_batches(11), table.schema)), as_parquet(table)):
        found = read_table(content, Schema(tuple(map(Input, names))), max_bytes=10**6)[0]
        np.testing.assert_array_equal(found.values, expected, strict=True)


@pytest.mark.parametrize("codes", ["if", "fi", "If", "qf"])
def test_a_long_integer_is_not_rounded_to_a_float32_beside_it(codes):
    table = pa.table({code: np.array([1 if code == "f" else 2**24 + 1], code) for code in codes})
    assert read_table(arrow(table), Schema(tuple(map(Input, codes))))[0].values.max() == 2**24 + 1


def test_an_infinite_number_in_a_late_batch_is_named():
    table = pa.table({"a": np.arange(30.0), "b": np.where(np.arange(30) == 25, -np.inf, 1).astype("f")})
    with pytest.raises(InputError) as refused:
        read_table(arrow(pa.Table.from_batches(table.to_batches(11))), Schema((Input("a"), Input("b"))))
    assert (refused.value.row, refused.value.column) == (25, "b")

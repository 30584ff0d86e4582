"""A table that is read without an ensemble has the dtypes that its author's frame had."""

import io

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather

from ensembles.errors import InputError
from ensembles.tables import read_frame

COLUMNS = {
    "int8": pd.array([1, 2, 3], "int8"),
    "float32": pd.array([0.1, 2, None], "float32"),
    "Int64": pd.array([2**53 + 1, None, 3], "Int64"),
    "Float32": pd.array([0.1, None, 3], "Float32"),
    "boolean": pd.array([True, None, False], "boolean"),
    "string": pd.array(["007", None, "b"], "string"),
    "ordered": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
    "numbered": pd.Categorical([10, 2, 10]),
    "ranked": pd.Categorical([3, 1, 2], ordered=True),
    "zoned": pd.date_range("2024-03-30", periods=3, tz="Europe/Berlin", unit="ms"),
    "lasted": pd.to_timedelta([1, 2, None], unit="h"),
    "month": pd.period_range("2024-01", periods=3, freq="M"),
}


@pytest.mark.parametrize("save", ["to_parquet", "to_feather"])
def test_saved_dtypes_come_back(save):
    getattr(frame := pd.DataFrame(COLUMNS), save)(sink := io.BytesIO())
    read = read_frame(sink.getvalue())
    pd.testing.assert_frame_equal(read, frame)
    assert not read.attrs["guessed"]
    getattr(frame[:0], save)(sink := io.BytesIO())
    assert read_frame(sink.getvalue()).shape == (0, len(COLUMNS))


def test_categories_that_are_intervals_are_refused_with_the_fix():
    pd.DataFrame({"band": pd.cut([1, 7], [0, 5, 9, 20])}).to_feather(sink := io.BytesIO())
    with pytest.raises(InputError, match="Save that column as text"):
        read_frame(sink.getvalue())


def test_a_saved_index_is_a_column():
    frame = pd.DataFrame({"id": ["a", "b"], "fee": [1.5, 2]})
    assert read_frame(frame.set_index("id").to_parquet()).to_dict("list") == frame.to_dict("list")


def test_what_polars_saves_is_read():
    frame = pl.DataFrame({"plan": pl.Series(["b", "a"], dtype=pl.Categorical), "note": ["x", None]})
    read = read_frame(frame.write_ipc(None).getvalue())
    assert (read["plan"].tolist(), read["note"].isna().tolist()) == (["b", "a"], [False, True])


@pytest.mark.parametrize("notes", [b"{", b"[]", b'{"columns": [{"numpy_type": 1}]}'])
def test_damaged_notes_on_dtypes_lose_no_row(notes):
    feather.write_feather(pa.table({"a": [1, 2]}, metadata={b"pandas": notes}), sink := io.BytesIO())
    assert read_frame(sink.getvalue())["a"].tolist() == [1, 2]


def test_csv_is_guessed_as_pandas_guesses_it():
    saved = f"flag,long,longer,too long\nTrue,{2**63 - 1},{2**64 - 1},{2**70}\n,-1,1,1\nFalse,1,1,1\n"
    read = read_frame(saved.encode())
    assert read.attrs["guessed"]
    assert read.dtypes.astype(str).tolist() == ["object", "int64", "uint64", "float64"]
    assert read.iloc[0].tolist() == [True, 2**63 - 1, 2**64 - 1, 2**70]
    assert read["flag"].isna().tolist() == [False, True, False]

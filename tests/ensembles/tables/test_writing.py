import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from ensembles.result import Result
from ensembles.tables import Writer, result_table, to_bytes, writing

READERS = {
    "csv": lambda content: pd.read_csv(io.BytesIO(content)),
    "parquet": lambda content: pd.read_parquet(io.BytesIO(content)),
    "arrow": lambda content: pa.ipc.open_stream(content).read_pandas(),
}


def result(classes):
    """The second row abstains, and skips the member `b`."""
    return Result(
        classes,
        ("a", "b"),
        predictions=np.array([1, -1]),
        probabilities=np.array([[1 / 3, 2 / 3], [0.5, 0.5]]),
        votes=np.array([[1, 0], [0, 99]]),
        weights=np.array([[0.75, 0.25], [1, 0]]),
        ran=np.array([[True, True], [True, False]]),
    )


def cells(table):
    return list(csv.reader(io.StringIO(to_bytes(table, "csv").decode(), newline="")))


@pytest.mark.parametrize("format", READERS)
def test_every_format_holds_the_same_answers(format):
    table = result_table(result(("no", 'sí, "yes"')), before={"id": ["x", "y"]}, after={"version": 3})
    frame = READERS[format](to_bytes([table, table], format))
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == {
        "id": ["x", "y"] * 2,
        "prediction": ['sí, "yes"', None] * 2,
        "probability_no": [1 / 3, 0.5] * 2,
        'probability_sí, "yes"': [2 / 3, 0.5] * 2,
        "vote_a": ['sí, "yes"', "no"] * 2,
        "vote_b": ["no", None] * 2,
        "weight_a": [0.75, 1] * 2,
        "weight_b": [0.25, None] * 2,
        "version": [3] * 4,
    }


@pytest.mark.parametrize("classes", [(-1, 1), (False, True), (0.5, 1.5)], ids=str)
def test_labels_keep_their_type(classes):
    label = result_table(result(classes), votes=False)["prediction"][0].as_py()
    assert (label, type(label)) == (classes[1], type(classes[1]))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", '=HYPERLINK("a","b")'])
def test_text_never_becomes_a_formula(text):
    header, row, _ = cells(result_table(result(("a", text)), before={text: [text, "b"]}))
    assert header[0].startswith("'")
    assert row[0] == row[1] == header[0]
    assert row[0].replace("'", "") == text


def test_a_formula_after_a_semicolon_is_escaped_too():
    assert cells(pa.table({"n": [1], "id": ["a;=1+1"]}))[1] == ["1", "a;'=1+1"]


@pytest.mark.parametrize("text", ["-1", "+3.5e2", "<=50K", "007", "a-b", "-", "a\nb", "a;b"])
def test_other_text_is_left_as_it_is(text):
    assert cells(pa.table({"id": [text], "n": [-0.5]}))[1] == [text, "-0.5"]


def test_a_wide_tables_row_groups_are_bounded_in_bytes(monkeypatch):
    part = pa.table({f"p{j}": np.arange(10.0) for j in range(50)})
    monkeypatch.setattr(writing, "ROW_GROUP_BYTES", 2 * part.nbytes)
    with Writer(sink := io.BytesIO(), "parquet", part.schema) as writer:
        for _ in range(5):
            writer.write(writer.prepare(part))
    metadata = parquet.read_metadata(sink)
    assert [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)] == [20, 20, 10]

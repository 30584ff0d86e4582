"""The public tables are read as their sources publish them, and a wrong file is refused with the cause."""

import pandas as pd
import pytest

from benchmarks.public_tables import ADULT, PENDIGITS, PublicTable
from tests.needs import TABLES


@pytest.mark.needs("tables")
def test_ucis_two_adult_files_give_the_same_table_as_the_joined_one(tmp_path):
    table = ADULT.read(TABLES)
    lines = [", ".join(map(str, row)) for row in table.fillna("?").itertuples(index=False)]
    (tmp_path / "adult.data").write_text("\n".join(lines[:32_561]) + "\n\n")
    (tmp_path / "adult.test").write_text("|1x3 Cross validator\n" + ".\n".join(lines[32_561:]) + ".\n\n")
    assert table["workclass"].isna().any()
    pd.testing.assert_frame_equal(ADULT.read(tmp_path), table)


@pytest.mark.needs("tables")
def test_a_column_of_row_numbers_is_dropped(tmp_path):
    table = PENDIGITS.read(TABLES)
    table.to_csv(tmp_path / PENDIGITS.file, index=True)
    pd.testing.assert_frame_equal(PENDIGITS.read(tmp_path), table)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "small.csv does not exist"),
        (b"", "cannot be read as CSV"),
        (b"x,y\n\xff,1\n2,3\n", "cannot be read as CSV"),
        (b"x,y\n1,2\n", "should have 2 rows .* but has 1 rows"),
        (b"x,z\n1,2\n3,4\n", r"one of them 'y', but .* \['x', 'z'\]"),
    ],
)
def test_a_missing_or_wrong_table_is_refused_with_the_cause_and_the_docs(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "small.csv").write_bytes(content)
    with pytest.raises(SystemExit, match=rf"{cause}.*docs/speed\.md"):
        PublicTable("small.csv", "y", (2, 2)).read(tmp_path)

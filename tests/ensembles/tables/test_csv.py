"""A file as people save it reads as the clean one does, or says why it cannot."""

import bz2
import contextlib
import csv
import gzip
import io
import itertools
import lzma
import random

import numpy as np
import pytest

from ensembles.data.schema import Input, Schema
from ensembles.errors import InputError, LimitError
from ensembles.tables import delimited, open_sheet, read_frame, read_labelled, read_table

SCHEMA = Schema((Input("fee"), Input("zip", "category", ("007", "NA", "a, b")), Input("age")))
CLEAN = 'id,fee,zip,age\n01,1234.5,007,31\n02,0.25,NA,\n03,-7,"a, b",45\n'
EUROPEAN = "id;fee;zip;age\n01;1234,5;007;31\n02;0,25;NA;\n03;-7;a, b;45\n"
ROWS = [
    {"fee": 1234.5, "zip": "007", "age": 31},
    {"fee": 0.25, "zip": "NA", "age": None},
    {"fee": -7, "zip": "a, b", "age": 45},
]
SAVED = {
    "clean": CLEAN,
    "no last newline": CLEAN.rstrip(),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": EUROPEAN.replace(";", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "decimal commas": EUROPEAN,
    "semicolons with points": EUROPEAN.replace("4,5", "4.5").replace("0,25", "0.25"),
    "bars": EUROPEAN.replace(";", "|"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "european thousands": EUROPEAN.replace("1234,5", "1.234,5"),
    "spaced thousands": EUROPEAN.replace("1234,5", "1\u202f234,5"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Customers, by fee\nExported 2024-05-01\n\n" + CLEAN,
    "padded title": "Customers;;;\n;;;\n" + EUROPEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "other case": CLEAN.replace("fee,zip,age", " FEE ,Zip,AGE"),
    "spaces": 'id, fee, zip, age\n01, 1234.5, 007, 31\n02, 0.25, NA, \n03, -7, "a, b", 45\n',
    "one-space cell": CLEAN.replace("NA,", "NA, "),
    "NA for a number": CLEAN.replace("NA,", "NA,NA"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
}


def content(saved):
    return saved if isinstance(saved, bytes) else saved.encode()


def rows_of(saved, schema=SCHEMA, **options):
    return read_table(content(saved), schema, **options)[0].to_rows()


def written(rows, delimiter):
    csv.writer(out := io.StringIO(), delimiter=delimiter).writerows(rows)
    return out.getvalue()


def numbers(saved):
    return [row["x"] for row in rows_of(saved, Schema((Input("x"), Input("y"))))]


@pytest.mark.parametrize("how", SAVED)
def test_reads_as_the_clean_file(how):
    table, kept = read_table(content(SAVED[how]), SCHEMA, keep=["id"])
    assert table.to_rows() == ROWS
    assert kept["id"].to_pylist() == ["01", "02", "03"]


@pytest.mark.parametrize("how", SAVED)
def test_guesses_the_same_frame_without_an_ensemble(how):
    frame = read_frame(content(SAVED[how])).rename(columns=str.lower)
    assert frame.equals(read_frame(CLEAN.encode()))
    assert frame["id"].tolist() == ["01", "02", "03"]
    assert frame["zip"].tolist() == ["007", "NA", "a, b"]
    np.testing.assert_array_equal(frame[["fee", "age"]], [[1234.5, 31], [0.25, np.nan], [-7, 45]])


def test_na_is_missing_where_it_is_not_a_known_category():
    schema = Schema((Input("zip", "category", ("007",)), Input("note", "text")))
    assert rows_of("zip,note\nNA,NA\n7,\n", schema) == [{"zip": None, "note": "NA"}, {"zip": "7", "note": ""}]


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ("x;y\n1,234;1\n2,5;1\n", [1.234, 2.5]),
        ("x;y\n1.234;0,5\n", [1234]),
        ("x;y\n1.234;0.5\n", [1.234]),
        ("x\ty\n1.234\t0,5\n", [1234]),
        ('x,y\n"1,234",0.5\n', [1234]),
        ("x,y\n1.234,1\n", [1.234]),
        ("x;y\n1.234;1\n1.234.567;1\n", [1234, 1234567]),
        ("x;y\n0,123;1\n1,5E-3;1\n", [0.123, 0.0015]),
    ],
)
def test_the_other_numbers_settle_what_a_mark_means(saved, expected):
    assert numbers(saved) == expected


@pytest.mark.parametrize("saved", ["x;y\n7;1\n1,234;1\n", "x;y\n7;1\n1.234;1\n", 'x,y\n7,1\n"1,234",1\n'])
def test_a_number_that_could_be_either_is_refused(saved):
    with pytest.raises(InputError, match=r'Row 1, column "x".*could be 1234 or 1\.234'):
        numbers(saved)


@pytest.mark.parametrize("delimiter", ",\t|")
@pytest.mark.parametrize("stray", [("0,5", "1"), ("1", "0,5"), ("1.234,5", "1"), ("1.234.567", "1")])
@pytest.mark.parametrize("between", [0, 500])
@pytest.mark.parametrize("order", [1, -1])
def test_a_decimal_comma_in_one_row_does_not_make_thousands_of_another(
    monkeypatch, delimiter, stray, between, order
):
    monkeypatch.setattr(delimited, "BLOCK", 64)
    saved = written([("x", "y"), *[("1.234", "1"), *[("7", "1")] * between, stray][::order]], delimiter)
    for read in (numbers, lambda text: read_frame(text.encode())):
        with pytest.raises(InputError, match=r'olumn "x": "1.234" could be 1234 or 1\.234, since .* also'):
            read(saved)


@pytest.mark.parametrize("seed", range(8))
def test_other_rows_never_change_a_rows_numbers(monkeypatch, seed):
    rng, schema = random.Random(seed), Schema((Input("x"), Input("y")))
    cells = ["7", "7", "7", "1.234", "1.234", "1,234", "0.5", "0,5", "1,234.5", "1.234,5", "1.234.567", ""]
    compared = 0
    for _ in range(40):
        monkeypatch.setattr(delimited, "BLOCK", rng.choice([16, 1 << 20]))
        monkeypatch.setattr(delimited, "SAMPLE_LINES", 2)
        rows, delimiter = [[rng.choice(cells), rng.choice(cells[:-1])] for _ in range(4)], rng.choice(",;\t|")
        read = []
        for count in range(1, 5):
            with contextlib.suppress(InputError):
                read.append(rows_of(written([("x", "y"), *rows[:count]], delimiter), schema))
        for fewer, more in itertools.pairwise(read):
            assert more[: len(fewer)] == fewer, (rows, delimiter)
            compared += 1
    assert compared > 20


@pytest.mark.parametrize(
    ("saved", "target"),
    [
        ("5.1,3.5,1\n4.9,3,0\n4.7,3.2,1\n", "1"),
        ("5.1,3.5,21.6\n4.9,3,34.7\n", "21.6"),
        ("5.1;NA;$3;1\n4.9;3;$4;0\n", "1"),
        ("5.1,3.5,setosa\n4.9,3,virginica\n4.7,3.2,setosa\n", "setosa"),
        ("5.1,3.5,setosa\n4.9,3,virginica\n4.7,3.2,setosa\n", "species"),
        ("ann,35,2.5,1\nbob,41,1.5,0\n", "1"),
    ],
)
def test_a_row_is_not_the_header_for_holding_the_targets_name(saved, target):
    with pytest.raises(InputError, match="no header"):
        read_frame(saved.encode(), [target])


@pytest.mark.parametrize(
    ("saved", "target"),
    [
        ("0,1,2\n5.1,3.5,2\n4.9,3,1\n", "2"),
        ("2019,2020,2021\n5.1,3.5,2\n4.9,3,1\n", "2021"),
        ("400.5,401.5,kind\n5.1,3.5,a\n4.9,3,b\n", "kind"),
        ("colour,size,y\nred,big,y\nblue,big,n\n", "y"),
        ("a,b,c\n5.1,3.5,1\n4.9,3,0\n", "1"),
    ],
)
def test_a_header_may_hold_numbers_or_a_word_of_its_column(saved, target):
    frame = read_frame(saved.encode(), [target])
    assert (list(frame), len(frame)) == (saved.split()[0].split(","), 2)


def test_a_first_row_with_a_gap_is_not_lost_as_a_bare_arrays_header():
    assert rows_of("1,NA\n3,4\n", Schema((Input("x0"), Input("x1"))))[0] == {"x0": 1, "x1": None}


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("1,2,3\n4,5,6\n", "no header"),
        (CLEAN.replace("age", "agee"), 'column "age"|Column "age".*"agee"'),
        (CLEAN.replace("id", "FEE").replace(",fee", ",Fee"), "could be any of"),
        (CLEAN + "04,1,5,007,3\n", "Row 3.*5 cells.*quotes"),
        (CLEAN + "Total,1227.75,,76\n", "Row 3.*row of sums"),
        (CLEAN + "04,1", "Row 3.*2 cells"),
        (CLEAN + '04,1,007,"3\n05,1,007,4\n', "never closed"),
        (CLEAN + '04,1,"007,3\n05,1,007,4\n', "never closed"),
        (CLEAN + "04,$5,007,3\n", r'Row 3, column "fee": "\$5" is not a number'),
        (CLEAN + "04,inf,007,3\n", "Row 3.*infinity"),
        ((CLEAN + "04,1,Zürich,3\n").encode("cp1252"), "Line 5 is not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (b"PK\x03\x04....", "spreadsheet"),
        ('{"rows": []}', "JSON"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_names_the_cause(saved, cause):
    with pytest.raises(InputError, match=cause):
        rows_of(saved)


def test_a_category_matches_however_its_accents_are_composed():
    assert rows_of("city\nZu\u0308rich\n", Schema((Input("city", "category", ("Zürich",)),))) == [
        {"city": "Zürich"}
    ]


def test_a_header_may_be_longer_than_a_block(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 8)
    assert rows_of(SAVED["title"]) == ROWS


def test_a_row_of_missing_values_keeps_its_place_where_every_column_has_gaps():
    assert numbers("x,y\n1,\n,\n\n,2\n3,4\n") == [1, None, None, 3]
    assert numbers("x,y\n1,\n,\n3,4\n") == [1, None, 3]
    assert numbers("x,y\n,\n") == [None]
    assert numbers("x,y\n1,\n3,4\n,\n") == [1, 3, None]
    wide = Schema(tuple(map(Input, "abcde")))
    assert [row["a"] for row in rows_of("a,b,c,d,e\n1,,,4,5\n,,,,\n2,2,3,,\n", wide)] == [1, None, 2]
    bare = Schema((Input("x0"), Input("x1")))
    assert [row["x0"] for row in rows_of(",\n1,\n3,4\n5,6\n", bare)] == [None, 1, 3, 5]


@pytest.mark.parametrize("saved", ["x,y\n1,2\n,\n3,4\n", "id,x,y\na,1,\n,,\nb,,4\n", "x\n1\n\n3\n"])
def test_an_empty_row_that_could_be_padding_is_refused_unless_each_row_speaks_for_itself(saved):
    schema = Schema((Input("x"),))
    with pytest.raises(InputError, match=r"Row 1.*empty.*write NA"):
        rows_of(saved, schema)
    assert len(rows_of(saved, schema, by_position=False)) == len(read_frame(content(saved))) == 2
    assert len(read_labelled(content(saved), schema, None, None)[0]) == 2


def test_padding_that_shifts_no_answer_is_dropped():
    assert numbers("x,y\n1,2\n3,4\n,\n") == [1, 3]
    assert numbers("x,y\n1,\n,4\n,\n,\n,\n") == [1, None]
    for saved in ("x\n1\n3\n5\n\n\n", "x\r\r\n1\r\r\n3\r\r\n5\r\r\n"):
        assert rows_of(saved, Schema((Input("x"),))) == [{"x": 1}, {"x": 3}, {"x": 5}]


@pytest.mark.parametrize("block", [8, 11, 64, 1 << 20])
def test_no_row_changes_its_place_wherever_the_blocks_end(monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK", block)
    monkeypatch.setattr(delimited, "SAMPLE_LINES", 4)
    rng, answered = random.Random(block), 0
    for _ in range(60):
        gaps, end = rng.choice([0, 0.1, 0.4]), rng.choice(["\n", "\r\n"])
        rows = [[None if rng.random() < gaps else i, None if rng.random() < gaps else 7] for i in range(25)]
        rows = [[1, 1], [2, 2], *rows, [3, 3]]
        saved = written([["x", "y"], *rows, *[[None, None]] * 40], ",").replace("\r\n", end)
        with contextlib.suppress(InputError):
            assert numbers(saved) == [x for x, _ in rows]
            answered += 1
        one = written([["x"], *([x] for x, _ in rows)], ",").replace("\r\n", end)
        assert [row["x"] for row in rows_of(one, Schema((Input("x"),)))] == [x for x, _ in rows]
    assert answered > 45


def test_a_header_alone_is_no_rows():
    assert rows_of("fee,zip,age") == []


def test_a_single_column_keeps_its_commas_and_its_missing_values():
    schema = Schema((Input("text", "text"),))
    assert [r["text"] for r in rows_of('text\nHi, you; ok\n""\n"a ""b"""\n', schema)] == [
        "Hi, you; ok",
        "",
        'a "b"',
    ]


@pytest.mark.parametrize(
    "saved", ["1,2\n3,4\n", "0,1\n1,2\n3,4\n", ",0,1\n0,1,2\n1,3,4\n", "a,b\n1,2\n3,4\n", "x1,x0\n2,1\n4,3\n"]
)
def test_a_bare_arrays_columns_go_by_order_and_no_row_is_lost(saved):
    assert rows_of(saved, Schema((Input("x0"), Input("x1")))) == [{"x0": 1, "x1": 2}, {"x0": 3, "x1": 4}]


@pytest.mark.parametrize("seed", range(12))
def test_any_cells_survive_wherever_the_blocks_are_cut(monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(delimited, "BLOCK", rng.randint(24, 300))
    pieces = ["a", "é", "東", '"', ",", ";", "\n", "\r\n", " ", "\t", "'", ', "']
    rows = [[str(i), *("".join(rng.choices(pieces, k=rng.randint(0, 6))) for _ in "ab")] for i in range(300)]
    quoting, delimiter = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(",;\t")
    csv.writer(out := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows([["n", "a", "b"], *rows])
    with open_sheet(out.getvalue().encode(), wanted=["n", "a", "b"]) as sheet:
        assert [[cell or "" for cell in row.values()] for batch in sheet for row in batch.to_pylist()] == rows


def test_a_stray_quote_inside_a_cell_is_a_character(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 64)
    assert len(rows_of("fee,zip,age\n" + '1,5" nail,2\n1,007,2\n' * 125)) == 250


def test_a_fault_far_down_has_its_own_row_number(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 256)
    for last in ("x,007,2\n", "1,007\n"):
        with pytest.raises(InputError, match="Row 500"):
            rows_of("fee,zip,age\n" + "1,007,2\n\n" * 500 + last)


def test_stops_unpacking_at_the_limits():
    packed = gzip.compress(b"fee,zip,age\n" + b"1,007,2\n" * 500_000, 1)
    with pytest.raises(LimitError, match="1,000,000 bytes"):
        rows_of(packed, max_bytes=1_000_000)
    with pytest.raises(LimitError, match="1,000 rows"):
        rows_of(packed, max_rows=1000)


def test_labels_are_matched_to_the_classes():
    saved = b"x;y\n1;TRUE\n2;false\n"
    assert read_labelled(saved, Schema((Input("x"),)), "y", (False, True))[1].tolist() == [1, 0]
    assert read_labelled(b"x;y\n0,5;1,234\n", Schema((Input("x"),)), "Y", None)[1].tolist() == [1.234]
    with pytest.raises(InputError, match='Row 0, column "y": "TRUE" is not one of the classes'):
        read_labelled(saved, Schema((Input("x"),)), "y", ("no", "yes"))
    with pytest.raises(InputError, match=r"Row 1.*label is missing"):
        read_labelled(b"x,y\n1,no\n2,\n", Schema((Input("x"),)), "y", ("no", "yes"))

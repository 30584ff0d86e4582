import random
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from ensembles.tables import to_bytes
from votary.records.feedback_body import FeedbackColumns, read_items
from votary.records.keys import for_spreadsheets, normalise_id, other_spelling, salted
from votary.settings import Settings

UUID = "6f1c2a9e-0b7d-4c55-9a31-5e8f0d2b7c44"


@pytest.mark.parametrize(
    ("sent", "other"),
    [
        ("1001.0", "1001"),
        ("1001", "1001.0"),
        ("-7.00", "-7"),
        ("1001,0", "1001"),
        ("1001.000", "1001"),
        ("0.0", "0"),
        ("9007199254740993.0", "9007199254740993"),
        ("1e+05", "100000"),
        ("1.2345678E7", "12345678"),
        ("'-abc", "-abc"),
        ("-abc", "'-abc"),
        (UUID.upper(), UUID),
        (UUID, UUID.upper()),
    ],
)
def test_an_id_that_a_table_changed_has_its_other_spelling(sent, other):
    assert other_spelling(sent) == other


@pytest.mark.parametrize(
    "sent",
    [
        "007",
        "007.0",
        "1.10",
        "1.5",
        "1.000",
        "12,000",
        "1.0.0",
        "v1.0",
        "1e5",
        "1.5e+00",
        "1.23457E+11",
        "'t Hooft",
        "Ab",
    ],
)
def test_an_id_that_may_really_differ_has_none(sent):
    assert other_spelling(sent) is None


NUMBERS = ["007", " 007", "1e5", "1.10", "+49", "-0", "123456789012", "5%", "TRUE"]
DATES = ["1-2", "2024-01-02", "2024-01-02T10:00Z", "SEPT2", "3 March", "9 pm"]


@pytest.mark.parametrize("sent", NUMBERS + DATES)
def test_an_id_that_a_spreadsheet_would_rewrite_is_marked_as_text_and_still_matches(sent):
    written = for_spreadsheets(sent)
    assert written == f"'{sent}"
    assert other_spelling(normalise_id(written)) == sent.strip()


@pytest.mark.parametrize("sent", ["0", "7", "-5", "12345678901", "order-17", "may", "e", UUID])
def test_an_id_that_a_spreadsheet_keeps_is_written_as_it_is(sent):
    assert for_spreadsheets(sent) == sent


def test_every_id_is_found_again_after_our_own_csv():
    pick = random.Random(0)
    ids = ["".join(pick.choices('=+-@＝;\t ,"a1.', k=pick.randint(1, 7))) for _ in range(5000)]
    ids = [each for each in ids if each.strip()]
    table = to_bytes(pa.table({"id": ids, "label": ["yes"] * len(ids)}), "csv")
    steps = read_items(table, "text/csv", FeedbackColumns(), Settings(), numeric=False)
    read = [normalise_id(cell) for step in steps for cell in step["id"]]
    changed = [(was, now) for was, now in zip(map(normalise_id, ids), read, strict=True) if was != now]
    assert len(changed) > 1000
    assert [(was, now) for was, now in changed if other_spelling(now) != was] == []


@pytest.mark.skipif(sys.hash_info.algorithm != "siphash13", reason="this Python has another hash")
def test_salting_is_siphash_as_python_computes_it():
    keys = np.array([0, 1, 2**63 + 5, 2**64 - 1], np.uint64)
    code = f"print(*(hash(key.to_bytes(8, 'little')) % 2**64 for key in {keys.tolist()}))"
    # With this seed Python's own salt is all zeros.
    printed = subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": "0"})
    assert salted(keys, bytes(16)).tolist() == list(map(int, printed.split()))
    assert not np.isin(salted(keys, bytes(range(16))), salted(keys, bytes(16))).any()

import io
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from ensembles.tables import to_bytes
from tests.servers import ROW, TOKEN, Server, write_models
from tests.votary.experiments.conftest import Lab, succeeded, traffic

SAME = {"b": {"version": 1}}


def send_table(lab, content, media_type="text/csv", **params):
    headers = {"content-type": media_type}
    return lab.server.http.post(f"{lab.base}/feedback", content=content, headers=headers, params=params)


def test_a_label_may_be_early_repeated_corrected_or_for_nothing(lab):
    lab.start(arms=SAME)
    right = lab.predict([ROW], params={"version": 1})[0]["prediction"]
    wrong = {"yes": "no", "no": "yes"}[right]
    lab.send([{"id": "early", "label": right}])
    for name in ("early", "twice", "corrected", "corrected at once", "unlabelled"):
        lab.predict([ROW], id=name)
    for label in (wrong, right):
        items = {"twice": right, "corrected": label, "unknown": label}
        lab.send([{"id": name, "label": given} for name, given in items.items()])
    lab.send([{"id": "corrected at once", "label": label} for label in (wrong, right)])
    report = lab.report(5)
    assert (report["rows"], report["labelled"], report["unmatched_feedback"]) == (5, 4, 1)
    assert report["arms"]["control"]["score"] == 1


def test_faulty_items_are_refused_one_by_one_and_the_rest_are_kept(lab):
    lab.start(arms=SAME)
    lab.predict([ROW] * 3, id=17)
    faulty = [
        ({"id": 17, "label": "maybe"}, "unknown_label"),
        ({"id": 17, "label": ["yes"]}, "unknown_label"),
        ({"id": 17}, "no_label"),
        ({"id": 17, "label": None}, "no_label"),
        ({"label": "yes"}, "bad_id"),
        ({"id": "x" * 300, "label": "yes"}, "bad_id"),
        ({"id": {}, "label": "yes"}, "bad_id"),
        ("yes", "bad_id"),
        ({"id": 17, "row": -1, "label": "yes"}, "bad_row"),
        ({"id": 17, "row": 10**400, "label": "yes"}, "bad_row"),
        ({"id": 17, "reward": "much"}, "not_a_number"),
        ({"id": 17, "reward": 1e300}, "not_finite"),
    ]
    sound = [{"id": "17", "row": 1, "label": " YES"}, {"ID": 17.0, "Row": "2", "Label": "no", "note": "any"}]
    receipt = succeeded(lab.send([item for item, _ in faulty] + sound))
    assert (receipt["accepted"], receipt["rejected"]) == (2, len(faulty))
    assert [(each["item"], each["code"]) for each in receipt["refused"]] == list(
        enumerate(c for _, c in faulty)
    )
    assert receipt["refused"][0]["error"] == 'The label "maybe" is not a class. Use one of "no", "yes".'
    assert lab.report(3)["labelled"] == 2


def test_a_request_of_which_nothing_is_kept_is_an_error(lab):
    reply = lab.send([{"id": "a", "label": 1}])
    assert (reply.status_code, reply.json()["code"], reply.json()["rejected"]) == (422, "unknown_label", 1)


@pytest.mark.parametrize(
    ("content", "media_type", "status", "cause"),
    [
        ('{"id": "a", "label": "yes"}', "application/json", 422, '{"feedback": ['),
        ("id,label\na,yes\n", "application/json", 400, "Content-Type"),
        ("key,label\na,yes\n", "text/csv", 422, '"id"'),
        ("id,churn\na,yes\n", "text/csv", 422, "label_column"),
        ("", "text/csv", 422, "empty"),
        ("<a/>", "text/xml", 415, "text/csv"),
    ],
)
def test_a_body_that_is_not_feedback_is_refused_with_its_cause(lab, content, media_type, status, cause):
    reply = send_table(lab, content, media_type)
    assert reply.status_code == status
    assert cause in reply.json()["error"]


def parquet(**columns):
    pd.DataFrame(columns).to_parquet(saved := io.BytesIO())
    return saved.getvalue()


TABLES = {
    "clean": (b"id,label\n007,1.5\n7,-20\n", {}),
    "european": ("\ufeffID;Label\r\n007;1,5\r\n7;-20\r\n\r\n".encode(), {}),
    "spaced": (b"label, row, id\n1.5, 0, 007\n-20, , 7\n", {}),
    "utf-16": ("id\tlabel\n007\t1.5\n7\t-20\n".encode("utf-16"), {}),
    "other names": (b"order,id,spent\n007,1,1.5\n7,2,-20\n", {"id_column": "order", "label_column": "spent"}),
    "parquet": (parquet(id=["007", "7"], label=[1.5, -20]), {"media_type": "application/vnd.apache.parquet"}),
}


@pytest.mark.parametrize("saved", TABLES)
def test_a_table_reads_the_same_however_it_was_saved(regression, saved):
    regression.send([{"id": name, "label": 0} for name in ("007", "7")])
    regression.start(metric="mae", arms=SAME)
    answer = regression.predict([ROW], id="007")[0]["prediction"]
    regression.predict([ROW], id=7)
    content, options = TABLES[saved]
    assert succeeded(send_table(regression, content, **options))["accepted"] == 2
    assert regression.report(2)["arms"]["b"]["score"] == pytest.approx(answer + (20 - 1.5) / 2)


def test_a_million_rows_come_in_one_request(lab):
    lab.start(arms=SAME)
    lab.predict([ROW], id="row-999999")
    table = "id,label\n" + "".join(f"row-{number},no\n" for number in range(1_000_000))
    assert succeeded(send_table(lab, table))["accepted"] == 1_000_000
    report = lab.report(1)
    assert (report["labelled"], report["unmatched_feedback"]) == (1, 999_999)


def test_long_json_keeps_each_items_place(lab):
    items = [
        {"id": f"item-{number}", "reward": "none at all" if number == 39_000 else 1}
        for number in range(40_000)
    ]
    receipt = succeeded(lab.send(items))
    assert (receipt["accepted"], [each["item"] for each in receipt["refused"]]) == (39_999, [39_000])


def test_feedback_sent_side_by_side_is_all_kept(lab):
    lab.start(arms=SAME)
    rows, feedback = traffic(120, seed=31)
    lab.predict(rows, id_column="key")
    with ThreadPoolExecutor(8) as senders:
        assert all(senders.map(lambda item: lab.send([item]).is_success, feedback))
    assert lab.report(120)["labelled"] == 120


def test_an_id_matches_with_spaces_around_it_or_its_accents_stored_apart(lab):
    lab.start(arms=SAME)
    lab.predict([ROW], id="Zo\u00eb")
    lab.send([{"id": " Zoe\u0308 ", "label": "no"}])
    assert lab.report(1)["labelled"] == 1


def test_ids_match_after_a_table_has_respelled_them_but_two_predictions_stay_apart(lab):
    lab.start(arms=SAME)
    ids = [1001, "1002.0", "=1+1", "-Xy_z", "5", "5.0"]
    right = lab.predict([ROW | {"key": key} for key in ids], id_column="key")[0]["prediction"]
    table = "id,label\n" + "".join(f"{key},{right}\n" for key in ("1001.0", "1002", "'=1+1", "'-Xy_z", "5.0"))
    succeeded(send_table(lab, table))
    report = lab.report(len(ids))
    assert [report[count] for count in ("rows", "labelled", "repeated", "unmatched_feedback")] == [6, 5, 0, 0]
    for key in ("1001.0", "'=1+1", "5", "5.0"):
        assert len(succeeded(lab.server.admin.get(f"{lab.base}/predictions/{key}"))["predictions"]) == 1


@pytest.mark.parametrize(("key", "kind"), [(Decimal("8001.00"), None), (uuid.UUID(int=0xABC), pa.uuid())])
def test_ids_match_in_the_types_that_databases_export(lab, key, kind):
    lab.start(arms=SAME)
    lab.predict([ROW], id=str(key) if kind else int(key))
    table = pa.table({"id": pa.array([key.bytes if kind else key], kind), "label": ["no"]})
    succeeded(send_table(lab, to_bytes(table, "parquet"), "application/vnd.apache.parquet"))
    assert lab.report(1)["labelled"] == 1


@pytest.mark.slow
def test_an_api_key_adds_labels_but_neither_replaces_trusted_ones_nor_fills_the_disk(tmp_path):
    settings = {"api_keys": "shop", "feedback_keys": "labeller", "feedback_bytes": "64KiB"}
    with Server(write_models(tmp_path, ["churn"]), **settings) as server:
        (lab := Lab(server)).start(arms=SAME)
        right = lab.predict([ROW] * 4, id="r")[0]["prediction"]
        wrong = {"yes": "no", "no": "yes"}[right]

        def send(token, label, rows):
            items = [{"id": "r", "row": row, "label": label} for row in rows]
            headers = {"authorization": f"Bearer {token}"}
            return server.http.post(f"{lab.base}/feedback", json={"feedback": items}, headers=headers)

        assert not succeeded(send("shop", wrong, [0, 3]))["trusted"]
        assert succeeded(send("labeller", right, [0, 1]))["trusted"]
        assert succeeded(send(TOKEN, right, [2]))["trusted"]
        succeeded(send("shop", wrong, [1, 2]))
        succeeded(send("shop", right, [3]))
        refused = send("shop", wrong, range(3000))
        assert (refused.status_code, refused.json()["code"]) == (429, "feedback_full")
        report = lab.report(4)
        assert [report[count] for count in ("labelled", "untrusted", "replaced", "overruled")] == [4, 1, 2, 2]
        assert report["arms"]["control"]["score"] == 1
        assert "2 with a replaced label" in server.votary("experiment", "report", "churn").stdout

import codecs
import gzip
import io
import json
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.servers import ROW, example_members, people
from tests.wire import PREDICT, connect, receive, request

EXPLAIN = "/v1/ensembles/churn/explain"
PARQUET, ARROW = "application/vnd.apache.parquet", "application/vnd.apache.arrow.stream"


def rows_of(count, seed=5):
    return people(count, seed)[list(ROW)].to_dict("records")


def refusal(reply, status, code):
    assert (reply.status_code, reply.json()["code"]) == (status, code), reply.text
    assert reply.headers["content-type"] == "application/json"
    return reply.json()


@pytest.mark.parametrize("count", [1, 40, 3000, 20_000], ids=["one", "small", "in slices", "in pieces"])
def test_answers_votes_and_weights_are_the_members_own(server, count):
    rows, members = rows_of(count), example_members()["churn"]
    reply = server.predict(rows=rows, id="order-17")
    assert [reply[key] for key in ("id", "ensemble", "version")] == ["order-17", "churn", 1]
    assert "warnings" not in reply
    frame, found = pd.DataFrame(rows), reply["predictions"]
    mean = np.mean([model.predict_proba(frame) for model in members.values()], axis=0)
    np.testing.assert_allclose(
        [[p["probabilities"][c] for c in ("no", "yes")] for p in found], mean, atol=1e-12
    )
    assert [p["prediction"] for p in found] == np.array(["no", "yes"])[mean.argmax(axis=1)].tolist()
    for name, model in members.items():
        assert [p["votes"][name] for p in found] == model.predict(frame).tolist()
    assert found[-1]["weights"] == pytest.approx(dict.fromkeys(members, 1 / 3))


def test_a_regression_votes_with_numbers(server):
    (found,) = server.predict("spend")["predictions"]
    votes = {
        name: model.predict(pd.DataFrame([ROW]))[0] for name, model in example_members()["spend"].items()
    }
    assert found.keys() == {"prediction", "votes", "weights"}
    assert found["votes"] == pytest.approx(votes)
    assert found["prediction"] == pytest.approx(np.mean(list(votes.values())))


def test_votes_can_be_left_out(server):
    (found,) = server.predict(params={"votes": "false"})["predictions"]
    assert found.keys() == {"prediction", "probabilities"}


def test_no_rows_get_no_predictions(server):
    assert server.predict(rows=[])["predictions"] == []
    assert server.http.post(EXPLAIN, json={"rows": []}).json()["predictions"] == []


def test_ids_are_made_up_or_come_back_as_sent(server):
    assert server.predict()["id"] != server.predict()["id"]
    assert server.predict(id=17)["id"] == 17
    assert server.predict(params={"id": "in the query"})["id"] == "in the query"


@pytest.mark.parametrize("count", [2, 12_000])
def test_an_id_column_names_each_prediction(server, count):
    rows = [row | {" Customer": n, "user": None} for n, row in enumerate(rows_of(count))]
    found = server.predict(rows=rows, id_column="customer", unit_column="user")["predictions"]
    assert [p["id"] for p in found] == list(range(count))
    rows[-1][" Customer"] = None
    reply = server.http.post(PREDICT, json={"rows": rows, "id_column": "customer"})
    assert refusal(reply, 422, "bad_value")["row"] == count - 1
    refusal(server.http.post(PREDICT, json={"rows": rows, "unit_column": "nobody"}), 422, "missing_column")


@pytest.mark.parametrize("count", [3, 20_000])
def test_warnings_and_errors_name_the_row_of_the_request(server, count):
    rows = rows_of(count)
    rows[1]["city"] = rows[-1]["city"] = "Olso"
    (warning,) = server.predict(rows=rows)["warnings"]
    assert warning.startswith('Row 1, column "city"')
    assert "2 rows" in warning
    rows[-1]["age"] = "old"
    error = refusal(server.http.post(PREDICT, json={"rows": rows}), 422, "not_a_number")
    assert (error["row"], error["column"]) == (count - 1, "age")


@pytest.mark.parametrize("count", [2, 12_000])
@pytest.mark.parametrize(
    "form", ["nan", "bom", "utf-16", "indented", "lists", "gzip", "deflate", "chunked", "curl"]
)
def test_a_body_as_clients_really_send_it_gets_the_same_answer(server, form, count):
    rows = [*rows_of(count), ROW | {"age": None}]
    text = json.dumps({"rows": rows})
    content, headers = {
        "nan": lambda: (text.replace("null", "NaN"), {}),
        "bom": lambda: (codecs.BOM_UTF8 + text.encode(), {}),
        "utf-16": lambda: (text.encode("utf-16"), {}),
        "indented": lambda: (f"\r\n {json.dumps({'unit': 4, 'rows': rows, 'id': 'a'}, indent=2)}\n", {}),
        "lists": lambda: (json.dumps({"rows": [list(row.values()) for row in rows]}), {}),
        "gzip": lambda: (gzip.compress(text.encode(), 1), {"content-encoding": "gzip"}),
        "deflate": lambda: (zlib.compress(text.encode(), 1), {"content-encoding": "deflate"}),
        "chunked": lambda: (iter([text[:9].encode(), text[9:].encode()]), {}),
        "curl": lambda: (text, {"content-type": "application/x-www-form-urlencoded"}),
    }[form]()
    reply = server.http.post(PREDICT, content=content, headers=headers, params={"votes": False})
    found = reply.json()["predictions"]
    assert len(found) == len(rows)
    assert found[-3:] == server.predict(rows=rows[-3:], params={"votes": False})["predictions"]


@pytest.mark.parametrize(
    ("body", "status", "code", "words"),
    [
        (b'{"rows": [{"age": 4', 400, "bad_json", "not JSON"),
        (b"", 400, "bad_json", "not JSON"),
        (b"age,income,city\n4,5,Oslo", 400, "bad_json", "Content-Type"),
        (b'{"rows": ["\xe9"]}', 400, "bad_json", "UTF-8"),
        (b'{"rows": [[1e999, 1, "Oslo"]]}', 422, "not_finite", "age"),
        (b'{"rows": [[Infinity, 1, "Oslo"]]}', 422, "not_finite", "age"),
        ([ROW], 422, "bad_request", '{"rows"'),
        ({"rows": ROW}, 422, "bad_request", "list of rows"),
        ({"rows": [ROW], "unit_colum": "a"}, 422, "bad_request", '"unit_column"'),
        ({"rows": [ROW], "votes": False}, 422, "bad_request", "query"),
        ({"rows": [ROW], "id": "x" * 257}, 422, "bad_request", "256"),
        ({"rows": [ROW], "unit": [1]}, 422, "bad_request", "unit"),
        ({"rows": [{"age": 4, "incme": 5, "city": "Oslo"}]}, 422, "missing_column", '"incme"'),
        ({"rows": [[4, 5]]}, 422, "wrong_length", '"city"'),
        ({"rows": [7]}, 422, "bad_row", "not a row"),
        ({"rows": [ROW | {"age": [1]}]}, 422, "bad_value", "one value"),
    ],
)
@pytest.mark.parametrize("path", [PREDICT, EXPLAIN])
def test_a_bad_body_gets_its_cause(server, path, body, status, code, words):
    reply = server.http.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert words in refusal(reply, status, code)["error"]


def test_a_bad_address_gets_its_cause(server):
    def post(path, **headers):
        return server.http.post(path, json={"rows": [ROW]}, headers=headers)

    assert '"churn"' in refusal(post("/v1/ensembles/chrun/predict"), 404, "unknown_ensemble")["error"]
    refusal(post(f"{PREDICT}?version=9"), 404, "unknown_version")
    assert "version" in refusal(post(f"{PREDICT}?version=last"), 422, "bad_request")["error"]
    refusal(post(PREDICT, **{"content-type": "image/png"}), 415, "unsupported_media_type")
    refusal(post(PREDICT, **{"content-encoding": "br"}), 415, "unsupported_media_type")
    refusal(post(PREDICT, **{"content-encoding": "gzip"}), 400, "bad_encoding")
    refusal(server.http.get(PREDICT), 405, "method_not_allowed")
    refusal(post("/predict"), 404, "not_found")


def test_explain_adds_reasons_that_sum_to_the_answer(server):
    rows = rows_of(6)
    explained = server.http.post(EXPLAIN, json={"rows": rows}, params={"features": True}).json()[
        "predictions"
    ]
    for found, plain in zip(explained, server.predict(rows=rows)["predictions"], strict=True):
        assert found.items() >= plain.items()
        total = found["baseline"] + sum(member["contribution"] for member in found["members"].values())
        assert total == pytest.approx(found["probabilities"][found["prediction"]])
        assert found["features"].keys() == ROW.keys()
        assert found["summary"]


def as_bytes(frame, media_type):
    if media_type != ARROW:
        return frame.to_parquet() if media_type == PARQUET else frame.to_csv(index=False)
    table, sink = pa.table(frame), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue()


def as_frame(reply):
    media_type = reply.headers["content-type"].partition(";")[0]
    if media_type == ARROW:
        return pa.ipc.open_stream(reply.content).read_pandas()
    return (pd.read_parquet if media_type == PARQUET else pd.read_csv)(io.BytesIO(reply.content))


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("media_type", ["text/csv", PARQUET, ARROW])
def test_tables_go_in_and_come_out(server, media_type, count):
    frame = people(count).assign(customer=[f"c{n}" for n in range(count)])
    frame.loc[count - 1, "city"] = "Rome"
    expected = server.predict(rows=frame.to_dict("records"), id_column="customer", id="a")
    sent = {"content": as_bytes(frame, media_type), "params": {"id_column": "customer", "id": "a"}}
    assert server.http.post(PREDICT, **sent, headers={"content-type": media_type}).json() == expected
    reply = server.http.post(PREDICT, **sent, headers={"content-type": media_type, "accept": media_type})
    table, found = as_frame(reply), expected["predictions"]
    assert reply.headers["votary-id"] == "a"
    assert table["id"].tolist() == frame["customer"].tolist()
    assert table["prediction"].tolist() == [p["prediction"] for p in found]
    assert table["vote_boost"].tolist() == [p["votes"]["boost"] for p in found]
    np.testing.assert_allclose(
        table["probability_yes"], [p["probabilities"]["yes"] for p in found], atol=1e-14
    )
    np.testing.assert_allclose(table["weight_forest"], 1 / 3)
    assert set(table["version"]) == {1}
    assert table["warnings"].fillna("").str.contains("Rome").tolist() == [False] * (count - 1) + [True]


@pytest.mark.parametrize("media_type", ["text/csv", PARQUET, ARROW])
def test_a_broken_table_is_refused(server, media_type):
    whole = as_bytes(people(9).drop(columns="city"), media_type)
    for content in (whole, whole[:20], b"", b"\0\xff" * 99):
        reply = server.http.post(PREDICT, content=content, headers={"content-type": media_type})
        assert reply.status_code in (400, 422), reply.text


def test_pipelined_requests_are_answered_in_order(server):
    paths = [PREDICT, EXPLAIN, PREDICT, PREDICT, "/v1/ensembles/nobody/predict", PREDICT]
    sent = [request(path, {"rows": [ROW], "id": f"n{n}"}) for n, path in enumerate(paths)]
    with connect(server, b"".join(sent) + request(connection="close")) as connection:
        replies = b"".join(iter(lambda: connection.recv(65536), b"")).split(b"HTTP/1.1 ")[1:]
    ids = [json.loads(reply.partition(b"\r\n\r\n")[2]).get("id") for reply in replies]
    assert ids[:-1] == ["n0", "n1", "n2", "n3", None, "n5"]


@pytest.mark.parametrize("count", [1, 5000])
def test_an_offer_of_http_2_is_declined_and_the_request_answered(server, count):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": "AAMAAABk"}
    status, _, body = receive(connect(server, request(body={"rows": [ROW] * count}, **offer)))
    assert (status, body["predictions"]) == (200, server.predict()["predictions"] * count)


def test_metadata_describes_the_live_version(server):
    found = server.http.get("/v1/ensembles/churn").json()
    assert found in server.http.get("/v1/ensembles").json()["ensembles"]
    assert (found["name"], found["version"], found["classes"]) == ("churn", 1, ["no", "yes"])
    assert [column["name"] for column in found["inputs"]] == list(ROW)
    assert all(member["compiled"] for member in found["members"].values())
    assert "warnings" not in server.predict(rows=[found["example"]], params={"version": 1})


def test_every_example_of_the_openapi_document_works(server):
    tried = 0
    for path, operations in server.http.get("/openapi.json").json()["paths"].items():
        body = (
            operations.get("post", {}).get("requestBody", {}).get("content", {}).get("application/json", {})
        )
        if "{name}" in path and (example := body.get("examples", {}).get("churn")):
            reply = server.http.post(path.format(name="churn", version=1), json=example["value"])
            assert reply.status_code == 200, reply.text
            tried += 1
    assert tried == 6


def test_the_api_page_needs_no_other_site(server):
    page = server.http.get("/docs").text
    assert "https://" not in page
    for file in ("docs/swagger-ui-bundle.js", "docs/swagger-ui.css"):
        assert file in page
        assert server.http.get(f"/{file}").status_code == 200

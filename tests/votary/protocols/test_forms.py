"""Every form in which the other protocols carry rows, and what happens to damaged ones."""

import json
import random
import struct

import numpy as np
import pytest

from tests.servers import ROW, people

pytestmark = pytest.mark.usefixtures("numbered")

INFER, KSERVE, MLFLOW = "/v2/models/spend/infer", "/v1/models/churn:predict", "/invocations"
TYPES = {"age": "INT64", "income": "FP64", "city": "BYTES"}


def tensors(frame):
    return [
        {"name": name, "datatype": TYPES[name], "shape": [len(frame), 1], "data": frame[name].tolist()}
        for name in frame
    ]


FORMS = {
    "records": (MLFLOW, lambda frame: {"dataframe_records": frame.to_dict("records")}),
    "split": (MLFLOW, lambda frame: {"dataframe_split": frame[["city", "age", "income"]].to_dict("split")}),
    "unnamed split": (MLFLOW, lambda frame: {"dataframe_split": {"data": frame.to_numpy().tolist()}}),
    "columns": (MLFLOW, lambda frame: {"inputs": frame.to_dict("list"), "params": {}}),
    "lists": (KSERVE, lambda frame: {"instances": frame.to_numpy().tolist()}),
    "objects": (KSERVE, lambda frame: {"inputs": frame.to_dict("records")}),
    "one frame": (KSERVE, lambda frame: {"instances": [frame.to_dict("list")]}),
    "one list of records": (KSERVE, lambda frame: {"instances": [frame.to_dict("records")]}),
}


@pytest.fixture(scope="module", params=[1, 40_000])
def case(request, server):
    frame = people(request.param)[list(ROW)]
    rows = frame.to_dict("records")
    replies = {name: server.predict(name, rows, {"votes": False}) for name in ("churn", "spend")}
    return frame, {
        name: [row["prediction"] for row in reply["predictions"]] for name, reply in replies.items()
    }


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gets_the_native_answer(server, case, form):
    (frame, expected), (path, body_of) = case, FORMS[form]
    assert server.http.post(path, json=body_of(frame)).json() == {"predictions": expected["churn"]}


def test_tensors_get_the_native_answer(server, case):
    frame, expected = case
    matrix = {"name": "x", "datatype": "BYTES", "shape": frame.shape, "data": frame.to_numpy().tolist()}
    for inputs in (tensors(frame)[::-1], [matrix]):
        (output,) = server.http.post(INFER, json={"inputs": inputs}).json()["outputs"]
        assert (output["shape"], output["data"]) == ([len(frame), 1], expected["spend"])


def test_binary_and_json_tensors_mix(server, case):
    frame, expected = case
    age, income, city = tensors(frame)
    buffers = [
        frame["age"].to_numpy("<i8").tobytes(),
        b"".join(struct.pack("<I", 4) + name.encode() for name in frame["city"]),
    ]
    for tensor, buffer in zip((age, city), buffers, strict=True):
        tensor.update(data=None, parameters={"binary_data_size": len(buffer)})
    head = json.dumps({"inputs": [age, income, city], "parameters": {"binary_data_output": True}}).encode()
    length = "inference-header-content-length"
    reply = server.http.post(INFER, content=head + b"".join(buffers), headers={length: str(len(head))})
    assert np.frombuffer(reply.content[int(reply.headers[length]) :], "<f8").tolist() == expected["spend"]
    cut = server.http.post(INFER, content=head + b"".join(buffers)[:-1], headers={length: str(len(head))})
    assert (cut.status_code, "binary_data_size" in cut.json()["error"]) == (400, True)


def test_a_column_is_never_taken_for_a_row_nor_a_matrix_for_a_column(server):
    age, income, city = (tensor | {"shape": [3]} for tensor in tensors(people(3)[list(ROW)]))
    for inputs in ([age], [tensor | {"shape": [1, 3]} for tensor in (age, income, city)]):
        assert server.http.post(INFER, json={"inputs": inputs}).status_code == 400


def test_an_abstention_is_null_and_never_a_class(server):
    matrix = {"name": "x", "datatype": "FP32", "shape": [2, 2], "data": [0, 0, 5, 0]}
    assert server.http.post("/v2/models/numbered/infer", json={"inputs": [matrix]}).json()["outputs"][0][
        "data"
    ] == [None, 7]
    named = {"instances": [{"length": 0, "width": 0}, {"length": 5, "width": 0}]}
    assert server.http.post("/v1/models/numbered:predict", json=named).json()["predictions"] == [None, 7]


def test_votes_come_on_request(server):
    native = server.predict()["predictions"]
    assert (
        server.http.post(MLFLOW, json={"instances": [ROW], "params": {"votes": True}}).json()["predictions"]
        == native
    )
    assert server.http.post(f"{KSERVE}?votes=true", json={"instances": [ROW]}).json()["predictions"] == native


def test_mlflow_takes_csv_and_words_errors_its_own_way(server):
    assert server.http.get("/ping").text == "\n"
    headers = {"content-type": "text/csv; charset=utf-8"}
    reply = server.http.post(MLFLOW, content="age,income,city\n41,52000,Oslo\n", headers=headers)
    assert reply.json() == {"predictions": [server.predict()["predictions"][0]["prediction"]]}
    reply = server.http.post(MLFLOW, json={"instances": [ROW], "inputs": [ROW]})
    assert (reply.status_code, reply.json()["error_code"]) == (400, "BAD_REQUEST")
    assert "exactly one" in reply.json()["message"]
    reply = server.http.post(MLFLOW, json={"instances": [ROW]}, headers={"host": "other.example"})
    assert reply.json()["error_code"] == "UNAUTHENTICATED"


def damaged(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.2:
        return rng.choice(
            [None, True, -1, 0, 3, 1.5, 10**30, "", "x", "\ud800", [], [[]], [1], {}, {"a": [1]}]
        )
    copy = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del copy[key]
    else:
        copy[key] = damaged(value[key], rng)
    return copy


def test_no_damaged_request_gets_a_500(server):
    rng, frame = random.Random(0), people(2)[list(ROW)]
    options = {"id": "a", "unit": "b", "id_column": "age", "unit_column": "city"}
    inputs = [tensor | {"parameters": {"content_type": "np"}} for tensor in tensors(frame)]
    outputs = [{"name": "votes", "parameters": {"binary_data": False}}]
    requests = [(path, body_of(frame)) for path, body_of in FORMS.values()]
    requests += [(INFER, {"id": "a", "inputs": inputs, "outputs": outputs, "parameters": options})] * 6
    requests += [("/v1/ensembles/churn/predict", {"rows": frame.to_dict("records"), **options})] * 3
    for path, body in requests * 70:
        text = json.dumps(damaged(body, rng))
        reply = server.http.post(path, content=text)
        assert reply.status_code in (200, 400, 422), text


def test_an_empty_csv_row_is_dropped_only_where_the_answers_carry_ids(server):
    route = "/v1/ensembles/churn/predict"
    sent = {
        "content": "key,age,income,city\na,41,52000,Oslo\n,,,\nb,42,52000,Oslo\n",
        "headers": {"content-type": "text/csv"},
    }
    refusal = server.http.post(route, **sent)
    assert (refusal.status_code // 100, "the row is empty" in refusal.text) == (4, True)
    assert len(server.http.post(f"{route}?id_column=key", **sent).json()["predictions"]) == 2

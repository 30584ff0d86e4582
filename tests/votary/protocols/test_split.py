"""Split experiments on a running server. test_uneven_arms.py goes through every format in process."""

import io
import shutil

import joblib
import numpy as np
import pandas as pd
import pytest

from tests.servers import ROW, people, wait_for
from tests.votary.protocols.test_clients import run_client
from tests.votary.protocols.test_forms import tensors
from tests.votary.protocols.test_uneven_arms import ROWS, X, fitted_on


def test_every_protocol_gives_a_unit_the_answer_of_its_arm(server):
    base = "/v1/ensembles/halved"
    shutil.copy(server.folder / "churn.yaml", server.folder / "halved.yaml")
    wait_for(lambda: server.http.get(base).is_success)
    arm = {"combiner": {"kind": "vote", "weights": {"linear": 1, "boost": 0, "forest": 0}}}
    plan = {"mode": "split", "metric": "accuracy", "arms": {"b": arm}, "shares": {"control": 0.5, "b": 0.5}}
    assert server.admin.post(f"{base}/experiments", json={"name": "half", **plan}).is_success

    frame, options = people(3000)[list(ROW)], {"unit_column": "income"}
    rows = frame.to_dict("records")
    native = server.predict("halved", rows, **options)["predictions"]
    pinned = {n: server.predict("halved", rows, {"version": n})["predictions"] for n in (1, 2)}
    assert {(row["arm"], row["version"]) for row in native} == {("control", 1), ("b", 2)}
    assert all(row.items() >= pinned[row["version"]][n].items() for n, row in enumerate(native))
    expected = {
        "arm": [row["arm"] for row in native],
        "vote_boost": [row["votes"].get("boost") for row in native],
    }

    reply = server.http.post(
        f"{base}/predict", json={"rows": rows, **options}, headers={"accept": "text/csv"}
    )
    table = pd.read_csv(io.StringIO(reply.text), usecols=list(expected)).astype(object)
    assert table.where(table.notna(), None).to_dict("list") == expected

    infer = {
        "inputs": tensors(frame),
        "parameters": options,
        "outputs": [{"name": name} for name in expected],
    }
    outputs = server.http.post("/v2/models/halved/infer", json=infer).json()["outputs"]
    assert {output["name"]: output["data"] for output in outputs} == expected

    instances = {"instances": rows, "parameters": options | {"votes": True}}
    assert server.http.post("/v1/models/halved:predict", json=instances).json()["predictions"] == native
    server.admin.post(f"{base}/experiments/half/stop")


@pytest.fixture(scope="module")
def graded(server):
    """Adds `graded`, with the classes a, b and c, in a split whose arm `fewer` lacks a.

    Yields a function from each row's arm to its model's own probabilities of a, b and c, and the reply to an
    attempt at the opposite split.
    """
    models = {"graded": fitted_on(["a", "b", "c"]), "graded-bc": fitted_on(["b", "c"])}
    for name, model in models.items():
        joblib.dump(model, server.folder / f"{name}.joblib")
    definition = server.folder / "graded.yaml"
    base = "/v1/ensembles/graded"

    def serve(name, classes):
        definition.write_text(f"members: {{only: {name}.joblib}}\nallow: [new_classes]")
        wait_for(lambda: server.http.get(base).json().get("classes") == classes)

    def start(version):
        plan = {
            "name": "split",
            "mode": "split",
            "metric": "accuracy",
            "arms": {"fewer": {"version": version}},
        }
        return server.admin.post(f"{base}/experiments", json=plan)

    serve("graded", ["a", "b", "c"])
    serve("graded-bc", ["b", "c"])
    more_classes = start(1)
    serve("graded", ["a", "b", "c"])
    start(2).raise_for_status()
    by_arm = {
        "control": models["graded"].predict_proba(X),
        "fewer": np.insert(models["graded-bc"].predict_proba(X), 0, 0, axis=1),
    }

    def expected(arms):
        assert set(arms) == {"control", "fewer"}
        return np.array([by_arm[arm][row] for row, arm in enumerate(arms)])

    yield expected, more_classes
    server.admin.post(f"{base}/experiments/split/stop")


def test_an_arm_with_a_class_that_control_lacks_is_refused(graded):
    _, reply = graded
    assert (reply.status_code, reply.json()["code"]) == (422, "bad_experiment")


def test_an_arm_with_fewer_classes_gives_each_probability_under_its_own_name(server, graded):
    expected, _ = graded
    request = {
        "inputs": [{"name": "x", "datatype": "FP64", "shape": X.shape, "data": ROWS}],
        "outputs": [{"name": name} for name in ("arm", "probability_b", "predict_proba")],
    }
    arms, b, matrix = server.http.post("/v2/models/graded/infer", json=request).json()["outputs"]
    np.testing.assert_allclose(b["data"], expected(arms["data"])[:, 1])
    np.testing.assert_allclose(np.reshape(matrix["data"], matrix["shape"]), expected(arms["data"]))


@pytest.mark.needs("clients")
def test_tritonclient_reads_the_probabilities_of_an_arm_with_fewer_classes(server, graded):
    expected, _ = graded
    binary, text = run_client("tritonclient", "split_tritonclient.py", server, ROWS)
    for seen in (binary, text):
        np.testing.assert_allclose(seen["predict_proba"], expected(seen["arm"]))
        np.testing.assert_allclose(seen["probability_b"], expected(seen["arm"])[:, [1]])

"""The protocols' own clients, unmodified, each in its environment."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.servers import ROW

pytestmark = [pytest.mark.needs("clients"), pytest.mark.usefixtures("numbered")]

ROWS = [ROW, {"age": 75, "income": None, "city": "Lima"}, {"age": 20, "income": 31000.5, "city": None}]


def run_client(client, script, server, rows):
    """Run a script of `clients/` in a client's environment, and return the JSON that it printed."""
    python = Path(os.environ["TEST_CLIENTS"], client, "bin", "python")
    command = [python, "-I", Path(__file__).parent / "clients" / script, server.url, json.dumps(rows)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def seen_by(client, server):
    """What the client saw, and the native route's predictions. Checks the calls that every client makes."""
    seen = run_client(client, f"use_{client}.py", server, ROWS)
    native = server.predict(rows=ROWS)["predictions"]
    assert seen["labels"] == [[row["prediction"]] for row in native]
    fields = {"predict_proba": "probabilities", "votes": "votes", "weights": "weights"}
    expected = {output: [list(row[field].values()) for row in native] for output, field in fields.items()}
    assert seen["outputs"] == [expected | {"predict": seen["labels"]}] * len(seen["outputs"])
    assert seen["numbered"] == [[3], [7]]
    unknown, incomplete = seen["errors"]
    assert "There is no ensemble" in unknown
    assert "this column is absent" in incomplete
    return seen, native


def test_tritonclient(server):
    seen, _ = seen_by("tritonclient", server)
    assert (seen["ready"], seen["unknown_ready"], seen["id"]) == ([True] * 3, False, "order-17")
    assert seen["extensions"] == ["binary_tensor_data", "model_configuration"]
    live, pinned = seen["configs"]
    assert (live["name"], live["max_batch_size"], live) == ("churn", 1_000_000, pinned)
    assert [(given["name"], given["data_type"], given["dims"]) for given in live["input"]] == [
        ("age", "TYPE_FP64", [1]),
        ("income", "TYPE_FP64", [1]),
        ("city", "TYPE_STRING", [1]),
    ]
    assert {"name": "predict_proba", "data_type": "TYPE_FP64", "dims": [2]} in live["output"]
    assert seen["streamed"] == [[80_000, [[3], [7]]]] * 2
    assert [given["datatype"] for given in seen["inputs"]] == ["FP64", "FP64", "BYTES"]
    assert {"name": "churn", "version": "1", "state": "READY", "reason": ""} in seen["index"]


def test_kserve(server):
    seen, native = seen_by("kserve", server)
    assert seen["ready"] == [True] * 5
    assert seen["predictions"] == [row["prediction"] for row in native]
    assert [row["votes"] for row in seen["explanations"]] == [row["votes"] for row in native]


def test_mlserver(server):
    seen, native = seen_by("mlserver", server)
    assert "churn" in seen["index"]
    assert seen["inputs"] == list(ROW)
    assert seen["frame"] == {
        "vote_boost": [row["votes"]["boost"] for row in native],
        "probability_yes": [row["probabilities"]["yes"] for row in native],
    }

"""The OpenAPI document, as a generator of clients reads it."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.programs import run
from tests.servers import ROW, TOKEN


def test_operations_and_schemas_have_plain_names(server):
    document = server.http.get("/openapi.json").json()
    names = [each["operationId"] for path in document["paths"].values() for each in path.values()]
    assert len(set(names)) == len(names)
    assert [name for name in names if not re.fullmatch(r"[a-z]+(_[a-z]+){0,2}", name)] == []
    schemas = document["components"]["schemas"]
    assert [name for name in schemas if not re.fullmatch(r"([A-Z][a-z]+){1,3}", name)] == []


@pytest.mark.slow
@pytest.mark.needs("clients")
def test_a_generated_client_predicts(server, tmp_path):
    programs = Path(os.environ["TEST_CLIENTS"], "generator", "bin")
    (tmp_path / "openapi.json").write_bytes(server.http.get("/openapi.json").content)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    generate = ["generate", "--path", "openapi.json", "--config", "config.json", "--meta", "none"]
    run([programs / "openapi-python-client", *generate], cwd=tmp_path)
    script = Path(__file__).with_name("use_generated_client.py")
    command = [programs / "python", script, server.url, TOKEN, json.dumps([ROW])]
    seen = json.loads(run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}))
    assert seen["predictions"] == server.predict()["predictions"]
    assert seen["predictions"][0]["prediction"] in seen["summary"]
    assert (seen["accepted"], seen["live"], seen["error"]) == (1, 1, "unknown_ensemble")
    assert "churn" in seen["names"]

"""For a deeper search: TEST_SCHEMATHESIS="--phases=examples,coverage,fuzzing --max-examples=200"."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.programs import run
from tests.servers import TOKEN, Server, write_models

# Most requests name something that exists, or they would all end at 404.
CONFIG = """
[dictionaries.ensembles]
values = ["churn", "spend"]
[dictionaries.members]
values = ["linear", "forest"]
[dictionaries.experiments]
values = ["trial"]
[dictionaries.versions]
values = ["1"]
[parameters]
"path.version" = { dictionary = "versions", probability = 0.5 }
"path.name" = { dictionary = "ensembles", probability = 0.9 }
"path.member" = { dictionary = "members", probability = 0.8 }
"path.experiment" = { dictionary = "experiments", probability = 0.8 }
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.slow
@pytest.mark.needs("schemathesis")
def test_no_request_made_from_the_document_gets_a_500_or_a_reply_outside_it(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with Server(write_models(tmp_path / "models"), mlflow_ensemble="churn") as server:
        trial = {"name": "trial", "arms": {"other": {"combiner": {"kind": "stack"}}}, "metric": "mse"}
        server.admin.post("/v1/ensembles/spend/experiments", json=trial).raise_for_status()
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", CHECKS, "--max-redirects=0"]
        command += ["--phases=examples,fuzzing", "--seed=1", "--max-examples=15", "--request-timeout=120"]
        command += ["--generation-database=none", "--suppress-health-check=all", "--no-shrink"]
        command += shlex.split(os.environ.get("TEST_SCHEMATHESIS", ""))
        options = {"cwd": tmp_path, "env": server.env | {"NO_PROXY": "127.0.0.1"}}
        # Deleting comes last, or there would be nothing left to ask.
        run([*command, "--exclude-method=DELETE"], **options)
        metrics = server.admin.get("/metrics").text
        run([*command, "--include-method=DELETE"], **options)
        assert "Traceback" not in server.log
    for route in ("predict", "explain", "infer", "combiner", "report_experiment"):
        assert f'route="{route}",status="200"' in metrics

"""MLflow addresses, against a real registry in SQLite."""

import json
import os
import sys

import joblib
import numpy as np
import pandas as pd
import pytest

import ensembles
from tests.programs import run
from tests.servers import ROW, Server, example_members, wait_for

REGISTER = """
import os, joblib, mlflow, mlflow.sklearn
client = mlflow.MlflowClient()
for number, (name, model) in enumerate(joblib.load("models").items()):
    folder = os.path.abspath(f"saved-{number}")
    mlflow.sklearn.save_model(model, folder, pip_requirements=[], serialization_format="cloudpickle")
    name, _, alias = name.partition("@")
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    client.set_registered_model_alias(name, alias, client.create_model_version(name, folder).version)
"""
BUILD = """
import json, sys, ensembles, mlflow
def chance(ensemble):
    return ensemble.predict_proba([json.loads(sys.argv[1])])[0, 1]
first = ensembles.load("e.yaml")
mlflow.MlflowClient().set_registered_model_alias("churn", "moving", 2)
second = ensembles.load("e.yaml")
first.save("first.votary")
built = ensembles.build({"a": "models:/churn/2"})
print(json.dumps([chance(each) for each in (first, second, ensembles.load("first.votary"), built)]))
"""
MODELS = example_members()["churn"]


def chance(*names):
    return pytest.approx(np.mean([MODELS[name].predict_proba(pd.DataFrame([ROW]))[0, 1] for name in names]))


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """The variables that lead to a registry, in which `churn` has the versions linear, boost and forest."""
    folder = tmp_path_factory.mktemp("registry")
    variables = {
        "PYTHONPATH": os.environ["TEST_MLFLOW"],
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    names = {"churn@moving": "linear", "churn@champion": "boost", "churn@newest": "forest"}
    joblib.dump({name: MODELS[model] for name, model in names.items()}, folder / "models")
    run([sys.executable, "-c", REGISTER], cwd=folder, env=os.environ | variables)
    return variables


@pytest.mark.slow
@pytest.mark.needs("mlflow")
def test_a_build_takes_the_version_that_an_alias_names_at_that_time(registry, tmp_path):
    (tmp_path / "e.yaml").write_text("members:\n  a: models:/churn@moving\n  b: {path: models:/churn/3}\n")
    printed = run([sys.executable, "-c", BUILD, json.dumps(ROW)], cwd=tmp_path, env=os.environ | registry)
    first, second = chance("linear", "forest"), chance("boost", "forest")
    assert json.loads(printed) == [first, second, first, chance("boost")]


@pytest.mark.slow
@pytest.mark.needs("mlflow")
def test_commands_resolve_an_address_and_a_server_never_does(registry, tmp_path):
    (models := tmp_path / "models").mkdir()
    for file in (tmp_path / "e.yaml", models / "watched.yaml"):
        file.write_text("members:\n  a: models:/churn@champion\n")
    with Server(models, env=registry) as server:
        problem = wait_for(lambda: server.admin.get("/v1/ensembles").json()["problems"].get("watched"))
        assert "votary apply" in problem
        sent = server.admin.put("/v1/ensembles/e", json={"members": {"a": "models:/churn@champion"}})
        assert sent.status_code == 422

        for arguments, model, named in [
            (["apply", tmp_path / "e.yaml"], "boost", "models:/churn@champion (version 2)"),
            (["swap", "e", "a", "models:/churn/3"], "forest", "models:/churn/3"),
        ]:
            done = server.votary(*arguments)
            assert done.returncode == 0, done.stderr
            assert server.predict("e")["predictions"][0]["probabilities"]["yes"] == chance(model)
            assert named in server.votary("versions", "e").stdout.splitlines()[1]

        failed = server.votary("swap", "e", "a", "models:/churn@absent")
        assert (failed.returncode, "Traceback" in failed.stderr) == (1, False)
        assert '"models:/churn@absent" cannot be downloaded' in failed.stderr


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("models:/churn", "names no version"),
        ("models:/churn/latest", "names no"),
        ("models:/a@b", "pip install"),
    ],
)
def test_an_address_that_cannot_be_resolved_says_why(address, said, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    (tmp_path / "e.yaml").write_text(f"from: {address}\n")
    with pytest.raises(ensembles.VotaryError, match=said):
        ensembles.load(tmp_path / "e.yaml")

"""Models as five notebooks saved them form one ensemble that takes the raw table."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ensembles
from ensembles.errors import BuildError
from ensembles.tables import read_table
from tests.ensembles.members.notebook import definition
from tests.needs import TABLES
from tests.servers import Server

pytestmark = pytest.mark.needs("tables")
TELCO, SCRIPT = TABLES / "telco_churn.csv", Path(__file__).with_name("telco_training.py")
DATA = {"path": "held_out.csv", "target": "Churn"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    for library in ("lightgbm", "xgboost"):
        pytest.importorskip(library)
    folder = tmp_path_factory.mktemp("telco")
    subprocess.run([sys.executable, SCRIPT, TELCO], cwd=folder, check=True)
    return folder


def load(folder, without=None, data=True, imports=(str(SCRIPT),)):
    return ensembles.load(written(folder, without, data), imports=imports)


def written(folder, without=None, data=True):
    words = [
        n
        for n in pd.read_csv(TELCO, nrows=9).select_dtypes(exclude="number")
        if n not in ("customerID", "Churn")
    ]
    members = {
        "logistic": {"path": "logistic.pkl", "dummies": words, "before": ["scaler.pkl"]},
        "search": {"path": "search.joblib"},
        "xgboost": {"path": "xgboost.json", "before": ["encoders.joblib"], "classes": "target.joblib"},
        "lightgbm": {"path": "lightgbm.joblib"},
        "own": {"path": "own.joblib"},
    }
    if without:
        del members[without[0]][without[1]]
    path = definition(folder, members)
    if data:
        path.write_text(path.read_text()[:-1] + f', "data": {DATA}}}')
    return path


@pytest.mark.parametrize("data", [True, False])
def test_each_member_answers_as_it_did_in_its_notebook(folder, data):
    ensemble, expected = load(folder, data=data), pd.read_csv(folder / "answers.csv")
    assert set(ensemble.schema.names) == set(pd.read_csv(TELCO, nrows=0)) - {"customerID", "Churn"}
    assert [
        name for name, member in zip(ensemble.names, ensemble.members, strict=True) if not member.compiled
    ] == ["own"]
    table = read_table(TELCO, ensemble.schema)[0]
    assert not table.warnings()
    for name, member in zip(ensemble.names, ensemble.members, strict=True):
        values = member.run(table.to(member.schema), {}).values
        np.testing.assert_allclose(values[:, 1], expected[name], atol=1e-6, err_msg=name)
    np.testing.assert_allclose(
        ensemble.predict_proba(pd.read_csv(TELCO))[:, 1], expected.mean(axis=1), atol=1e-6
    )


@pytest.mark.parametrize(
    "without",
    [("logistic", "dummies"), ("xgboost", "before"), ("xgboost", "classes")],
    ids="-".join,
)
def test_a_missing_key_is_named(folder, without):
    with pytest.raises(BuildError, match=f"`{without[1]}") as refusal:
        load(folder, without)
    assert without[0] in str(refusal.value)


def test_the_training_scripts_class_needs_import(folder):
    with pytest.raises(BuildError, match=r'"Charges".*--import'):
        load(folder, imports=())


def test_a_server_answers_the_raw_file(folder):
    written(folder)
    with Server(folder, "--import", SCRIPT) as server:
        reply = server.http.post(
            "/v1/ensembles/ensemble/predict",
            content=TELCO.read_bytes(),
            headers={"Content-Type": "text/csv", "Accept": "application/json"},
        )
    answers = [row["probabilities"]["Yes"] for row in reply.json()["predictions"]]
    np.testing.assert_allclose(answers, pd.read_csv(folder / "answers.csv").mean(axis=1), atol=1e-6)

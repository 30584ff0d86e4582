import json
import re
import shutil
import subprocess

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

from tests.servers import Server
from votary.demo.examples import EXAMPLES, build_examples


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("demo") / "models")
    server.command[server.command.index("serve")] = "demo"
    with server:
        yield server


def test_the_demo_serves_a_vote_a_stack_a_cascade_and_a_regression_all_compiled(demo):
    listing = demo.http.get("/v1/ensembles").json()
    assert listing["problems"] == {}
    assert {(e["task"], e["combiner"]["kind"]) for e in listing["ensembles"]} == {
        ("classification", "vote"),
        ("classification", "stack"),
        ("classification", "cascade"),
        ("regression", "vote"),
    }
    assert all(member["compiled"] for e in listing["ensembles"] for member in e["members"].values())
    assert "Training tumour" in demo.log


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl on PATH")
def test_the_printed_request_works(demo):
    command = re.search(r"curl .*\\\n.*", demo.log)[0]
    reply = subprocess.run(["sh", "-c", f"{command} --noproxy '*'"], capture_output=True, check=True).stdout
    assert len(json.loads(reply)["predictions"][0]["votes"]) == 3


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_the_test_rows_are_answered_well_and_raise_no_drift(demo, example):
    rows = pd.read_csv(demo.folder / example.name / "test.csv")
    answers = [p["prediction"] for p in demo.predict(example.name, rows.to_dict("records"))["predictions"]]
    truth = rows[example.target]
    assert (
        (truth.corr(pd.Series(answers)) > 0.5)
        if example.name == "diabetes"
        else accuracy_score(truth, answers) > 0.8
    )
    assert demo.http.get(f"/v1/ensembles/{example.name}/drift").json()["status"] == "steady"


def test_a_second_run_adds_only_what_is_missing(demo, tmp_path):
    folder = shutil.copytree(demo.folder, tmp_path / "models", ignore=shutil.ignore_patterns(".votary"))
    (folder / "wine/bayes.joblib").unlink()
    (folder / "tumour.yaml").write_text("# edited")
    steps = []
    assert build_examples(folder, steps.append) == list(EXAMPLES)
    assert steps == ["Training wine, a stack"]
    assert (folder / "wine/bayes.joblib").exists()
    assert (folder / "tumour.yaml").read_text() == "# edited"


def test_an_example_whose_name_is_taken_is_left_out(tmp_path):
    for example in EXAMPLES[:2]:
        (tmp_path / f"{example.name}.yaml").write_text("members: {mine: mine.pkl}")
    for example in EXAMPLES[2:]:
        (tmp_path / example.name).mkdir()
        (tmp_path / example.name / "fit.csv").write_text("mine")
    before = set(tmp_path.rglob("*"))
    assert build_examples(tmp_path) == []
    assert set(tmp_path.rglob("*")) == before

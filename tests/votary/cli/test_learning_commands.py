import json
import subprocess
import sys

import pytest

from tests.needs import ROOT, TABLES
from tests.servers import Server


def votary(*arguments):
    command = [sys.executable, "-m", "votary", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.needs("tables")
def test_train_then_compare_then_serve(tmp_path):
    out, credit = tmp_path / "credit.yaml", TABLES / "german_credit.csv"
    trained = votary("train", credit, "--target", "DEFAULT", "--out", out)
    assert "Training on 1,000 rows, in 5 folds" in trained.stderr
    assert "\x1b" not in trained.stderr
    assert trained.stdout.splitlines()[-1].startswith("(ensemble)")
    compared = votary("compare", out, "--metric", "auc", "--html", tmp_path / "report.html")
    line = compared.stdout.splitlines()[-1]
    assert line.startswith("combiner: {kind: "), compared.stderr
    assert "<svg" in (tmp_path / "report.html").read_text()
    out.write_text(
        "".join(
            line + "\n" if old.startswith("combiner") else old for old in out.read_text().splitlines(True)
        )
    )
    again = votary("train", credit, "--target", "default", "--out", out)
    assert (again.returncode, "--force" in again.stderr, line in out.read_text()) == (1, True, True)
    with Server(tmp_path) as server:
        described = server.http.get("/v1/ensembles/credit").json()
        assert described["scores"]["auc"] > 0.7
        assert (
            json.dumps(server.predict("credit", [described["example"]])["predictions"][0]["prediction"])
            in "12"
        )

"""The job of docs/retrain.md, run week after week against a staging and a production server."""

import os
import re
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import clone

from tests.needs import ROOT
from tests.servers import ROW, Server, example_members, people

(JOB,) = re.findall(r"(?ms)^```bash\n(.*?)^```$", (ROOT / "docs/retrain.md").read_text())


def train(folder, week, flipped=0):
    """Write the week's member and rows. `flipped` is the share of training labels that are wrong."""
    rows = people(seed=week)
    wrong = np.arange(len(rows)) < flipped * len(rows)
    labels = np.where((rows.churn == "yes") != wrong, "yes", "no")
    model = clone(example_members()["churn"]["linear"]).fit(rows[list(ROW)], labels)
    folder.mkdir(exist_ok=True)
    joblib.dump(model, folder / "linear.joblib")
    people(seed=100 + week)[[*ROW, "churn"]].to_csv(folder / "fit.csv", index=False)
    (folder / "churn.yaml").write_text(
        "members: {linear: linear.joblib}\ndata: {path: fit.csv, target: churn}\n"
    )
    return model.predict_proba(people(1)[list(ROW)].assign(**ROW))[0, 1]


@pytest.mark.slow
def test_a_better_week_reaches_production_and_a_worse_one_changes_nothing(tmp_path, tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("staging"), "--no-pickle", admin_token="for-staging") as staging,
        Server(tmp_path_factory.mktemp("production"), "--no-pickle") as production,
    ):
        variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        for name, server in {"STAGING": staging, "PRODUCTION": production}.items():
            variables |= {f"{name}_URL": server.url, f"{name}_TOKEN": server.env["VOTARY_ADMIN_TOKEN"]}

        def run_job():
            options = {"cwd": tmp_path, "env": os.environ | variables, "capture_output": True, "text": True}
            return subprocess.run(["bash", "-c", JOB], **options)

        for week, flipped in ((1, 0.2), (2, 0)):
            chance = train(tmp_path / "models", week, flipped)
            done = run_job()
            assert done.returncode == 0, done.stderr
            reply = production.predict()
            assert reply["version"] == week
            assert reply["predictions"][0]["probabilities"]["yes"] == pytest.approx(chance)
        newest = production.votary("versions", "churn").stdout.splitlines()[1]
        assert all(said in newest for said in ("staging's version 2", "tested.votary"))

        train(tmp_path / "models", 3, flipped=0.2)
        refused = run_job()
        assert (refused.returncode, "log_loss" in refused.stderr) == (1, True), refused.stderr
        assert [
            server.http.get("/v1/ensembles/churn").json()["version"] for server in (staging, production)
        ] == [2, 2]

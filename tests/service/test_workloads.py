"""The reference workloads over HTTP, against the libraries that trained their members."""

import json
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest

from tests.servers import Server

pytestmark = pytest.mark.needs("shared")

NAMES = ["adult", "housing", "letter", "pendigits", "sms"]


def weights_of(workload):
    return {member: number + 1 for number, member in enumerate(workload["members"])}


@pytest.fixture(scope="module")
def served(workloads, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workloads")
    for name in NAMES:
        weights = weights_of(json.loads((workloads / name / "workload.json").read_text()))
        members = {member: str(workloads / name / f"{member}.joblib") for member in weights}
        definition = {"members": members, "combiner": {"kind": "vote", "weights": weights}}
        (folder / f"{name}.yaml").write_text(json.dumps(definition))
    with Server(folder) as server:
        yield server


def test_every_test_row_gets_the_answer_votes_and_weights_of_the_originals(served, workloads):
    """One test for all five, so that one process builds them."""
    for name in NAMES:
        check(served, name, workloads / name)
    for name in ("adult", "housing"):
        assert all(
            member["compiled"]
            for member in served.http.get(f"/v1/ensembles/{name}").json()["members"].values()
        )


def check(server, name, folder):
    workload = json.loads((folder / "workload.json").read_text())
    frame = pd.read_csv(folder / "test.csv").drop(columns=workload["target"])
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    found = server.predict(name, rows)["predictions"]
    alone = [server.predict(name, [row])["predictions"][0] for row in rows[:100]]
    found, frame = found + alone, pd.concat([frame, frame[:100]])
    weights = weights_of(workload)
    shares = {member: weight / sum(weights.values()) for member, weight in weights.items()}
    assert all(p["weights"] == found[0]["weights"] for p in found)
    assert found[0]["weights"] == pytest.approx(shares)
    outputs = []
    for member in weights:
        with warnings.catch_warnings(action="ignore"):
            model = joblib.load(folder / f"{member}.joblib")
            regression = workload["task"] == "regression"
            outputs.append(model.predict(frame) if regression else model.predict_proba(frame))
            votes = [p["votes"][member] for p in found]
            if regression:
                np.testing.assert_allclose(votes, outputs[-1], rtol=1e-5 if member == "xgboost" else 1e-9)
            else:
                assert votes == model.predict(frame).tolist(), (name, member)
    mean = np.average(outputs, axis=0, weights=list(weights.values()))
    if regression:
        np.testing.assert_allclose([p["prediction"] for p in found], mean, rtol=1e-5)
    else:
        np.testing.assert_allclose([list(p["probabilities"].values()) for p in found], mean, atol=1e-9)
        assert [p["prediction"] for p in found] == model.classes_[mean.argmax(axis=1)].tolist(), name

"""The reference workloads over HTTP, against the libraries that trained their members."""

import json
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest

from tests.servers import Server

pytestmark = pytest.mark.needs("tables")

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
    """All five are in one test, so that a parallel run builds them only once."""
    for name in NAMES:
        with warnings.catch_warnings(action="ignore"):  # the libraries warn about feature names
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
    models = {member: joblib.load(folder / f"{member}.joblib") for member in weights}
    answers = np.array([p["prediction"] for p in found])
    votes = {member: np.array([p["votes"][member] for p in found]) for member in weights}
    if workload["task"] == "regression":
        numbers = [model.predict(frame) for model in models.values()]
        for member, expected in zip(weights, numbers, strict=True):
            np.testing.assert_allclose(votes[member], expected, rtol=1e-5 if member == "xgboost" else 1e-9)
        np.testing.assert_allclose(answers, np.average(numbers, 0, list(weights.values())), rtol=1e-5)
        return
    untied = has_no_tie(models["knn"], frame) if "knn" in models else np.ones(len(frame), dtype=bool)
    for member, model in models.items():
        differs = votes[member] != model.predict(frame)
        assert not differs[untied if member == "knn" else ...].any(), (name, member)
    mean = np.average([model.predict_proba(frame) for model in models.values()], 0, list(weights.values()))
    probabilities = np.array([list(p["probabilities"].values()) for p in found])
    np.testing.assert_allclose(probabilities[untied], mean[untied], atol=1e-6)
    np.testing.assert_allclose(probabilities, mean, atol=shares.get("knn", 0) + 1e-6)
    assert (answers == model.classes_[mean.argmax(axis=1)])[untied].all(), name


def has_no_tie(knn, frame):
    """For each row, whether the last neighbour is nearer than the next. In a tie, either may be taken."""
    distances = knn.kneighbors(frame, knn.n_neighbors + 1)[0]
    untied = ~np.isclose(distances[:, -2], distances[:, -1])
    print(f"{untied.sum()} of {len(untied)} rows have no tie among neighbours")
    assert untied.mean() > 0.5
    return untied

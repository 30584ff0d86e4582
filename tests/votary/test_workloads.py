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
        with warnings.catch_warnings(action="ignore"):  # the libraries' own, about feature names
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
    settled = is_settled(models["knn"], frame) if "knn" in models else np.ones(len(frame), dtype=bool)
    for member, model in models.items():
        differs = votes[member] != model.predict(frame)
        assert not differs[settled if member == "knn" else ...].any(), (name, member)
    mean = np.average([model.predict_proba(frame) for model in models.values()], 0, list(weights.values()))
    probabilities = np.array([list(p["probabilities"].values()) for p in found])
    np.testing.assert_allclose(probabilities[settled], mean[settled], atol=1e-6)
    np.testing.assert_allclose(probabilities, mean, atol=shares.get("knn", 0) + 1e-6)
    assert (answers == model.classes_[mean.argmax(axis=1)])[settled].all(), name


def is_settled(knn, frame):
    """False where the last neighbour ties with the next: scikit-learn may then take either."""
    distances = knn.kneighbors(frame, knn.n_neighbors + 1)[0]
    settled = ~np.isclose(distances[:, -2], distances[:, -1])
    print(f"{settled.sum()} of {len(settled)} rows have no tie among neighbours")
    assert settled.mean() > 0.5
    return settled

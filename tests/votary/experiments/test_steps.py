"""The steps after the combiner as arms of an experiment, and through the client and the command."""

import json

import numpy as np
import pandas as pd
import pytest

import ensembles
import votary
from tests.servers import ROW, people, wait_for
from tests.votary.experiments.conftest import traffic

pytestmark = pytest.mark.slow


def loaded(server, name, tmp_path, **keys):
    """The server's ensemble with these further keys, built here. Gives its definition's path too."""
    members = {file.stem: str(file) for file in sorted((server.folder / name).glob("*.joblib"))}
    data = {"path": str(server.folder / name / "fit.csv"), "target": name}
    (path := tmp_path / "stepped.yaml").write_text(json.dumps({"members": members, "data": data} | keys))
    return ensembles.load(path), path


def test_shadow_arms_are_scored_by_their_own_steps(lab, tmp_path):
    arms = {"costly": {"costs": {"no": 1, "yes": 4}}, "careful": {"max_error": 0.1, "coverage": 0.9}}
    lab.start(arms=arms)
    (rows, labels), frame = traffic(200), people(200, 1)
    assert not any("set" in answer for answer in lab.predict(rows, id_column="key"))
    lab.send(labels)
    report = wait_for(lambda: (now := lab.report(200))["labelled"] == 200 and now)
    for arm, keys in arms.items():
        ensemble, _ = loaded(lab.server, "churn", tmp_path, **keys)
        assert report["arms"][arm]["score"] == pytest.approx(ensemble.score(frame, frame.churn))
        assert report["arms"][arm]["disagreement"] > 0


def test_the_client_types_the_intervals_of_a_splits_arm(regression, tmp_path):
    keys, server, rows = {"coverage": 0.8, "clip": [0, None]}, regression.server, people(60, 1)[list(ROW)]
    regression.start(mode="split", metric="mae", arms={"b": keys})
    expected = loaded(server, "spend", tmp_path, **keys)[0].predict_interval(rows)
    with votary.Client(server.url) as client:
        typed, frame = client.predict("spend", rows.to_dict("records")), client.predict("spend", rows)
    assert {answer.arm for answer in typed.predictions} == set(frame.arm) == {"control", "b"}
    for answer, ends in zip(typed.predictions, expected, strict=True):
        assert answer.interval == (pytest.approx(tuple(ends)) if answer.arm == "b" else None)
    np.testing.assert_allclose(frame[["lower", "upper"]], np.where(frame[["arm"]] == "b", expected, np.nan))


def test_the_command_writes_sets(recording, tmp_path):
    ensemble, path = loaded(recording, "churn", tmp_path, coverage=0.95)
    (rows := people(60, 1)).to_csv(tmp_path / "rows.csv", index=False)
    done = recording.votary("predict", path, tmp_path / "rows.csv", "-o", tmp_path / "out.csv")
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "out.csv")["set"].map(json.loads).tolist() == ensemble.predict_set(rows)

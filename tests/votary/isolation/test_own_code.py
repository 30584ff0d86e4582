"""What users' own code sees of a server, and what happens when that code is upgraded."""

import subprocess
import sys

import psutil
import pytest

from tests.programs import children_named, kill
from tests.servers import Server, wait_for
from tests.votary.changes.helpers import ok, problems, refusal, upload

pytestmark = pytest.mark.slow

MODULE = """
import os
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

__version__ = "{factor}.0"
with open(__file__ + ".environments", "a") as file:
    print(dict(os.environ), file=file)

class Times(RegressorMixin, BaseEstimator):
    def fit(self):
        self.n_features_in_ = 1
        return self

    def predict(self, rows):
        return {factor} * np.asarray(rows, dtype=float)[:, 0]
"""
SAVE = "import joblib, times; joblib.dump(times.Times().fit(), 'm.joblib')"
KEY = {"authorization": "Bearer secret-key"}


def install(folder, factor):
    (folder / "times.py").write_text(MODULE.format(factor=factor))


def serving(folder):
    env = {"PYTHONPATH": str(folder), "FEATURE_STORE_KEY": "for-the-member"}
    secrets = {"api_keys": "secret-key", "feedback_keys": "secret-labels"}
    database = f"sqlite:///{folder}/secret.db"
    return Server(folder, "--import", "times", env=env, database=database, **secrets)


def apply(server):
    member = upload(server, (server.folder / "m.joblib").read_bytes())
    return ok(server.admin.put("/v1/ensembles/e", json={"members": {"m": member}}))


def answer(server):
    return server.predict("e", [[1]])["predictions"][0]["prediction"]


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """A server whose version 1 was built with other code, and version 2 with the installed code."""
    install(folder := tmp_path_factory.mktemp("own"), 2)
    subprocess.run([sys.executable, "-c", SAVE], cwd=folder, check=True)
    (folder / "times.py.environments").unlink()
    with serving(folder) as server:
        apply(server)
        assert answer(server) == 2
    install(folder, 30)
    with serving(folder) as server:
        assert "answers differently" in problems(server)["e"]
        server.outcome = apply(server)
        yield server


def test_apply_serves_a_member_whose_answers_an_upgrade_has_changed(upgraded):
    assert (upgraded.outcome["warnings"], problems(upgraded), answer(upgraded)) == ([], {}, 30)


def test_an_edit_of_a_module_changes_a_served_version_only_through_apply(tmp_path):
    def end_members_processes():
        (fork_server,) = children_named(psutil.Process(server.process.pid), "fork_server")
        forked = fork_server.children()
        assert forked
        for each in forked:
            kill(each)
        wait_for(lambda: not any(each.is_running() for each in forked))

    install(tmp_path, 2)
    subprocess.run([sys.executable, "-c", SAVE], cwd=tmp_path, check=True)
    with serving(tmp_path) as server:
        apply(server)
        install(tmp_path, 30)
        end_members_processes()
        assert answer(server) == 2
        assert (apply(server)["version"], answer(server)) == (2, 30)
        assert not apply(server)["changed"]
        (tmp_path / "times.py").unlink()
        end_members_processes()
        assert (answer(server), problems(server)) == (30, {})
        ok(server.admin.post("/v1/ensembles/e/rollback"))
        assert answer(server) == 2


def test_callers_do_not_learn_why_a_kept_version_cannot_be_loaded(upgraded):
    for reply in (
        upgraded.http.post("/v1/ensembles/e/predict?version=1", json={"rows": [[1]]}, headers=KEY),
        upgraded.http.get("/v2/models/e/versions/1", headers=KEY),
    ):
        assert refusal(reply) == (503, "not_loaded")
        assert "Times" not in reply.text
    assert refusal(upgraded.http.get("/v2/models/e/versions/9", headers=KEY)) == (404, "unknown_version")


def test_builds_and_members_get_the_environment_without_the_servers_secrets(upgraded):
    environments = (upgraded.folder / "times.py.environments").read_text()
    assert environments.count("for-the-member") == len(environments.splitlines()) >= 2
    secrets = [
        upgraded.env[f"VOTARY_{name}"] for name in ("ADMIN_TOKEN", "API_KEYS", "FEEDBACK_KEYS", "DATABASE")
    ]
    assert [secret for secret in secrets if secret in environments] == []

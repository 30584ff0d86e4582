import json
import sqlite3
import zipfile
from contextlib import closing

import pytest

from tests.servers import Server, wait_for
from tests.votary.changes.helpers import ok, problems, rollback, write_folder
from tests.votary.store.release import RELEASED, answers


def unpack(release, folder):
    state = folder / ".votary"
    with zipfile.ZipFile(RELEASED / f"{release}.zip") as archive:
        archive.extractall(state)
    with closing(sqlite3.connect(state / "votary.db")) as db:
        db.executescript((state / "votary.sql").read_text())
    return state


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_store_that_an_earlier_release_wrote_answers_the_same(tmp_path, release):
    recorded = (unpack(release, tmp_path) / "answers.json").read_text()
    expected = json.loads(recorded, parse_float=lambda text: pytest.approx(float(text), rel=1e-9))
    with Server(tmp_path) as server:
        assert answers(server) == expected
        assert ok(rollback(server, "churn", 2))["version"] == 2


def test_a_migrated_store_supersedes_an_edit_that_waited_and_applies_a_new_definition(tmp_path):
    unpack("0.1.0", tmp_path)  # An experiment is running in it.
    with Server(write_folder(tmp_path, name="churn")) as server:
        assert "waits" in problems(server)["churn"]
        ok(rollback(server, "churn", 2))
        wait_for(lambda: "is superseded" in problems(server)["churn"])
        assert server.predict("churn")["version"] == 2
        write_folder(tmp_path, name="new")
        wait_for(lambda: server.admin.get("/v1/ensembles/new").is_success)


def test_a_version_that_lacks_a_score_and_the_file_to_measure_it_gets_a_margin_with_a_warning(tmp_path):
    unpack("0.1.0", tmp_path)  # The archive leaves out the file of `data`.
    base, experiment = "/v1/ensembles/churn", {"metric": "brier", "arms": {"stack": {"version": 4}}}
    with Server(tmp_path) as server:
        assert ok(server.admin.get(f"{base}/experiments/x"))["margin"] == 0.001
        ok(server.admin.post(f"{base}/experiments/x/stop"))
        started = ok(server.admin.post(f"{base}/experiments", json=experiment | {"name": "y"}))
    assert started["margin"] == 0.001
    (warning,) = started["warnings"]
    assert "control's error on `data` could not be measured" in warning

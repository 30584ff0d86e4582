"""`votary list`, `apply`, `swap`, `versions` and `rollback`, as an operator types them."""

import json
import socket

import pytest

from tests.servers import ROW, Server, people
from tests.votary.changes.helpers import chance, ok, saved, vote, write_folder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A server that made its own token, in a folder that the commands know nothing of."""
    env = {"XDG_STATE_HOME": str(tmp_path_factory.mktemp("home"))}
    with Server(tmp_path_factory.mktemp("models"), admin_token=None, env=env) as server:
        yield server


def run(server, *arguments):
    done = server.votary(*arguments)
    assert done.returncode == 0, done.stderr
    return done


def test_an_operator_applies_swaps_and_rolls_back_without_giving_a_token(local, tmp_path):
    assert (local.folder / ".votary/admin-token").stat().st_mode & 0o077 == 0
    people().to_csv(tmp_path / "fit.csv", index=False)
    write_folder(tmp_path, more="data: {path: fit.csv, target: churn}\n")
    (tmp_path / "new.joblib").write_bytes(saved(2))
    assert "e: version 1 is live." in run(local, "apply", tmp_path / "e.yaml").stdout
    again = run(local, "apply", tmp_path / "e.yaml")
    assert ("nothing to change" in again.stdout, "Uploading" in again.stderr) == (True, False)

    swapped = run(local, "swap", "e", "b", tmp_path / "new.joblib", "--weight", "3")
    assert all(said in swapped.stdout for said in ("version 2 is live", "Replaced member b.", "accuracy"))
    assert all(step in swapped.stderr for step in ("Uploading new.joblib", "Storing"))
    assert chance(ok(local.http.post("/v1/ensembles/e/predict", json={"rows": [ROW]}))) == vote(
        0, 2, weights=[1, 3]
    )
    assert run(local, "list").stdout.splitlines()[1].split()[:4] == ["e", "2", "classification", "vote"]
    assert json.loads(run(local, "rollback", "e", "--json").stdout)["version"] == 1
    lines = run(local, "versions", "e").stdout.splitlines()
    assert [line.split()[:2] for line in lines[1:3]] == [["1", "live"], ["2", "rolled"]]

    people(seed=1).to_csv(tmp_path / "later.csv", index=False)
    later = run(local, "swap", "e", "b", "--data", tmp_path / "later.csv", "--target", "churn", "--json")
    assert [change[:8] for change in json.loads(later.stdout)["changes"]] == ["Set data"]

    (tmp_path / "cut.joblib").write_bytes(saved(3)[:-200])
    failed = local.votary("swap", "e", "b", tmp_path / "cut.joblib")
    assert failed.returncode == 1
    assert "cut.joblib" in failed.stderr.splitlines()[-1]


def test_a_failure_is_one_clear_line(local, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for arguments, said in [
            (["list", "--url", f"127.0.0.1:{closed.getsockname()[1]}"], "No server answers"),
            (["versions", "absent"], "Error: There is no"),
            (["versions", "../x"], "is a path. Give the ensemble's name"),
            (["swap", "e", "b", tmp_path / "absent.pkl"], "absent.pkl: No such file"),
        ]:
            failed = local.votary(*arguments)
            assert failed.returncode == 1
            assert said in failed.stderr.splitlines()[-1]
            assert "Traceback" not in failed.stderr

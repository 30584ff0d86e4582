"""A real server follows its models folder. test_folder_watcher.py has the rules one by one, in process."""

import sys

import pytest
from sklearn.linear_model import LogisticRegression

from tests.servers import Server, people, wait_for
from tests.votary.changes.helpers import live, ok, problems, rollback, saved, swap, vote, write_folder

pytestmark = pytest.mark.slow


def becomes(server, name, version):
    wait_for(lambda: server.admin.get(f"/v1/ensembles/{name}").json().get("version") == version)
    return live(server, name)[1]


@pytest.fixture(scope="module")
def watching(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("models")) as server:
        yield server


def test_neither_an_edit_nor_a_restart_undoes_a_swap_or_a_rollback(tmp_path):
    with Server(write_folder(tmp_path)) as server:
        ok(swap(server, "e", "b", 2))
        write_folder(tmp_path, a=3)
        assert becomes(server, "e", 3) == vote(3, 2)
        ok(rollback(server, "e"))
        write_folder(tmp_path, a=3, more="combiner: {kind: vote, weights: {a: 1, b: 4}}\n")
        assert becomes(server, "e", 4) == vote(0, 2, weights=[1, 4])
        write_folder(tmp_path, a=3)  # going back to a definition that was applied before is an edit too
        assert becomes(server, "e", 5) == vote(0, 2)
        ok(rollback(server, "e", 1))
    write_folder(tmp_path, a=3, more="# Only a comment.\n")
    write_folder(tmp_path, a=4, name="added")
    with Server(tmp_path) as server:
        assert (live(server, "e"), live(server, "added")) == ((1, vote(0, 1)), (1, vote(4, 1)))


def test_a_refused_edit_is_told_only_to_the_admin_and_a_restart_does_not_slip_it_past_a_swap(tmp_path):
    rows = people()
    wider, widest = (LogisticRegression(C=c).fit(rows[["spend"]] / 100, rows["churn"]) for c in (1, 2))
    with Server(write_folder(tmp_path), "--public") as server:
        write_folder(tmp_path, b=wider)
        wait_for(lambda: "new_column" in problems(server).get("e", ""))
        assert "new_column" not in ok(server.http.get("/v1/ensembles"))["problems"]["e"]
        ok(swap(server, "e", "b", widest, allow="new_column"))
    with Server(tmp_path) as server:
        assert "new_column" in wait_for(lambda: problems(server).get("e"))
        assert ok(server.admin.get("/v1/ensembles/e"))["version"] == 2


def test_a_broken_definition_is_reported_and_a_removed_one_retires_nothing(watching):
    folder = write_folder(watching.folder, name="broken")
    becomes(watching, "broken", 1)
    write_folder(folder, more="combinr: {kind: vote}\n", name="broken")
    assert "combiner" in wait_for(lambda: problems(watching).get("broken"))
    write_folder(folder, b=2, name="broken")
    assert becomes(watching, "broken", 2) == vote(0, 2)
    (folder / "broken-b.joblib").unlink()
    wait_for(lambda: "broken-b.joblib" in problems(watching).get("broken", ""))
    (folder / "broken.yaml").unlink()
    wait_for(lambda: "broken" not in problems(watching))
    assert live(watching, "broken") == (2, vote(0, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a file is open for writing")
def test_a_half_copied_file_is_never_published_even_if_it_looks_whole(watching):
    rows = people().to_csv(index=False).splitlines(keepends=True)
    with (watching.folder / "half.csv").open("w") as table:
        table.writelines(rows[:150])
        table.flush()
        write_folder(watching.folder, more="data: {path: half.csv, target: churn}\n", name="half")
        wait_for(lambda: "still being written" in problems(watching).get("half", ""))
        table.writelines(rows[150:])
    becomes(watching, "half", 1)
    assert ok(watching.admin.get("/v1/ensembles/half"))["data_rows"] == 300
    (path := watching.folder / "half-b.joblib").write_bytes(saved(2)[:2000])
    wait_for(lambda: "half-b.joblib" in problems(watching).get("half", ""))
    assert live(watching, "half") == (1, vote(0, 1))
    path.write_bytes(saved(2))
    assert becomes(watching, "half", 2) == vote(0, 2)


def test_an_edit_waits_for_an_experiment(watching):
    write_folder(watching.folder, name="tested")
    becomes(watching, "tested", 1)
    ok(swap(watching, "tested", "b", 2))
    experiment = {"name": "x", "metric": "accuracy", "arms": {"old": {"version": 1}}}
    assert watching.admin.post("/v1/ensembles/tested/experiments", json=experiment).is_success
    write_folder(watching.folder, a=3, name="tested")
    wait_for(lambda: "is running" in problems(watching).get("tested", ""))
    assert swap(watching, "tested", "b", 4).status_code == 409
    ok(watching.admin.post("/v1/ensembles/tested/experiments/x/stop"))
    assert becomes(watching, "tested", 3) == vote(3, 2)


def test_an_edit_to_a_nested_definition_is_noticed(watching):
    write_folder(watching.folder / "parts")
    (watching.folder / "outer.yml").write_text("members: {inner: parts/e.yaml}\n")
    assert becomes(watching, "outer", 1) == vote(0, 1)
    write_folder(watching.folder / "parts", more="combiner: {kind: vote, weights: {a: 1, b: 4}}\n")
    assert becomes(watching, "outer", 2) == vote(0, 1, weights=[1, 4])

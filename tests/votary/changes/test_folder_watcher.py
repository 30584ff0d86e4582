"""The rules of the models folder in docs/changes.md and docs/replicas.md, without a server."""

import sys

import pytest

from tests.servers import wait_for
from tests.votary.changes.folders import NEEDS_A_NEW_COLUMN, WEIGHTS, Folder
from tests.votary.changes.helpers import saved, vote, write_folder
from votary.changes import folder_files, folder_watcher
from votary.changes.folder_watcher import FolderWatcher
from votary.errors import NotFoundError, UnavailableError
from votary.registry import Registry
from votary.settings import Settings
from votary.store import Store


def test_a_new_definition_is_served_and_an_edit_makes_a_version(folder):
    assert (folder.live, folder.problem) == ((1, vote(0, 1)), None)
    folder.edit(b=2)
    assert folder.live == (2, vote(0, 2))
    folder.edit(b=2, more=WEIGHTS)
    assert folder.live == (3, vote(0, 2, weights=[1, 4]))
    assert [entry["route"] for entry in folder.parts.store.history(folder.name)] == ["folder"] * 3


def test_an_edit_keeps_a_swap_of_another_member_and_overrides_a_swap_of_its_own(folder):
    folder.swap("b", 2)
    folder.edit(a=3)
    assert folder.live == (3, vote(3, 2))
    folder.edit(a=3, b=4)
    assert folder.live == (4, vote(3, 4))


def test_an_unchanged_definition_undoes_no_swap_when_touched_or_after_a_restart(folder):
    folder.swap("b", 2)
    assert folder.sync() == 0
    folder.file("-b.joblib").touch()
    assert folder.sync() == 1
    folder.edit(more="# Only a comment.\n")
    folder.restart()
    assert folder.sync() == 1
    assert (folder.live, folder.problem) == ((2, vote(0, 2)), None)


def test_a_restart_undoes_neither_a_rollback_nor_a_retirement(folder):
    folder.edit(b=2)
    folder.parts.rollback(folder.name)
    folder.restart()
    folder.sync()
    assert folder.live == (1, vote(0, 1))
    folder.parts.retire(folder.name)
    folder.restart()
    folder.sync()
    assert folder.parts.store.state(folder.name).live is None


def test_going_back_to_an_earlier_definition_is_an_edit(folder):
    folder.edit(b=2)
    folder.edit(b=1)
    assert folder.live == (3, vote(0, 1))


def test_an_old_folder_reverts_nothing_and_a_new_one_applies_only_what_is_new(folder, tmp_path):
    folder.swap("b", 2)
    Folder(folder.parts, tmp_path / "new image", folder.name).edit(a=3)
    assert folder.live == (3, vote(3, 2))
    Folder(folder.parts, tmp_path / "old image", folder.name).edit()
    assert folder.live == (3, vote(3, 2))


def test_an_edit_that_reaches_a_second_folder_late_does_not_undo_a_rollback(folder, tmp_path):
    other = Folder(folder.parts, tmp_path / "other", folder.name)
    other.edit()
    folder.edit(a=3)
    folder.parts.rollback(folder.name)
    other.edit(a=3)
    assert folder.live == (1, vote(0, 1))


def test_files_are_not_taken_until_they_have_settled(folder, monkeypatch):
    for module in (folder_files, folder_watcher):
        monkeypatch.setattr(module, "SETTLE_SECONDS", 3600)
    folder.write(b=2)
    assert folder.sync() == 0
    assert folder.live == (1, vote(0, 1))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a file is open for writing")
def test_a_file_that_is_open_for_writing_is_not_taken_even_if_it_looks_whole(folder):
    with folder.file("-b.joblib").open("wb") as file:
        file.write(saved(2))
        file.flush()
        folder.sync()
        assert (folder.live, folder.problem) == ((1, vote(0, 1)), "Its files are still being written.")
    folder.sync()
    assert (folder.live, folder.problem) == ((2, vote(0, 2)), None)


def test_files_that_change_during_their_build_are_not_made_live(folder, monkeypatch):
    publish = folder.parts.store.publish

    def write_again(digests):
        folder.write(b=3)
        publish(digests)

    with monkeypatch.context() as patch:
        patch.setattr(folder.parts.store, "publish", write_again)
        folder.edit(b=2)
    assert (folder.live, folder.problem) == ((1, vote(0, 1)), "Its files are still being written.")
    folder.sync()
    assert folder.live == (2, vote(0, 3))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: folder.write(more="combinr: {kind: vote}\n"), "Did you mean `combiner`"),
        (lambda folder: folder.file("-b.joblib").unlink(), "-b.joblib cannot be read"),
        (lambda folder: folder.write(b=NEEDS_A_NEW_COLUMN), "new_column"),
    ],
)
def test_a_refused_edit_is_reported_once_and_the_last_version_goes_on(folder, damage, cause):
    damage(folder)
    assert [folder.sync(), folder.sync()] == [1, 0]
    assert cause in folder.problem
    assert folder.live == (1, vote(0, 1))
    folder.edit(b=2)
    assert (folder.live, folder.problem) == ((2, vote(0, 2)), None)


def test_a_refused_edit_is_tried_again_after_a_restart_or_a_touch(folder):
    folder.edit(b=NEEDS_A_NEW_COLUMN)
    folder.restart()
    folder.sync()
    folder.file(".yaml").touch()
    folder.sync()
    assert folder.parts.failed_builds.count(folder.name) == 3


def test_callers_of_a_definition_that_was_never_served_are_told_why(empty):
    empty.file(".yml").write_text("members: {a: a.joblib}")
    empty.edit()
    with pytest.raises(NotFoundError, match=r"is not being served\. Both .* define it"):
        empty.parts.registry.get(empty.name)


def test_removing_a_definition_retires_nothing_and_clears_its_problem(folder):
    folder.edit(more="combinr: {}\n")
    assert folder.problem
    folder.file(".yaml").unlink()
    folder.sync()
    assert (folder.live, folder.problem) == ((1, vote(0, 1)), None)


def test_an_edit_waits_until_an_experiment_ends(folder):
    folder.parts.start_experiment(folder.name)
    folder.edit(a=3)
    assert "is running" in folder.problem
    assert folder.live == (1, vote(0, 1))
    folder.parts.end_experiment(folder.name, promote="new")
    folder.sync()
    assert (folder.live, folder.problem) == ((3, vote(3, 9)), None)


def test_an_edit_to_a_nested_definition_is_noticed(empty):
    write_folder(empty.path / "parts")
    empty.file(".yml").write_text("members: {inner: parts/e.yaml}\n")
    empty.sync()
    write_folder(empty.path / "parts", more=WEIGHTS)
    empty.sync()
    assert empty.live == (2, vote(0, 1, weights=[1, 4]))


def test_a_worker_is_ready_once_its_folder_is_dealt_with_and_tells_only_the_admin_of_causes(parts, tmp_path):
    (tmp_path / "broken.yaml").write_text("membres: {}")
    settings = Settings(folder=tmp_path, public=True)
    store = Store(settings)
    registry = Registry(store, settings)
    watcher = FolderWatcher(store, registry, parts.changes, settings)
    with registry:
        with pytest.raises(UnavailableError, match="still loading"):
            registry.get("broken")
        with watcher:
            wait_for(lambda: registry.ready)
        problems = registry.current_problems()
        assert ("membres" in problems.ensembles["broken"], problems.store) == (True, None)
        assert "membres" not in registry.current_problems(for_admin=False).ensembles["broken"]

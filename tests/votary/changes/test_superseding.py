"""An edit in the models folder that was refused, or that waited, never overrides what happened afterwards."""

import json
import shutil

import pytest
from sklearn.linear_model import LogisticRegression

from tests.votary.changes.folders import NEEDS_A_NEW_COLUMN, ROWS, WEIGHTS, Folder
from tests.votary.changes.helpers import vote
from votary.changes import folder_sync
from votary.changes.edits import swap_member
from votary.changes.options import ChangeOptions
from votary.errors import UnavailableError
from votary.store import tables

HOTFIX = LogisticRegression(C=2).fit(ROWS[["spend"]] / 100, ROWS["churn"])


def restart(folder):
    folder.restart()


def chmod(folder):
    folder.file("-b.joblib").chmod(0o640)


def touch(folder):
    folder.file(".yaml").touch()


def fresh_replica(folder):
    shutil.rmtree(folder.path / ".votary")
    folder.restart()


def live_number(folder):
    return folder.parts.store.state(folder.name).live


def assert_superseded(folder, number):
    """The live version stays, whatever makes a replica look at the edit again."""
    for look_again in (restart, chmod, touch, fresh_replica):
        look_again(folder)
        assert folder.sync() == 1
        assert live_number(folder) == number
        assert "is superseded" in folder.problem


def test_an_edited_member_inherits_no_key_from_a_swap(folder):
    edit = swap_member("b", {"path": folder.parts.upload(2), "classes": ["yes", "no"]})
    folder.parts.changes.change(folder.name, edit, ChangeOptions("swap"))
    folder.edit(b=3)
    assert folder.live == (3, vote(0, 3))


@pytest.mark.parametrize("member", "ab")
@pytest.mark.parametrize("first", [chmod, fresh_replica])
def test_a_refused_edit_does_not_slip_past_a_later_swap(folder, member, first):
    folder.edit(b=NEEDS_A_NEW_COLUMN)
    folder.swap(member, HOTFIX, allow=["new_column"])
    first(folder)
    folder.sync()
    assert_superseded(folder, 2)
    assert "new_column" in folder.problem


@pytest.mark.parametrize("swaps", [0, 1])
def test_a_rollback_supersedes_an_edit_that_waited_for_an_experiment(folder, swaps):
    """With no earlier version, the rollback only ends the experiment."""
    if swaps:
        folder.swap("b", 2)
    folder.parts.start_experiment(folder.name)
    folder.edit(a=3)
    folder.parts.rollback(folder.name)
    folder.sync()
    assert_superseded(folder, 1)


def test_a_promotion_supersedes_all_of_a_waiting_edit_that_shares_a_member_with_it(folder):
    folder.parts.start_experiment(folder.name)
    folder.edit(a=3, b=4)
    folder.parts.end_experiment(folder.name, promote="new")
    assert_superseded(folder, 2)
    assert 'member "a", member "b"' in folder.problem


def test_a_rollback_supersedes_an_edit_that_is_being_built(folder, monkeypatch):
    folder.swap("b", 2)
    with monkeypatch.context() as patch:
        patch.setattr(folder.parts.store, "publish", lambda _: folder.parts.rollback(folder.name))
        folder.edit(a=3)
    assert_superseded(folder, 1)


def test_a_retirement_supersedes_a_refused_edit(folder):
    folder.edit(b=NEEDS_A_NEW_COLUMN)
    folder.parts.retire(folder.name)
    assert_superseded(folder, None)


def test_an_edit_keeps_its_age_through_an_outage_and_a_restart(folder, monkeypatch):
    def down(*_):
        raise UnavailableError("The database is down.")

    with monkeypatch.context() as patch:
        patch.setattr(folder.parts.store.presence, "lease", down)
        folder.edit(b=3)
    folder.swap("b", 2)  # as through a replica that could still reach the database
    assert_superseded(folder, 2)


def test_making_a_file_readable_is_no_new_edit(folder, monkeypatch):
    def denied(path):
        raise PermissionError(13, "Permission denied", str(path))

    with monkeypatch.context() as patch:  # No mode would keep root from reading it.
        patch.setattr(folder_sync, "digest_of", denied)
        folder.edit(b=3)
    assert "Permission denied" in folder.problem
    folder.swap("b", 2)
    chmod(folder)
    folder.sync()
    assert_superseded(folder, 2)


def test_a_refusal_by_the_last_release_is_superseded_too(folder):
    """That release noted a refusal in the state folder alone."""
    folder.edit(b=NEEDS_A_NEW_COLUMN)
    with folder.parts.store.writing() as db:
        db.execute(tables.seen_definitions.delete().where(tables.seen_definitions.c.ensemble == folder.name))
    shutil.rmtree(folder.path / ".votary/applied/.sightings")
    state = folder.path / ".votary/applied" / folder.name
    keys = ("signature", "at", "problem", "fingerprint", "application")
    state.write_text(json.dumps({key: json.loads(state.read_text())[key] for key in keys} | {"revision": 1}))
    folder.swap("b", HOTFIX, allow=["new_column"])
    assert_superseded(folder, 2)


@pytest.fixture
def superseded(folder):
    """The folder has the model 3 as `b`, which waited and was superseded by the model 9 in version 2."""
    folder.parts.start_experiment(folder.name)
    folder.edit(b=3)
    folder.parts.end_experiment(folder.name, promote="new")
    folder.sync()
    return folder


def test_the_next_edit_applies_only_itself_and_a_new_file_wins(superseded):
    superseded.edit(b=3, more=WEIGHTS)
    assert superseded.live == (3, vote(0, 9, weights=[1, 4]))
    assert_superseded(superseded, 3)
    superseded.edit(b=4, more=WEIGHTS)
    assert (superseded.live, superseded.problem) == ((4, vote(0, 4, weights=[1, 4])), None)


def test_undoing_a_superseded_edit_changes_nothing_and_making_it_again_is_a_new_edit(superseded):
    superseded.edit()
    assert (superseded.live, superseded.problem) == ((2, vote(0, 9)), None)
    superseded.edit(b=3)
    assert (superseded.live, superseded.problem) == ((3, vote(0, 3)), None)


def test_making_a_superseded_edit_live_by_hand_clears_its_problem_for_good(superseded):
    superseded.swap("b", 3)
    superseded.sync()
    assert superseded.problem is None
    superseded.swap("b", 2)
    fresh_replica(superseded)
    superseded.sync()
    assert (superseded.live, superseded.problem) == ((4, vote(0, 2)), None)


def test_of_two_images_that_waited_the_newer_wins_in_either_order(folder, tmp_path):
    older, newer = (Folder(folder.parts, tmp_path / name, folder.name) for name in ("older", "newer"))
    for order, (a, b) in [((older, newer), (2, 3)), ((newer, older), (4, 5))]:
        with folder.parts.store.editing(folder.name) as catalog:
            catalog.start_experiment(f"x{a}", {"control": catalog.state.live}, {"mode": "shadow"})
        older.edit(b=a)
        newer.edit(b=b)
        folder.parts.changes.end_experiment(folder.name, f"x{a}", ChangeOptions("promote"))
        for each in order:
            each.sync()
        assert folder.live[1] == vote(0, b)
    assert "is superseded" in older.problem

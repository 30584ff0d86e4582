"""The rules of changes in docs/changes.md, without a server."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from ensembles.errors import BuildError, DefinitionError, GuardError
from tests.servers import people
from tests.votary.changes.helpers import model, saved, vote
from votary.changes.edits import remove_member, set_combiner, swap_member
from votary.changes.options import ChangeOptions
from votary.errors import ConflictError, NotFoundError, PreconditionError

ROWS = people(seed=100)


@pytest.fixture
def name(parts, new_name):
    parts.create(new_name)
    return new_name


def labelled(parts):
    return {"path": parts.upload(ROWS.to_csv(index=False).encode()), "target": "churn"}


def history(parts, name):
    return [(entry["route"], entry["version"]) for entry in reversed(parts.store.history(name))]


def test_a_swap_is_served_when_it_returns_and_reports_what_changed(parts, new_name):
    parts.create(new_name, data=labelled(parts))
    outcome = parts.swap(new_name, "b", 5)
    assert parts.live(new_name) == (2, vote(0, 5))
    before, after = (
        np.where(sum(model(number).predict_proba(ROWS)[:, 1] for number in pair) > 1, "yes", "no")
        for pair in ((0, 1), (0, 5))
    )
    assert (outcome.previous, outcome.changes, outcome.warnings) == (1, ["Replaced member b."], [])
    assert outcome.scores_before["accuracy"] == pytest.approx(np.mean(before == ROWS["churn"]))
    assert outcome.scores_after["accuracy"] == pytest.approx(np.mean(after == ROWS["churn"]))
    assert outcome.changed_share == pytest.approx(np.mean(before != after))
    assert parts.rollback(new_name).changed_share == outcome.changed_share


def test_a_dry_run_reports_a_change_and_makes_none(parts, name):
    parts.swap(name, "b", 2)
    outcomes = [
        parts.swap(name, "a", 3, dry_run=True),
        parts.rollback(name, dry_run=True),
        parts.retire(name, dry_run=True),
    ]
    assert [(each.changed, each.version, *each.changes) for each in outcomes] == [
        (True, 2, "Replaced member a."),
        (True, 2, "Replaced member b."),
        (True, 2, "Retired the ensemble."),
    ]
    assert history(parts, name) == [("apply", 1), ("swap", 2)]
    assert parts.live(name) == (2, vote(0, 2))


def test_a_change_that_changes_nothing_makes_no_version(parts, name):
    outcomes = [
        parts.create(name),
        parts.swap(name, "b", 1),
        parts.changes.change(name, set_combiner({"kind": "vote"}), ChangeOptions("combiner")),
        parts.rollback(name, 1),
    ]
    assert [(outcome.changed, outcome.version) for outcome in outcomes] == [(False, 1)] * 4
    assert history(parts, name) == [("apply", 1)]


def test_if_match_refuses_every_kind_of_change_unless_its_version_is_live(parts, name):
    assert parts.swap(name, "b", 2, if_match=[1]).version == 2
    with pytest.raises(PreconditionError, match="version 2 is live"):
        parts.swap(name, "b", 3, if_match=[1])
    for change in (parts.rollback, parts.retire):
        with pytest.raises(PreconditionError, match="version 2 is live"):
            change(name, if_match=[1])
    assert parts.live(name) == (2, vote(0, 2))


def test_concurrent_swaps_both_take_effect(parts, name):
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(lambda job: parts.swap(name, *job), [("a", 2), ("b", 3)]))
    assert sorted(outcome.version for outcome in outcomes) == [2, 3]
    assert parts.live(name) == (3, vote(2, 3))


def test_an_edit_is_applied_again_if_a_rollback_overtakes_its_build(parts, name):
    parts.swap(name, "b", 2)

    def overtake(step):
        if step == "Storing" and parts.store.state(name).live == 2:
            parts.rollback(name)

    assert parts.swap(name, "a", 3, progress=overtake).previous == 1
    assert parts.live(name) == (3, vote(3, 1))


@pytest.mark.parametrize(
    ("guard", "member", "new"),
    [
        ("new_member", "c", lambda: 2),
        ("new_column", "b", lambda: LogisticRegression().fit(ROWS[["age", "spend"]] / 100, ROWS["churn"])),
        (
            "new_classes",
            "b",
            lambda: LogisticRegression().fit(pd.DataFrame({"age": [0, 1, 2]}), ["no", "yes", "maybe"]),
        ),
    ],
)
def test_a_guard_refuses_a_swap_unless_it_is_allowed(parts, name, guard, member, new):
    with pytest.raises(GuardError) as refusal:
        parts.swap(name, member, new())
    assert (refusal.value.code, parts.failed_builds.count(name)) == (guard, 1)
    assert parts.live(name) == (1, vote(0, 1))
    assert parts.swap(name, member, new(), allow=[guard]).version == 2


def test_a_member_that_is_no_better_than_a_constant_trips_a_guard(parts, new_name):
    parts.create(new_name, data=labelled(parts))
    backwards = LogisticRegression().fit(ROWS[["age"]], np.where(ROWS["churn"] == "yes", "no", "yes"))
    with pytest.raises(GuardError) as refusal:
        parts.swap(new_name, "b", backwards)
    assert refusal.value.code == "weak_member"
    assert parts.swap(new_name, "b", backwards, allow=["weak_member", "worse"]).version == 2


def test_a_swap_under_a_fitted_stacker_trips_a_guard(parts, new_name):
    outputs = np.column_stack([model(number).predict_proba(ROWS)[:, 1] for number in (0, 1)])
    stacker = parts.upload(LogisticRegression().fit(outputs, ROWS["churn"]))
    parts.create(new_name, combiner={"kind": "stack", "model": stacker})
    with pytest.raises(GuardError) as refusal:
        parts.swap(new_name, "b", 2)
    assert refusal.value.code == "stale_stacker"
    assert parts.swap(new_name, "b", 2, allow=["stale_stacker"]).version == 2


def test_a_member_is_added_with_its_weight_and_removed_with_it(parts, name):
    add = swap_member("c", {"path": parts.upload(2)}, weight=3, allow=["new_member"])
    parts.changes.change(name, add, ChangeOptions("swap"))
    assert parts.live(name) == (2, vote(0, 1, 2, weights=[1, 1, 3]))
    parts.changes.change(name, remove_member("a"), ChangeOptions("remove"))
    assert parts.live(name) == (3, vote(1, 2, weights=[1, 3]))


def test_each_rollback_goes_further_back_and_never_to_a_version_that_was_rolled_back_from(parts, name):
    parts.swap(name, "b", 2)
    parts.swap(name, "b", 3)
    assert parts.rollback(name).version == 2
    parts.swap(name, "b", 4)
    assert [parts.rollback(name).version for _ in range(2)] == [2, 1]
    with pytest.raises(ConflictError, match="no earlier version"):
        parts.rollback(name)
    with pytest.raises(NotFoundError, match="no version 9"):
        parts.rollback(name, 9)
    parts.rollback(name, 3)
    assert parts.live(name) == (3, vote(0, 3))
    assert [version for _, version in history(parts, name)] == [1, 2, 3, 2, 4, 2, 1, 3]


def test_a_retired_ensemble_is_not_served_and_a_rollback_brings_it_back(parts, name):
    assert parts.retire(name).version is None
    with pytest.raises(NotFoundError):
        parts.registry.get(name)
    with pytest.raises(NotFoundError):
        parts.swap(name, "b", 2)
    parts.rollback(name)
    assert parts.live(name) == (1, vote(0, 1))


def test_a_running_experiment_refuses_changes_but_not_dry_runs(parts, name):
    parts.start_experiment(name)
    with pytest.raises(ConflictError, match='"x" is running'):
        parts.swap(name, "b", 2)
    with pytest.raises(ConflictError, match='"x" is running'):
        parts.retire(name)
    assert parts.swap(name, "b", 2, dry_run=True).changed
    assert parts.live(name) == (1, vote(0, 1))
    parts.end_experiment(name, promote="new")
    assert parts.live(name) == (2, vote(0, 9))
    assert parts.swap(name, "b", 2).version == 3


def test_a_rollback_ends_a_running_experiment_and_its_dry_run_does_not(parts, name):
    parts.swap(name, "b", 2)
    parts.start_experiment(name)
    parts.rollback(name, dry_run=True)
    assert parts.store.experiment(name, "x").outcome is None
    parts.rollback(name)
    assert parts.store.experiment(name, "x").outcome == "rolled_back"
    assert (parts.live(name), parts.registry.get(name).experiment) == ((1, vote(0, 1)), None)


def test_promoting_after_the_end_does_not_undo_a_later_change(parts, name):
    parts.start_experiment(name)
    parts.end_experiment(name)
    parts.swap(name, "a", 2)
    with pytest.raises(ConflictError, match="promoting would undo"):
        parts.end_experiment(name, promote="new")
    assert parts.live(name) == (3, vote(2, 1))


def test_a_name_that_is_unknown_or_not_allowed_is_refused(parts):
    for change in (parts.rollback, parts.retire):
        with pytest.raises(NotFoundError, match="no ensemble"):
            change("absent")
    with pytest.raises(DefinitionError, match="cannot be named"):
        parts.create("a b")


def test_a_file_that_cannot_be_built_is_named_and_the_old_version_goes_on(parts, name):
    cut = saved(2)[:-200]
    with pytest.raises(BuildError, match=r"new\.joblib"):
        parts.swap(name, "b", cut, file_names={parts.upload(cut): "new.joblib"})
    assert parts.live(name) == (1, vote(0, 1))
    assert history(parts, name) == [("apply", 1)]

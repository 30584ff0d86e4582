import itertools
import time
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import ensembles
from ensembles.train import budget, cross_validation, recipes, training
from ensembles.train.columns import training_table
from ensembles.train.combining import chosen_keys, fit_data_of
from tests.ensembles.train.tables import frame, trained


def table_of(rows, say=print):
    return training_table(rows, "y", None, say)


def awkward(classes, text=False):
    """A table with gaps, many categories, a long tail, repeated rows and a column named as the fold's is."""
    rows, random = frame(150, classes), np.random.default_rng(0)
    rows = rows.assign(Fold=random.choice(list("abcdefghijkl"), 150), tail=random.lognormal(0, 2, 150))
    if text:
        rows["comment"] = [f"they said word{n % 70} about {y}" for n, y in enumerate(rows.y.sample(frac=1))]
    rows.loc[5, "b"] = rows.loc[6, "kind"] = np.nan
    return pd.concat([rows, rows[:10]], ignore_index=True)


def assert_builds_as_reported(found, out):
    ensemble = ensembles.load(out)
    described = ensemble.describe()
    assert ensemble.compiled, {name: member.get("why") for name, member in described["members"].items()}
    assert "allow" not in found.keys
    assert described["scores"] == pytest.approx(found.scores, rel=1e-3)
    for name, scores in found.member_scores.items():
        assert described["members"][name]["scores"] == pytest.approx(scores, rel=1e-3)
    return described


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "text", "boosters"),
    [
        ((False, True), False, True),
        (("c", "a", "b"), True, True),
        ((), False, True),
        ((5, 7, 9), False, False),
    ],
)
def test_every_recipe_builds_compiled_and_scores_as_reported(classes, text, boosters, tmp_path, monkeypatch):
    monkeypatch.setattr(cross_validation, "LEAST_MEMBERS", 100)
    monkeypatch.setattr(cross_validation, "TRIAL_ROWS", 1)
    for limit in ("MAX_ROUNDS", "MAX_TREES", "MAX_EPOCHS"):
        monkeypatch.setattr(recipes, limit, 12)
    if not boosters:
        monkeypatch.setattr(recipes, "find_spec", lambda name: None)
    table = table_of(awkward(classes, text))
    found = trained(table, tmp_path / "it: [no].yaml")
    assert set(found.members) == set(recipes.recipes(table, 0))
    assert ("catboost" in found.members) == boosters
    assert_builds_as_reported(found, tmp_path / "it: [no].yaml")


def test_each_row_is_scored_by_the_one_model_that_never_saw_it(tmp_path, only):
    only("linear", "shallow")
    found = trained(table_of(frame()), tmp_path / "it.yaml", stack=True)
    assert assert_builds_as_reported(found, tmp_path / "it.yaml")["combiner"]["kind"] == "stack"
    data, answers = pd.read_parquet(tmp_path / "it/data.parquet"), np.zeros((120, 2))
    for fold, held in data.groupby("fold"):
        model = joblib.load(tmp_path / f"it/linear-{fold}.joblib")
        assert model[0]["numbers"][-1].mean_[0] == pytest.approx(data.a.drop(held.index).mean())
        answers[held.index] = model.predict_proba(held)
    assert found.member_scores["linear"]["log_loss"] == pytest.approx(log_loss(data.y, answers))


def test_a_class_with_one_row_is_trained_on_and_not_scored(tmp_path, only):
    only("linear", "xgboost")
    rows, notes = frame(classes=(1, 2, 3)), []
    rows.loc[0, "y"] = 0
    found = trained(table_of(rows, notes.append), tmp_path / "it.yaml", stack=True, say=notes.append)
    described = assert_builds_as_reported(found, tmp_path / "it.yaml")
    assert (described["classes"], described["data_rows"]) == ([0, 1, 2, 3], 119)
    assert {"Only one row has", "Left out the sta"} <= {note[:16] for note in notes}


def test_a_target_of_noise_is_not_flattered_and_still_builds(tmp_path, only):
    only("boost", "linear")
    rows, notes = frame().assign(y=np.random.default_rng(0).normal(size=120)), []
    found = trained(table_of(rows), tmp_path / "it.yaml", say=notes.append)
    assert found.scores["r2"] < 0
    assert any(note.startswith("No member does better than a constant") for note in notes)
    assert ensembles.load(tmp_path / "it.yaml").describe()["scores"] == pytest.approx(found.scores)


def test_a_member_that_fails_is_left_out_with_the_files_of_its_earlier_result(tmp_path, monkeypatch):
    table, notes = table_of(frame()), []
    linear = recipes.recipes(table, 0)["linear"]

    def missing_library():
        raise OSError("libomp is missing")

    for other in (linear, replace(linear, make=missing_library)):
        monkeypatch.setattr(training, "recipes", lambda *_, other=other: {"one": linear, "other": other})
        trained(table, tmp_path / "it.yaml", say=notes.append)
    assert 'Left out the member "other"' in notes[-1]
    assert "libomp is missing" in notes[-1]
    assert {file.name.partition("-")[0] for file in (tmp_path / "it").iterdir()} == {"one", "data.parquet"}


@pytest.mark.parametrize("seconds", [10, 40])
def test_the_time_limit_is_kept_on_a_slow_clock(seconds, tmp_path, monkeypatch):
    """Each reading of this clock, and so each round of a search, takes a twentieth of a second."""
    ticks, notes = itertools.count(), []
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 20)
    monkeypatch.setattr("ensembles.threads._budget", 1)
    found = trained(table_of(frame()), tmp_path / "it.yaml", seconds=seconds, say=notes.append)
    assert seconds / 4 < time.monotonic() <= seconds
    assert any("time limit" in note for note in notes)
    assert found.scores["auc"] > 0.7


def test_with_no_time_left_one_member_is_trained_on_a_sample_that_has_every_class(tmp_path):
    rows, notes = frame(5000, (1, 2)), []
    rows.loc[[4000, 4001], "y"] = 3
    found = trained(table_of(rows), tmp_path / "it.yaml", seconds=1e-3, say=notes.append)
    assert list(found.members) == ["linear"]
    assert notes[0].endswith("of the 5,000 rows. A longer --time trains on more.")
    assert assert_builds_as_reported(found, tmp_path / "it.yaml")["classes"] == [1, 2, 3]


@pytest.mark.parametrize(("power", "calibrates"), [(1, False), (0.3, True)])
def test_it_calibrates_members_that_are_too_unsure(power, calibrates):
    random = np.random.default_rng(0)
    true = random.dirichlet([0.5] * 12, 3000)
    labels = (true.cumsum(axis=1) < random.random((3000, 1))).sum(axis=1)
    given = true**power / (true**power).sum(axis=1, keepdims=True)
    keys, scores = chosen_keys(fit_data_of({"one": given, "same": given}, labels), False, print)
    assert keys.get("calibrate", False) == calibrates
    assert scores["log_loss"] == pytest.approx(log_loss(labels, true), rel=0.005)


def test_a_table_too_large_for_memory_is_sampled_however_long_the_time(tmp_path, monkeypatch, only):
    only("linear")
    monkeypatch.setattr(budget, "MAX_CELLS", 1200 * 8)  # Six encoded columns and two classes make a row.
    notes = []
    trained(table_of(frame(3000)), tmp_path / "it.yaml", say=notes.append)
    rows = len(pd.read_parquet(tmp_path / "it/data.parquet"))
    assert 1200 <= rows <= 1204
    assert notes[0] == f"Left out {3000 - rows:,} of the 3,000 rows. More would take too much memory."


@pytest.mark.parametrize(("step", "rows"), [(0.01, 5000), (5, 1250)])
def test_a_slow_machine_takes_fewer_rows(step, rows, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) * step)
    found = budget.budget_for(table_of(frame(5000)), 30, 30, print)
    assert len(found.table.rows) == pytest.approx(rows, abs=4)
    assert found.deadline < 30 - step / 2

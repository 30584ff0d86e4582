"""The live version and a new one are scored on the same rows, and neither on rows that it learned from."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.neighbors import KNeighborsClassifier

from ensembles.builds import assembly
from ensembles.builds.before_after import _difference
from ensembles.combiners.stack import StackOptions
from ensembles.data.from_frames import as_table
from ensembles.data.held_out import HeldOut, row_hashes
from ensembles.data.schema import Input, Schema
from ensembles.metrics import Estimate
from tests.ensembles.builds.versions import Versions
from tests.ensembles.samples import prepared, saved, table, trio

GATE = "combiner: {kind: gate, gate: neighbours, top: 1}"


@pytest.fixture
def apply(tmp_path):
    """Applies a definition, and gives the ensemble and its comparison with the version before."""
    versions = Versions(tmp_path / "files")

    def apply(members, lines="", data=None, allow=()):
        ensemble = versions.apply(saved(tmp_path, members, lines, data), allow)
        return ensemble, versions.live.get("comparison")

    return apply


def joined(*tables):
    return tuple(pd.concat(parts, ignore_index=True) for parts in zip(*tables, strict=True))


def linear(seed=5):
    return {"linear": prepared(LogisticRegression()).fit(*table(400, seed))}


def test_both_versions_are_scored_on_the_new_rows(apply):
    rows, truth = table(300, 2, ())
    noisy = table(300, 1, ())
    old, first = apply(trio(()), data=(noisy[0], noisy[1] + np.tile([8, -8], 150)))
    new, found = apply({"linear": prepared(Ridge(300)).fit(*table(400, 0, ()))}, data=(rows, truth))
    assert (first, found["rows"], found["left_out"]) == (None, 300, 0)
    for key, ensemble in (("scores_before", old), ("scores_after", new)):
        assert found[key]["rmse"] == pytest.approx(root_mean_squared_error(truth, ensemble.predict(rows)))
    errors = [np.abs(ensemble.predict(rows) - truth) for ensemble in (new, old)]
    mae = found["differences"]["mae"]
    assert (mae["low"], mae["high"]) == pytest.approx(
        stats.ttest_rel(*errors).confidence_interval(), abs=1e-3
    )


@pytest.mark.parametrize(("rows", "differing"), [(40, 0.3), (150, 0.03), (2000, 0.01)])
def test_equally_good_versions_are_seldom_told_apart(rows, differing):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(2000):
        gaps = random.choice([-1.0, 0, 1], rows, p=[differing / 2, 1 - differing, differing / 2])
        found = _difference(
            Estimate(0, np.zeros(rows)), Estimate(gaps.mean(), gaps - gaps.mean()), counts=True
        )
        alarms += found["low"] > 0
    assert alarms <= 0.03 * 2000


@pytest.mark.parametrize("stores_answers", [True, False])
def test_rows_that_the_live_combiner_learned_from_get_out_of_fold_answers(apply, monkeypatch, stores_answers):
    rows, truth = table(300, 1)
    with monkeypatch.context() as patch:
        if not stores_answers:  # as earlier releases stored a version
            patch.setattr(assembly, "held_out_of", lambda *_: None)
        old, _ = apply(trio(), GATE, (rows, truth))
    fresh = table(100, 2)
    _, found = apply(trio(), data=joined(fresh, (rows[::-1], truth[::-1])))
    out_of_fold, on_fresh = old.describe()["scores"]["accuracy"], (old.predict(fresh[0]) == fresh[1]).mean()
    assert (old.predict(rows) == truth).mean() > out_of_fold
    assert found["scores_before"]["accuracy"] == pytest.approx((3 * out_of_fold + on_fresh) / 4)


def test_a_stored_stack_that_reads_probabilities_is_scored_as_one(apply, monkeypatch):
    with monkeypatch.context() as patch:  # as earlier releases learned and stored it
        patch.setattr(assembly, "held_out_of", lambda *_: None)
        patch.setattr(StackOptions, "reads_log_odds", False)
        old, _ = apply(trio(), "combiner: stack", table(300, 1))
    new, found = apply(trio(), "combiner: stack", table(300, 1))
    assert found["scores_before"] == pytest.approx(old.describe()["scores"])
    assert found["scores_before"] != pytest.approx(new.describe()["scores"])


def test_the_new_combiner_is_scored_out_of_fold(apply):
    apply(trio(), data=table(300, 1))
    new, found = apply(trio(), GATE, table(300, 1))
    assert found["scores_after"] == pytest.approx(new.describe()["scores"])


def test_rows_that_a_live_member_stores_are_left_out(apply):
    training, fresh = table(400), table(200, 2)
    old, _ = apply({"near": prepared(KNeighborsClassifier(1)).fit(*training)}, data=table(100, 1))
    _, found = apply(linear(), data=joined(training, fresh))
    assert (found["rows"], found["left_out"]) == (200, 400)
    assert found["scores_before"]["accuracy"] == pytest.approx((old.predict(fresh[0]) == fresh[1]).mean())


def test_only_the_live_versions_own_data_is_fair_once_its_forest_has_seen_other_rows(apply):
    training, own = table(400), table(100, 1)
    forest = {"forest": prepared(RandomForestClassifier(20, random_state=0)).fit(*training)}
    old, _ = apply(forest, data=own)
    _, found = apply(linear(), data=joined(training, own))
    assert found["rows"] == 100
    assert found["scores_before"] == pytest.approx(old.describe()["scores"])
    apply(forest, data=own)
    _, found = apply(linear(), data=training)
    assert found == {"not_compared": 'the live version\'s member "forest" was trained on rows of `data`'}


def test_a_fresh_split_does_not_flatter_a_live_booster(apply):
    rows, truth = table(600, 0, ())
    booster = GradientBoostingRegressor(max_depth=6, subsample=0.7, random_state=0)
    own = table(200, 1, ())
    apply({"it": prepared(booster).fit(rows, truth)}, data=own)
    retrained = {"it": prepared(booster).fit(*table(600, 2, ()))}
    _, found = apply(retrained, data=joined(own, (rows[:300], truth[:300])))
    assert (found["rows"], found["left_out"]) == (200, 300)
    assert found["error"]["low"] < 0 < found["error"]["high"]


def test_a_new_member_that_was_trained_on_data_cannot_be_compared(apply):
    data = table(400, 1)
    apply(linear(), data=data)
    _, found = apply({"near": prepared(KNeighborsClassifier(1)).fit(*data)}, data=data)
    assert found == {"not_compared": 'the new version\'s member "near" was trained on rows of `data`'}


def test_the_guards_error_ignores_the_threshold_and_the_order_of_classes(apply):
    apply(trio(), data=table(300, 1))
    _, found = apply(trio(), "classes: ['yes', 'no']\nthreshold: {'yes': 0.99}", table(300, 1))
    assert found["error"]["difference"] == 0
    assert found["differences"]["log_loss"]["difference"] == pytest.approx(0)
    assert found["differences"]["accuracy"]["high"] < 0


def test_a_column_that_only_the_live_version_takes_is_read_from_the_file(apply):
    rows, truth = table(300, 1)
    narrow = {"linear": LogisticRegression().fit(table(400)[0][["a"]], table(400)[1])}
    old, _ = apply(trio(), data=(rows, truth))
    _, found = apply(narrow, data=(rows, truth))
    assert found["scores_before"] == pytest.approx(old.describe()["scores"])
    apply(trio(), data=(rows, truth), allow=["new_column"])
    _, found = apply(narrow, data=(rows[["a"]], truth))
    assert found["not_compared"].startswith("the live version cannot answer the new `data`")


def test_other_classes_or_no_data_cannot_be_compared(apply):
    apply(trio(), data=table(100, 1))
    for classes in (("a", "b"), (), ("a", "b", "c")):
        _, found = apply(trio(classes), data=table(100, 1, classes), allow=["new_classes"])
        assert found == {"not_compared": "the two versions have different classes"}
    assert apply(trio(("a", "b", "c")))[1] == {"not_compared": "the new version has no `data`"}


def test_a_row_is_found_by_its_cells_and_a_duplicate_only_once():
    number, kind = Input("x"), Input("kind", "category", ("a", "b"))
    old = pd.DataFrame({"x": [0.1, 0.1, np.nan, 2], "kind": ["a", "a", "b", "unknown"]})
    held = HeldOut(row_hashes(as_table(Schema((number, kind)), old)))
    new = (
        old.iloc[[3, 0, 0, 0, 2, 2]]
        .assign(kind=["unknown", "a", "a", "a", "a", "b"])
        .astype({"x": "float32"})
    )
    other = Schema((replace(kind, categories=("b", "a")), number))
    assert held.find(as_table(other, new)).tolist() == [3, 0, 1, -1, -1, 2]

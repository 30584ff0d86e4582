"""A fold column or an `oof` that would leak the scores is caught, and an honest one is not."""

import joblib
import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier, SGDRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier, ExtraTreeRegressor

import ensembles
from ensembles.builds.leaks.fold_checks import fold_mismatch, oof_fault
from ensembles.builds.leaks.fold_traces import FoldTraces
from ensembles.data.from_frames import as_table
from ensembles.errors import GuardError
from ensembles.members import Output
from tests.ensembles.builds.folded import NO_FOLD, THREE, TWO, CrossValidation, answers, fold_column, refusal
from tests.ensembles.builds.versions import Versions
from tests.ensembles.samples import prepared, table

pytestmark = pytest.mark.slow

SMALL = {"n_estimators": 30, "verbose": -1, "n_jobs": 1}
FLEXIBLE = {
    "forest": (TWO, RandomForestClassifier(15, random_state=0)),
    "shallow": (THREE, RandomForestClassifier(8, max_depth=6, random_state=0)),
    "tree": (TWO, DecisionTreeClassifier(random_state=0)),
    "booster": (TWO, LGBMClassifier(**SMALL)),
    "neighbours": (TWO, KNeighborsClassifier()),
    "forest of numbers": ((), RandomForestRegressor(10, random_state=0)),
    "booster of numbers": ((), LGBMRegressor(**SMALL)),
}
# These hardly learn their rows, and their seeds make them differ more than their rows do.
STIFF = {
    TWO: [LogisticRegression(), SGDClassifier("log_loss", max_iter=2), ExtraTreeClassifier(max_depth=3)],
    (): [Ridge(), SGDRegressor(max_iter=2, eta0=0.1), ExtraTreeRegressor(max_depth=3)],
}


class Checked:
    def __init__(self, classes, model, folds, seed=0):
        self.x, y = table(len(folds), seed, classes)
        self.models = [clone(model) for _ in range(folds.max() + 1)]
        for k, each in enumerate(self.models):
            each.set_params(**{"random_state": k} if "random_state" in each.get_params() else {})
            self.models[k] = prepared(each).fit(self.x[folds != k], y[folds != k])
        self.member = ensembles.build({"m": self.models}).members[0]
        self.table, self.labels = self.encoded(self.x, y)

    def encoded(self, x, y):
        labels = np.searchsorted(self.member.classes, y) if self.member.classes else y.to_numpy()
        return as_table(self.member.schema, x), labels

    def finding(self, folds):
        names = list(map(str, range(len(self.models))))
        return fold_mismatch(self.member, self.table, self.labels, folds, names, len(folds))


@pytest.mark.parametrize("name", FLEXIBLE)
def test_a_column_of_other_folds_is_caught(name):
    classes, model = FLEXIBLE[name]
    folds = fold_column(600, 5)
    checked = Checked(classes, model, folds)
    assert checked.finding(folds) is None
    for seed in (1, 2, 3):
        assert "other folds" in checked.finding(fold_column(600, 5, seed))
    assert '"1", "2", "3", "4", "0"' in checked.finding((folds + 1) % 5)
    assert '"1", "0", "2", "3", "4"' in checked.finding(np.array([1, 0, 2, 3, 4])[folds])
    assert not FoldTraces.of(checked.member, *checked.encoded(*table(600, 1, classes))).show_training()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classes", STIFF)
@pytest.mark.parametrize(("rows", "count"), [(60, 3), (400, 2), (3000, 5)])
def test_honest_folds_of_stiff_models_pass(classes, rows, count):
    by_group = table(rows, rows, classes)[0].a.rank().to_numpy(int) * count // (rows + 1)
    for model in STIFF[classes]:
        for folds in (fold_column(rows, count), by_group):
            assert Checked(classes, model, folds, seed=rows).finding(folds) is None


def test_the_member_that_has_other_folds_is_named_whatever_the_combiner(tmp_path):
    cv = CrossValidation(tmp_path, rows=400)
    cv.fit("right", prepared(FLEXIBLE["forest"][1]))
    cv.fit("wrong", prepared(FLEXIBLE["forest"][1]), fold_column(400, seed=1))
    assert refusal(cv.definition(), "leaked_data").startswith('Member "wrong"')
    allowed = ensembles.load(cv.definition("allow: leaked_data"))
    allowed.save(tmp_path / "it.votary")
    assert ensembles.load(tmp_path / "it.votary").describe()["scores"] == allowed.describe()["scores"]


def test_a_training_table_without_its_fold_is_caught(tmp_path):
    cv = CrossValidation(tmp_path, rows=400)
    cv.fit("forest", prepared(FLEXIBLE["forest"][1]))
    assert "Add `fold: fold`" in refusal(cv.definition(data=NO_FOLD), "leaked_data")
    cv.x.assign(y=cv.y).to_parquet(tmp_path / "train.parquet")
    assert "`data.fold`" in refusal(cv.definition("combiner: stack", data=NO_FOLD), "leaked_data")
    cv.x, cv.y = table(400, 1)
    cv.write_data()
    assert "warnings" not in ensembles.load(cv.definition("combiner: stack", data=NO_FOLD)).describe()


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(
    ("classes", "model"),
    [(TWO, LogisticRegression()), ((), Ridge()), FLEXIBLE["forest"], FLEXIBLE["booster of numbers"]],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_an_oof_out_of_order_or_in_sample_is_caught(tmp_path, classes, model, is_sorted):
    cv = CrossValidation(tmp_path, classes, rows=400)
    if is_sorted:
        cv.x, cv.y = cv.x.iloc[cv.y.argsort(kind="stable")], np.sort(cv.y)
    cv.fit("m", prepared(model))
    whole = cv.refit("m")
    member, oof, own = ensembles.build({"m": whole}).members[0], cv.oof("m"), answers(whole, cv.x)
    labels = np.searchsorted(member.classes, cv.y) if classes else cv.y

    def finding(values):
        return oof_fault(member, Output(values.reshape(400, -1)), Output(own.reshape(400, -1)), labels, 400)

    assert finding(oof) is None
    assert finding(oof.round(3)) is None
    assert "another order" in finding(oof[cv.folds.argsort(kind="stable")])
    assert "another order" in finding(np.random.default_rng(0).permutation(oof))
    assert "trained on" in finding(own)
    assert "trained on" in finding(own.round(4))
    if classes:
        assert "another order" in finding(oof[:, ::-1])


@pytest.mark.parametrize("name", ["tree", "forest", "forest of numbers"])
def test_an_oof_from_another_fit_on_all_rows_is_caught(tmp_path, name):
    classes, model = FLEXIBLE[name]
    cv = CrossValidation(tmp_path, classes, rows=400)
    cv.fit("m", prepared(model))
    cv.refit("m")
    path = cv.definition(m="{path: m-all.joblib, oof: m.parquet}")
    ensembles.load(path)
    cv.write_oof("m", answers(prepared(clone(model).set_params(random_state=1)).fit(cv.x, cv.y), cv.x))
    assert "trained on" in refusal(path, "leaked_data")


def test_a_member_that_loses_its_oof_meets_the_leak_guard(tmp_path):
    cv, versions = CrossValidation(tmp_path, rows=400), Versions(tmp_path / "files")
    cv.fit("m", prepared(FLEXIBLE["forest"][1]))
    cv.refit("m")
    versions.apply(cv.definition("combiner: stack", data=NO_FOLD, m="{path: m-all.joblib, oof: m.parquet}"))
    joblib.dump(prepared(LGBMClassifier(verbose=-1, n_jobs=1)).fit(cv.x, cv.y), tmp_path / "new.joblib")
    for file in ("m-all.joblib", "new.joblib"):
        with pytest.raises(GuardError, match="trained on those rows"):
            versions.apply(cv.definition("combiner: stack", data=NO_FOLD, m=file))


def test_a_build_refuses_an_oof_that_is_in_sample(tmp_path):
    cv = CrossValidation(tmp_path)
    cv.fit("m", prepared(LogisticRegression()))
    cv.write_oof("m", cv.mean("m", cv.x))
    path = cv.definition(data=NO_FOLD, m="{folds: m?.joblib, oof: m.parquet}")
    assert "cross_val_predict" in refusal(path, "leaked_data")

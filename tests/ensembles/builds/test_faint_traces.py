"""Mistakes with folds that are caught even where the models hardly learn their rows."""

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ensembles
from ensembles.errors import GuardError
from tests.ensembles.builds.folded import THREE, TWO, CrossValidation, fold_column, refusal
from tests.ensembles.samples import prepared

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")]

CLASSES = make_classification(600, 10, n_informative=5, flip_y=0.1, weights=[0.7], random_state=0)
NUMBERS = make_friedman1(600, noise=1, random_state=0)
OTHER = fold_column(600, 5, 0)
NOISY = make_pipeline(StandardScaler(), SGDRegressor(max_iter=3, random_state=0))


class Native:
    def fit(self, x, y):
        self.weights = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y, rcond=None)[0]
        self.n_features_in_ = x.shape[1]
        return self

    def predict(self, x):
        return np.c_[x, np.ones(len(x))] @ self.weights


def column_of(splitter, y):
    folds = np.empty(len(y), int)
    for k, (_, test) in enumerate(splitter.split(y, y)):
        folds[test] = k
    return folds


def fitted(model, rows, trains):
    return [clone(model, safe=False).fit(rows[0][trains(k)], rows[1][trains(k)]) for k in range(5)]


def build(models, rows, fold):
    return ensembles.build({"m": models}, X=rows[0], y=rows[1], fold=fold)


@pytest.mark.parametrize(
    ("model", "rows", "splitter", "named"),
    [
        (Ridge(), NUMBERS, KFold(5), "KFold(5)"),
        (Native(), NUMBERS, KFold(5, shuffle=True, random_state=2024), "random_state=2024)"),
        (LogisticRegression(), CLASSES, StratifiedKFold(5), "StratifiedKFold(5)"),
        (
            RandomForestClassifier(10, max_depth=4, random_state=0),
            CLASSES,
            StratifiedKFold(5, shuffle=True, random_state=42),
            "StratifiedKFold(5, shuffle=True, random_state=42)",
        ),
    ],
)
def test_the_splitter_that_trained_the_models_is_named(model, rows, splitter, named):
    folds = column_of(splitter, rows[1])
    models = fitted(model, rows, lambda k: folds != k)
    build(models, rows, folds)
    for wrong in (OTHER, None):
        with pytest.raises(GuardError) as caught:
            build(models, rows, wrong)
        assert named in str(caught.value)


def test_scalers_show_a_split_that_no_usual_splitter_makes():
    folds = fold_column(600, 5, 987_654)
    models = fitted(NOISY, NUMBERS, lambda k: folds != k)
    build(models, NUMBERS, folds)
    with pytest.raises(GuardError, match="other folds"):
        build(models, NUMBERS, OTHER)


@pytest.mark.parametrize("model", [NOISY, make_pipeline(StandardScaler(), Ridge())])
@pytest.mark.parametrize(
    "used",
    [
        lambda k: (k + 1) % 5 != OTHER,  # The next fold is kept for early stopping.
        lambda k: np.random.default_rng(k).random(600) < 0.9,
        lambda k: NUMBERS[1] < 24,  # Outliers are dropped.
    ],
)
def test_models_that_saw_only_some_of_their_rows_pass(model, used):
    build(fitted(model, NUMBERS, lambda k: (k != OTHER) & used(k)), NUMBERS, OTHER)


def test_a_table_that_is_sorted_by_its_labels_passes():
    rows = [each[NUMBERS[1].argsort()] for each in NUMBERS]
    models = [
        SGDRegressor(max_iter=1, eta0=0.05, random_state=k).fit(rows[0][k != OTHER], rows[1][k != OTHER])
        for k in range(5)
    ]
    ensembles.build({"m": models}, X=rows[0], y=rows[1], fold=OTHER, allow="weak_member")


def with_oof(folder, classes):
    cv = CrossValidation(folder, classes)
    cv.fit("m", prepared(LogisticRegression() if classes else Ridge()))
    cv.refit("m")
    return cv


@pytest.mark.parametrize("classes", [TWO, ()])
def test_an_oof_that_lacks_a_fold_or_is_on_another_scale_is_caught(tmp_path, classes):
    cv = CrossValidation(tmp_path, classes)
    if not classes:
        cv.y = cv.y + 20
        cv.write_data()
    cv.fit("m", prepared(LogisticRegression() if classes else Ridge()))
    cv.refit("m")
    path, oof = cv.definition(m="{path: m-all.joblib, oof: m.parquet}"), cv.oof("m").reshape(240, -1)[:, -1]
    for wrong, words in ((oof * (cv.folds < 2), "a 0 in 80 rows"), (oof / 3, "another scale")):
        cv.write_oof("m", wrong)
        assert words in refusal(path, "leaked_data")


@pytest.mark.parametrize("classes", [TWO, THREE, ()])
def test_an_oof_may_be_a_saved_array(tmp_path, classes):
    cv = with_oof(tmp_path, classes)
    wanted = ensembles.load(cv.definition(m="{path: m-all.joblib, oof: m.parquet}")).describe()["scores"]
    path, oof = cv.definition(m="{path: m-all.joblib, oof: m.npy}"), cv.oof("m")
    np.save(tmp_path / "m.npy", oof[:, 1] if classes == TWO else oof.astype(">f8"))
    ensembles.load(path).save(tmp_path / "it.votary")
    for file in (path, tmp_path / "it.votary"):
        assert ensembles.load(file).describe()["scores"] == pytest.approx(wanted)
    whole = (tmp_path / "m.npy").read_bytes()
    for damaged in (whole[:-8], whole[:20], whole.replace(b"(240", b"((40")):
        (tmp_path / "m.npy").write_bytes(damaged)
        assert "damaged" in refusal(path, "bad_oof")
    np.save(tmp_path / "m.npy", np.array([{}] * 240))
    assert "objects" in refusal(path, "bad_oof")
    joblib.dump(oof, tmp_path / "m.npy")
    with pytest.raises(ensembles.VotaryError, match="a pickle"):
        ensembles.load(path)


def test_the_folds_of_a_time_series_pass_unless_a_model_saw_its_own():
    x, y = make_friedman1(3000, noise=1, random_state=0)
    model, folds = LGBMRegressor(n_estimators=60, verbose=-1, n_jobs=1), np.arange(2400) // 600
    models = [clone(model).fit(x[train], y[train]) for train, _ in TimeSeriesSplit(4).split(x)]
    build(models, (x[600:], y[600:]), folds)
    for rows, wrong in ((slice(600, None), fold_column(2400, 4)), (slice(2400), folds)):
        with pytest.raises(GuardError):
            build(models, (x[rows], y[rows]), wrong)


def test_an_oof_may_name_its_columns_by_class_and_is_caught_if_two_are_swapped(tmp_path):
    cv = with_oof(tmp_path, THREE)
    path, oof = cv.definition(m="{path: m-all.joblib, oof: m.parquet}"), cv.oof("m")
    wanted = ensembles.load(path).describe()["scores"]
    pd.DataFrame(oof, columns=THREE).iloc[:, ::-1].assign(id=0).to_parquet(tmp_path / "m.parquet")
    assert ensembles.load(path).describe()["scores"] == wanted
    cv.write_oof("m", oof[:, [0, 2, 1]])
    assert '"high", "mid", "low"' in refusal(path, "leaked_data")

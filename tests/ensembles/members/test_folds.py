"""A member with `folds` answers as the mean of its models does, however they were saved."""

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skl2onnx
from catboost import CatBoostClassifier
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import PredefinedSplit, cross_validate
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

import ensembles
from ensembles.data.from_frames import as_table
from ensembles.definition.yaml_file import read_definition
from tests.ensembles.builds.folded import THREE, CrossValidation, answers, refusal
from tests.ensembles.builds.versions import Versions
from tests.ensembles.samples import prepared, table

pytestmark = pytest.mark.slow

NUMBERS = ["a", "b", "c"]
NEW = table(40, 9)[0]
HARD = "combiner: {kind: vote, voting: hard}"


@pytest.fixture
def cv(tmp_path):
    """Three number columns, with the classes 0 and 1."""
    cv = CrossValidation(tmp_path, (0, 1))
    cv.x = cv.x[NUMBERS]
    cv.write_data()
    return cv


def check(cv, keys, wanted, tolerance=1e-6):
    """Both as it is built, and as a worker opens it."""
    path = cv.definition(m=keys)
    for ensemble in (ensembles.load(path), Versions(cv.folder / "files").apply(path)):
        np.testing.assert_allclose(ensemble.predict_proba(NEW), wanted, atol=tolerance)
    return ensemble.members[0]


def test_a_pattern_is_taken_in_natural_order(tmp_path):
    (folder := tmp_path / "run[1]").mkdir()
    names = [f"lgb{k}.txt" for k in (0, 1, 2, 10, 11)]
    for name in (*names, ".lgb3.txt", "last.txt"):
        (folder / name).touch()
    (path := folder / "it.yaml").write_text("members: {a: {members: {m: {folds: ['*lgb*.txt', last.txt]}}}}")
    assert read_definition(path).files() == [str(folder / name) for name in (*names, "last.txt")]


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ("{folds: none*.joblib}", "missing_file", "matches no file"),
        ("{folds: m0.joblib}", "bad_folds", "has 1 model in `folds`"),
        ("{folds: []}", "bad_definition", "`path` is absent"),
        ("{folds: m?.joblib, path: m0.joblib}", "bad_definition", "either `path` or `folds`"),
        ("{folds: [m0.joblib, train.parquet]}", "bad_model_file", "train.parquet"),
        ("{folds: [m0.joblib, ridge0.joblib]}", "bad_folds", "model 2 gives numbers"),
        ("{folds: [m0.joblib, bare.joblib]}", "bad_folds", "takes the columns"),
        (f"{{folds: [{'m0.joblib, ' * 101}]}}", "bad_folds", "the most is 100"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_folds_are_refused(cv, keys, code, words):
    cv.fit("m", LogisticRegression())
    cv.fit("ridge", Ridge())
    joblib.dump(LogisticRegression().fit(cv.x.to_numpy(), cv.y), cv.folder / "bare.joblib")
    assert words in refusal(cv.definition(m=keys), code)


@pytest.mark.parametrize(
    ("model", "save", "compiled"),
    [
        (lightgbm.LGBMClassifier(n_estimators=5, verbose=-1), lambda m, to: m.booster_.save_model(to), True),
        (XGBClassifier(n_estimators=5, n_jobs=1), lambda m, to: m.save_model(to), True),
        (CatBoostClassifier(5, verbose=0, allow_writing_files=False), lambda m, to: m.save_model(to), True),
        (RadiusNeighborsClassifier(1.5, outlier_label=0), joblib.dump, False),
    ],
    ids=["lightgbm", "xgboost", "catboost", "native"],
)
def test_each_library_in_its_own_format(cv, model, save, compiled):
    for k, each in enumerate(cv.fit("m", model)):
        save(each, str(cv.folder / f"own{k}.ubj"))
    assert check(cv, "{folds: own*}", cv.mean("m", NEW[NUMBERS])).compiled == compiled


def test_onnx_graphs(cv):
    cv.x = cv.x.to_numpy("float32")
    for k, model in enumerate(cv.fit("m", LogisticRegression())):
        (cv.folder / f"{k}.onnx").write_bytes(skl2onnx.to_onnx(model, cv.x[:1]).SerializeToString())
    check(cv, "{folds: '*.onnx', columns: [a, b, c]}", cv.mean("m", NEW[NUMBERS].to_numpy()), 1e-5)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), RadiusNeighborsClassifier(1.5, outlier_label=0)], ids=type
)
def test_the_models_may_be_a_list_in_one_file(cv, model):
    model = make_pipeline(StandardScaler(), model)
    found = cross_validate(model, cv.x, cv.y, cv=PredefinedSplit(cv.folds), return_estimator=True)
    models = cv.models["m"] = found["estimator"]
    for saved, key in [
        (found, ", key: estimator"),
        (models, ""),
        (("notes", models), ", key: 1"),
        ({f"fold{k}": (each[0], each[1]) for k, each in enumerate(models)}, ""),
    ]:
        joblib.dump(saved, cv.folder / "all.joblib")
        check(cv, f"{{folds: all.joblib{key}}}", cv.mean("m", NEW[NUMBERS]))


def test_the_boosters_of_lightgbm_cv(cv):
    splits = list(PredefinedSplit(cv.folds).split())
    options = {"objective": "binary", "verbose": -1, "num_threads": 1}
    found = lightgbm.cv(options, lightgbm.Dataset(cv.x, cv.y), 5, splits, return_cvbooster=True)
    joblib.dump(found, cv.folder / "cv.joblib")
    second = np.mean(found["cvbooster"].predict(NEW[NUMBERS]), axis=0)
    check(cv, "{folds: cv.joblib, key: cvbooster}", np.column_stack([1 - second, second]))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_preprocessing_that_is_the_same_runs_once(cv):
    scaler = StandardScaler().fit(cv.x * 3 + 1)
    joblib.dump(scaler, cv.folder / "scaler.joblib")
    cv.x = scaler.transform(cv.x)
    cv.fit("m", lightgbm.LGBMClassifier(n_estimators=3, verbose=-1))
    member = check(
        cv, "{folds: m?.joblib, before: scaler.joblib}", cv.mean("m", scaler.transform(NEW[NUMBERS]))
    )
    rows, by_one, by_all = as_table(member.schema, NEW), {}, {}
    member.models[0].run(rows, by_one)
    member.run(rows, by_all)
    assert len(by_all) == len(by_one) > 0


def test_a_fold_may_lack_a_rare_class_and_a_rare_category(tmp_path):
    cv = CrossValidation(tmp_path, THREE)
    rare = (cv.folds == 1).nonzero()[0][:2]
    cv.y[rare], cv.x.loc[rare, "kind"] = "kin", "pink"
    cv.write_data()
    new = NEW.assign(kind=["pink", "red"] * 20)
    models = cv.fit("m", prepared(LogisticRegression()))
    each = [pd.DataFrame(model.predict_proba(new), columns=model.classes_) for model in models]
    wanted = sum(frame.reindex(columns=np.unique(cv.y), fill_value=0) for frame in each) / 3
    np.testing.assert_allclose(ensembles.load(cv.definition()).predict_proba(new), wanted, atol=1e-9)


@pytest.mark.parametrize("classes", [(0, 1), (0, 1, 2)])
def test_decision_scores_are_averaged(tmp_path, classes):
    cv = CrossValidation(tmp_path, classes)
    mean = np.mean(
        [model.decision_function(NEW) for model in cv.fit("m", prepared(RidgeClassifier()))], axis=0
    )
    wanted = mean > 0 if mean.ndim == 1 else mean.argmax(axis=1)
    np.testing.assert_array_equal(ensembles.load(cv.definition(HARD)).predict(NEW), wanted)


def test_scores_of_pairs_of_classes_go_by_the_majority(tmp_path):
    cv = CrossValidation(tmp_path, (0, 1, 2, 3))
    votes = [model.predict(NEW) for model in cv.fit("m", prepared(SVC(decision_function_shape="ovo")))]
    wanted = [np.bincount(row).argmax() for row in np.transpose(votes)]
    np.testing.assert_array_equal(ensembles.load(cv.definition(HARD)).predict(NEW), wanted)


def test_expect_holds_the_mean_and_decides_how_all_the_models_are_read(cv):
    frame = cv.x.where(cv.x > 0, 0)
    frame.assign(y=cv.y, fold=cv.folds).to_parquet(cv.folder / "train.parquet")
    cv.x = csr_matrix(frame)
    models, new = cv.fit("m", XGBClassifier(n_estimators=5, n_jobs=1)), NEW[NUMBERS].clip(lower=0)

    def written(values):
        new.join(cv.frame_of(values)).to_parquet(cv.folder / "expect.parquet")
        return cv.definition(m="{folds: m?.joblib, columns: [a, b, c], expect: expect.parquet}")

    for rows in (csr_matrix(new), new.to_numpy()):
        ensemble = ensembles.load(written(cv.mean("m", rows)), allow="leaked_data")
        np.testing.assert_allclose(ensemble.predict_proba(new), cv.mean("m", rows), atol=1e-6)
    assert "rows differ" in refusal(written(answers(models[0], csr_matrix(new))), "unexpected_answer")

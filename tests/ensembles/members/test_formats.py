import gzip
import json
import os
import pickle
import re
import subprocess
import sys
import warnings
import zipfile

import joblib
import numpy as np
import pytest
import sklearn
import sklearn.datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import ensembles
from ensembles.errors import BuildError
from tests.ensembles.members.notebook import (
    NUMBERS,
    WORDS,
    FeePerYear,
    alone,
    as_a_worker_would,
    assert_same,
    customers,
    definition,
    saved,
)

X, y, amount = customers()
N, codes = X[NUMBERS], (y == "yes").astype(int)
C = X.astype(dict.fromkeys(WORDS, "category"))
LINEAR = LogisticRegression().fit(N, y)


def tabular(model, target=y):
    columns = make_column_transformer(
        (StandardScaler(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), WORDS)
    )
    return make_pipeline(columns, model).fit(X, target)


@pytest.fixture(autouse=True)
def _without_the_writers_warnings():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="onnx|skl2onnx|skops|google|sklearn.neural_network")
        yield


@pytest.mark.parametrize("compress", [0, "zlib", "gzip", "bz2", "xz", "lzma"])
def test_reads_joblib_however_compressed(tmp_path, compress):
    joblib.dump(LINEAR, tmp_path / "model", compress=compress)
    assert_same(alone(tmp_path, "model"), N, LINEAR.predict_proba(N))


@pytest.mark.parametrize("protocol", range(6))
def test_reads_every_pickle_protocol(tmp_path, protocol):
    (tmp_path / "model").write_bytes(pickle.dumps({"model": LINEAR}, protocol))
    assert_same(alone(tmp_path, "model", key="model"), N, LINEAR.predict_proba(N))


def test_no_pickle_refuses_before_anything_in_the_file_runs(tmp_path):
    class Marks:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in (pickle.dumps(Marks()), gzip.compress(pickle.dumps(Marks()))):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(BuildError, match="--no-pickle"):
            alone(tmp_path, "model", loading={"pickle": False})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_reads_xgboost_files(tmp_path, suffix):
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1).fit(C, codes)
    model.save_model(tmp_path / f"m.{suffix}")
    ensemble = alone(tmp_path, f"m.{suffix}", classes=["no", "yes"], loading={"pickle": False})
    assert ensemble.compiled
    assert ensemble.classes == ("no", "yes")
    assert_same(ensemble, X, model.predict_proba(C), 1e-5)


def test_xgboost_stopped_early_answers_as_whatever_saved_it(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    train, held = xgboost.DMatrix(N[:60], amount[:60]), xgboost.DMatrix(N[60:], amount[60:])
    booster = xgboost.train(
        {"nthread": 1}, train, 50, evals=[(held, "held")], early_stopping_rounds=3, verbose_eval=False
    )
    wrapper = xgboost.XGBRegressor(early_stopping_rounds=3, n_jobs=1)
    wrapper.fit(N[:60], amount[:60], eval_set=[(N[60:], amount[60:])], verbose=False)
    booster.save_model(tmp_path / "booster.json")
    wrapper.save_model(tmp_path / "wrapper.json")
    expected = booster.predict(xgboost.DMatrix(N))
    assert not np.allclose(expected, wrapper.predict(N))
    assert_same(alone(tmp_path, "booster.json"), N, expected, 1e-5)
    assert_same(alone(tmp_path, booster), N, expected, 1e-5)
    assert_same(alone(tmp_path, "wrapper.json"), N, wrapper.predict(N), 1e-5)


@pytest.mark.parametrize("objective", ["binary", "multiclass", "poisson"])
def test_reads_lightgbm_files_and_boosters(tmp_path, objective):
    lightgbm = pytest.importorskip("lightgbm")
    target = {"binary": codes, "multiclass": X["age"] % 3, "poisson": amount}[objective]
    settings = {"objective": objective, "num_class": 3 if objective == "multiclass" else 1, "verbose": -1}
    booster = lightgbm.train(
        settings | {"min_data_per_group": 5, "num_threads": 1}, lightgbm.Dataset(C, target), 6
    )
    booster.save_model(tmp_path / "m.txt")
    expected = booster.predict(C)
    expected = np.column_stack([1 - expected, expected]) if objective == "binary" else expected
    for model in ("m.txt", booster):
        ensemble = alone(tmp_path, model)
        assert ensemble.compiled
        assert_same(ensemble, X, expected)


def test_reads_catboost_files(tmp_path):
    catboost = pytest.importorskip("catboost")
    options = {"iterations": 8, "verbose": False, "allow_writing_files": False, "thread_count": 1}
    classifier = catboost.CatBoostClassifier(cat_features=WORDS, **options).fit(X, y)
    classifier.save_model(str(tmp_path / "c.cbm"))
    ensemble = alone(tmp_path, "c.cbm")
    assert_same(ensemble, X, classifier.predict_proba(X))
    assert list(ensemble.predict(X)) == list(classifier.predict(X))
    regressor = catboost.CatBoostRegressor(**options).fit(N.to_numpy(), amount)
    regressor.save_model(str(tmp_path / "r.cbm"))
    assert_same(alone(tmp_path, "r.cbm", columns=NUMBERS), X, regressor.predict(N.to_numpy()))
    flags = catboost.CatBoostClassifier(**options).fit(N, y == "yes")
    assert alone(tmp_path, flags).predict(N).tolist() == (flags.predict_proba(N)[:, 1] > 0.5).tolist()


@pytest.mark.parametrize("zipmap", [True, False])
def test_reads_onnx_with_an_input_for_each_column(tmp_path, zipmap):
    pytest.importorskip("onnxruntime")
    skl2onnx = pytest.importorskip("skl2onnx")
    model = tabular(LogisticRegression())
    graph = skl2onnx.to_onnx(
        model, X[:1].astype(dict.fromkeys(NUMBERS, "float32")), options={"zipmap": zipmap}
    )
    (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    ensemble = alone(tmp_path, "m.onnx", loading={"pickle": False})
    assert ensemble.classes == ("no", "yes")
    assert_same(ensemble, X, model.predict_proba(X), 1e-5)
    member, output = as_a_worker_would(tmp_path, X, path="m.onnx")
    assert "ONNX Runtime" in member.why
    np.testing.assert_allclose(output.values, model.predict_proba(X), atol=1e-5)


def test_reads_onnx_with_one_matrix(tmp_path):
    pytest.importorskip("onnxruntime")
    skl2onnx = pytest.importorskip("skl2onnx")
    from skl2onnx.common.data_types import FloatTensorType

    rows = N.to_numpy(np.float32)
    ridge, machine = Ridge().fit(rows, amount), LinearSVC().fit(rows, y)
    for name, model, batch in (("any", ridge, None), ("one", ridge, 1), ("scores", machine, None)):
        graph = skl2onnx.to_onnx(model, initial_types=[("X", FloatTensorType([batch, 2]))])
        (tmp_path / name).write_bytes(graph.SerializeToString())
    assert_same(alone(tmp_path, "any", columns=NUMBERS), X, ridge.predict(rows), 1e-4)
    assert_same(alone(tmp_path, "one"), rows, ridge.predict(rows), 1e-4)
    hard = definition(tmp_path, {"m": "scores"}, combiner={"kind": "vote", "voting": "hard"})
    assert list(ensembles.load(hard).predict(rows)) == list(machine.predict(rows))


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(3, random_state=0),
        GradientBoostingClassifier(n_estimators=3),
        HistGradientBoostingClassifier(max_iter=3),
        KNeighborsClassifier(),
        MLPClassifier((4,), max_iter=5, random_state=0),
        GridSearchCV(
            CalibratedClassifierCV(SVC(), ensemble=False), {"estimator__C": [1]}, scoring="roc_auc", cv=2
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_skops_trusts_the_known_libraries(tmp_path, model):
    skops = pytest.importorskip("skops.io")
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")), (OneHotEncoder(), WORDS)
    )
    model = make_pipeline(columns, model).fit(X, y)
    skops.dump(model, tmp_path / "m.skops")
    assert_same(alone(tmp_path, "m.skops", loading={"pickle": False}), X, model.predict_proba(X))


@pytest.mark.parametrize(("library", "name"), [("xgboost", "XGBClassifier"), ("lightgbm", "LGBMClassifier")])
def test_skops_trusts_the_boosting_libraries(tmp_path, library, name):
    skops = pytest.importorskip("skops.io")
    model = getattr(pytest.importorskip(library), name)(n_estimators=3, n_jobs=1).fit(N, codes)
    skops.dump(model, tmp_path / "m.skops")
    assert_same(alone(tmp_path, "m.skops"), N, model.predict_proba(N), 1e-5)


def test_skops_types_are_the_operators_choice(tmp_path):
    skops = pytest.importorskip("skops.io")
    model = make_pipeline(
        FeePerYear(), make_column_transformer((StandardScaler(), ["ratio"])), LogisticRegression()
    )
    skops.dump(model.fit(X, y), tmp_path / "own.skops")
    name = f"{FeePerYear.__module__}.FeePerYear"
    with pytest.raises(BuildError, match=f"{name}.*--trust"):
        alone(tmp_path, "own.skops")
    assert_same(alone(tmp_path, "own.skops", loading={"trusted": [name]}), X, model.predict_proba(X))
    # A known library also has functions that touch files.
    skops.dump(FunctionTransformer(sklearn.datasets.load_files), tmp_path / "reads.skops")
    with pytest.raises(BuildError, match=r"not trusted.*load_files"):
        alone(tmp_path, "reads.skops")


@pytest.mark.parametrize(
    ("field", "value"), [("left_child", 10**6), ("right_child", 0), ("feature", 99), ("feature", -7)]
)
def test_a_skops_tree_that_points_outside_itself_is_refused(tmp_path, field, value):
    skops = pytest.importorskip("skops.io")
    forest = RandomForestClassifier(2, random_state=0).fit(N, y)
    state = forest.estimators_[1].tree_.__getstate__()
    state["nodes"][field][0] = value
    skops.dump(forest, tmp_path / "m.skops")
    with pytest.raises(BuildError, match="points outside"):
        alone(tmp_path, "m.skops")


def test_a_booster_that_points_outside_itself_is_refused(tmp_path):

    lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
    text = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(N, y).booster_.model_to_string()
    (tmp_path / "m.txt").write_text(re.sub(r"left_child=\S+", "left_child=5000", text, count=1))
    model = json.loads(
        xgboost.XGBClassifier(n_estimators=2, n_jobs=1).fit(N, codes).get_booster().save_raw("json")
    )
    model["learner"]["gradient_booster"]["model"]["trees"][0]["split_indices"][0] = 5000
    (tmp_path / "m.json").write_text(json.dumps(model))
    for file in ("m.txt", "m.json"):
        with pytest.raises(BuildError, match="points outside"):
            alone(tmp_path, file)


SAVE_WITH_MLFLOW = """
import os, sys
sys.path.append(os.environ["TEST_MLFLOW"])
import joblib, mlflow.lightgbm, mlflow.sklearn, mlflow.xgboost, mlflow.catboost, mlflow.onnx
from mlflow.models import infer_signature
for name, (flavour, model, rows, options) in joblib.load("models").items():
    options |= {"signature": infer_signature(rows), "pip_requirements": []}
    getattr(mlflow, flavour).save_model(model, name, **options)
"""


@pytest.mark.needs("mlflow")
def test_reads_the_folders_that_mlflow_writes(tmp_path):
    import catboost
    import lightgbm
    import skl2onnx
    import xgboost

    pipeline, bare = tabular(LogisticRegression()), LogisticRegression().fit(N.to_numpy(), y)
    own = make_pipeline(
        FeePerYear(), make_column_transformer((StandardScaler(), ["ratio"])), LogisticRegression()
    ).fit(X, y)
    light = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1).fit(C, y)
    boost = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(N, codes)
    cat = catboost.CatBoostClassifier(3, verbose=False, allow_writing_files=False, thread_count=1).fit(N, y)
    trusted = [f"{FeePerYear.__module__}.FeePerYear"]
    light_types = ["collections.OrderedDict", "lightgbm.basic.Booster", "lightgbm.sklearn.LGBMClassifier"]
    models = {
        "pickled": ("sklearn", pipeline, X, {"serialization_format": "cloudpickle"}),
        "skops": ("sklearn", pipeline, X, {"serialization_format": "skops"}),
        "bare": ("sklearn", bare, N, {}),
        "own": ("sklearn", own, X, {"serialization_format": "skops", "skops_trusted_types": trusted}),
        "light": ("lightgbm", light, X, {"skops_trusted_types": light_types}),
        "booster": ("lightgbm", light.booster_, X, {}),
        "boost": ("xgboost", boost, N, {}),
        "cat": ("catboost", cat, N, {}),
        "onnx": ("onnx", skl2onnx.to_onnx(bare, N.to_numpy(np.float32)), N, {}),
    }
    joblib.dump(models, tmp_path / "models")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "MLFLOW_TRACKING_URI": str(tmp_path)}
    subprocess.run([sys.executable, "-c", SAVE_WITH_MLFLOW], cwd=tmp_path, env=environment, check=True)
    expected = dict.fromkeys(("pickled", "skops"), pipeline.predict_proba(X))
    expected |= dict.fromkeys(("bare", "onnx"), bare.predict_proba(N.to_numpy()))
    expected |= dict.fromkeys(("light", "booster"), light.predict_proba(C))
    for name, probabilities in (
        expected | {"boost": boost.predict_proba(N), "cat": cat.predict_proba(N)}
    ).items():
        assert_same(alone(tmp_path, name), X, probabilities, 1e-5)
    # The store keeps a folder as one archive.
    np.testing.assert_allclose(as_a_worker_would(tmp_path, X, path="skops")[1].values, expected["skops"])
    with pytest.raises(BuildError, match="not trusted"):
        alone(tmp_path, "own")
    with pytest.raises(BuildError, match="--no-pickle"):
        alone(tmp_path, "pickled", loading={"pickle": False})


def test_an_mlflow_folder_cannot_name_a_file_outside_itself(tmp_path):
    saved(tmp_path, LINEAR)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/MLmodel").write_text("flavors: {sklearn: {pickled_model: ../model.joblib}}")
    with pytest.raises(BuildError, match="not a file inside"):
        alone(tmp_path, "folder")


@pytest.mark.parametrize(
    ("library", "content"),
    [
        ("xgboost", b'{"learner": {}}'),
        ("lightgbm", b"tree\nversion=v4"),
        ("catboost", b"CBM1"),
        ("onnxruntime", b"\x08\x08\x12\x08skl2onnx"),
        ("lightgbm", b"clightgbm\nLGBMClassifier\n."),
    ],
)
def test_a_missing_library_is_named_with_its_install_command(tmp_path, monkeypatch, library, content):
    monkeypatch.setitem(sys.modules, library, None)
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(BuildError, match=f"`pip install {library}") as refusal:
        alone(tmp_path, "model")
    assert refusal.value.code == "missing_extra"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"age,plan\n3,a\n", "not a model"),
        (pickle.dumps(LINEAR)[:-40], "cut short"),
        (pickle.dumps(LogisticRegression()), "never fitted"),
        (pickle.dumps(StandardScaler().fit(N)), "`before`"),
        (pickle.dumps({1, 2}), "does not predict"),
        (pickle.dumps([1, 2]), "No entry predicts"),
        (pickle.dumps(Ridge().fit(N, N)), "2 targets"),
        (pickle.dumps(DecisionTreeClassifier().fit(N, np.c_[y, y])), "several targets"),
        (b"cmy_features\nCleaner\n.", "--import"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_usable_model_says_why(tmp_path, content, cause):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(BuildError, match=cause) as refusal:
        alone(tmp_path, "model")
    assert refusal.value.member == "m"


def test_an_archive_that_unpacks_without_bound_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("schema.json", bytes(4 << 20))
    with pytest.raises(BuildError, match="unpacks to more"):
        alone(tmp_path, "model")


def test_a_feature_selector_with_cv_results_is_not_taken_for_a_search(tmp_path):
    model = RFECV(Ridge(), cv=2).fit(N, amount)
    assert_same(alone(tmp_path, model), N, model.predict(N))

"""The guard `other_version`, and why a file does not load. test_proven.py uses the real versions."""

import json
import pickle
import shutil
import subprocess
import sys

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.ensemble import AdaBoostClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import ensembles
from ensembles.errors import BuildError, GuardError
from tests.ensembles.members.notebook import (
    NUMBERS,
    WORDS,
    alone,
    assert_same,
    customers,
    definition,
    expecting,
)

X, y, amount = customers()
N = X[NUMBERS]
BAYES, ADA = GaussianNB().fit(N, y), AdaBoostClassifier(n_estimators=3, random_state=0).fit(N, y)
BOTH = f"scikit-learn 1.5.2, and {sklearn.__version__} is installed"


class OwnBoosting(AdaBoostClassifier):
    pass


@pytest.fixture
def saved_by(tmp_path, monkeypatch):
    """Saves a model as if that version of scikit-learn had, and gives the file's name."""

    def save(version, model, name="model.joblib"):
        with monkeypatch.context() as patch:
            patch.setattr(sklearn.base, "__version__", version)
            joblib.dump(model, tmp_path / name, compress=1)
        return name

    return save


def test_a_proven_class_or_a_patch_release_needs_no_key(tmp_path, saved_by):
    assert_same(alone(tmp_path, saved_by("1.5.2", BAYES)), N, BAYES.predict_proba(N))
    patched = f"{sklearn.__version__.rpartition('.')[0]}.9"
    assert_same(alone(tmp_path, saved_by(patched, ADA)), N, ADA.predict_proba(N))


@pytest.mark.parametrize("version", ["0.24.2", "1.1.3", "1.99.0", "2.0.dev0"])
def test_no_class_is_proven_for_a_version_beyond_the_table(tmp_path, saved_by, version):
    with pytest.raises(GuardError, match=f'{version}, and .* "GaussianNB"'):
        alone(tmp_path, saved_by(version, BAYES))


def test_the_guard_names_both_versions_the_class_and_the_ways_out(tmp_path, saved_by):
    with pytest.raises(GuardError) as refusal:
        alone(tmp_path, file := saved_by("1.5.2", ADA))
    assert (refusal.value.code, refusal.value.member) == ("other_version", "m")
    for words in (BOTH, '"AdaBoostClassifier"', "pip install 'scikit-learn==1.5.2'", "`expect`", "--allow"):
        assert words in str(refusal.value)
    for allowed in (
        ensembles.load(definition(tmp_path, {"m": file}, allow=["other_version"])),
        alone(tmp_path, file, loading={"allow": ["other_version"]}),
        ensembles.build({"m": tmp_path / file}, allow=["other_version"]),
    ):
        assert_same(allowed, N, ADA.predict_proba(N))


def test_expect_confirms_a_classifier_by_its_probabilities_and_not_by_its_labels(tmp_path, saved_by):
    file, right = saved_by("1.5.2", ADA), ADA.predict_proba(N)
    assert_same(expecting(tmp_path, file, {"probability_no": right[:, 0]}), N, right)
    with pytest.raises(GuardError, match="`probability_` columns"):
        expecting(tmp_path, file, {"prediction": ADA.predict(N)})
    with pytest.raises(BuildError, match=BOTH) as refusal:
        expecting(tmp_path, file, {"probability_no": right[:, 0] / 2})
    assert (refusal.value.code, refusal.value.row) == ("other_version", 0)


def test_the_guard_covers_every_place_that_takes_a_model(tmp_path, saved_by):
    splines = SplineTransformer().fit(N)
    joblib.dump(GaussianNB().fit(splines.transform(N), y), tmp_path / "behind")
    joblib.dump(BAYES, tmp_path / "bayes")
    voting = VotingClassifier([("a", ADA), ("b", BAYES)], voting="soft").fit(N, y)
    meta = AdaBoostClassifier(n_estimators=2).fit(np.tile(BAYES.predict_proba(N), 2), y)
    stack = {"kind": "stack", "model": saved_by("1.5.2", meta, "meta")}
    for keys in (
        {"members": {"m": {"path": "behind", "before": saved_by("1.5.2", splines, "splines")}}},
        {"members": {"m": saved_by("1.5.2", OwnBoosting(n_estimators=2).fit(N, y), "own")}},
        {"from": saved_by("1.5.2", voting, "voting")},
        {"members": {"a": "bayes", "b": "bayes"}, "combiner": stack},
    ):
        (tmp_path / "e.yaml").write_text(json.dumps(keys))
        with pytest.raises(GuardError, match=BOTH) as refusal:
            ensembles.load(tmp_path / "e.yaml")
        assert ("`expect`" in str(refusal.value)) == ("combiner" not in keys)
        assert ensembles.load(tmp_path / "e.yaml", allow=["other_version"]).predict(N).shape == (len(N),)


def test_a_scaler_on_float32_is_proven_only_on_its_own_side_of_1_8(tmp_path, saved_by):
    other_side = "1.5.2" if sklearn.__version__.startswith(("1.8", "1.9", "1.10")) else "1.8.0"
    model = make_pipeline(StandardScaler(), GaussianNB()).fit(N, y)
    assert_same(alone(tmp_path, file := saved_by(other_side, model)), N, model.predict_proba(N))
    with pytest.raises(GuardError, match="StandardScaler on float32"):
        alone(tmp_path, file, dtype="float32")


def test_a_pickle_that_cannot_be_run_faithfully_is_refused_even_if_allowed(tmp_path, saved_by):
    counting = DecisionTreeClassifier(max_depth=2).fit(N, y)
    counting.tree_.value[:] *= counting.tree_.weighted_n_node_samples[:, None, None]  # as before 1.4
    lacking = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X[WORDS], y)
    del lacking[0]._drop_idx_after_grouping
    for model in (counting, lacking):
        with pytest.raises(BuildError, match=f"1.2.1.*{sklearn.__version__}") as refusal:
            alone(tmp_path, saved_by("1.2.1", model), loading={"allow": ["other_version"]})
        assert refusal.value.code == "other_version"


def test_a_cut_file_is_called_so_whatever_its_version(tmp_path, saved_by):
    content = (tmp_path / saved_by("1.5.2", ADA)).read_bytes()
    (tmp_path / "cut").write_bytes(content[:-200])
    with pytest.raises(BuildError, match="cut short"):
        alone(tmp_path, "cut")


def test_a_pickle_that_names_what_has_moved_blames_versions_and_not_damage(tmp_path):
    (tmp_path / "model").write_bytes(b"(dp1\nV_sklearn_version\np0\nV1.5.2\ncnumpy.moved_away\nArray\n.")
    with pytest.raises(BuildError, match="another version of Python, NumPy") as refusal:
        alone(tmp_path, "model")
    assert "damaged" not in str(refusal.value)


def test_an_onnx_file_that_is_too_new_says_so(tmp_path):
    onnx = pytest.importorskip("onnx")
    value = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, 1]) for name in "xy"]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "g", value[:1], value[1:])
    for ir, opset in ((30, 17), (8, 99)):
        imports = [onnx.helper.make_opsetid("", opset)]
        onnx.save(
            onnx.helper.make_model(graph, ir_version=ir, opset_imports=imports), tmp_path / "model.onnx"
        )
        with pytest.raises(BuildError, match="newer than the installed ONNX Runtime"):
            alone(tmp_path, "model.onnx")


@pytest.mark.parametrize("content", [b"tree\nversion=v4\n", b"clightgbm\nBooster\n."])
def test_a_missing_system_library_is_named(tmp_path, monkeypatch, content):
    """The stand-in for LightGBM fails as the real one does where OpenMP is not installed."""
    (tmp_path / "lightgbm.py").write_text("import ctypes; ctypes.CDLL('libgomp.so.99')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(BuildError, match=r"system library libgomp\.so\.99.*libgomp1|libgomp\.so\.99.*OpenMP"):
        alone(tmp_path, "model")


NOTEBOOK = """
import dill, joblib, numpy as np, pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
X = pd.DataFrame({"a": [1.0, 2, 3, 5]})
for name, function in {"square": lambda x: x * x, "log": lambda x: np.log(x)}.items():
    model = make_pipeline(FunctionTransformer(function), Ridge()).fit(X, X.a)
    np.save(name, model.predict(X))
    for recurse in (False, True):
        with open(f"{name}-{recurse}", "wb") as file:
            dill.dump(model, file, recurse=recurse)
    joblib.dump(model, f"{name}-joblib")
"""


@pytest.mark.needs("dill")
def test_a_dill_file_is_served_or_says_what_it_lacks(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, check=True)
    rows, dispatch = [{"a": a} for a in (1, 2, 3, 5)], dict(pickle._Pickler.dispatch)
    for file in ("square-False", "square-True", "square-joblib", "log-True"):
        assert_same(alone(tmp_path, file), rows, np.load(tmp_path / f"{file.partition('-')[0]}.npy"))
    assert pickle._Pickler.dispatch == dispatch, "the host program pickles as it did"
    with pytest.raises(BuildError, match=r'dill without "np".*recurse=True'):
        alone(tmp_path, "log-False")
    (tmp_path / "dill_globals.py").write_text("import numpy as np")
    monkeypatch.setattr(sys, "path", list(sys.path))
    served = alone(tmp_path, "log-False", loading={"imports": [str(tmp_path / "dill_globals.py")]})
    assert_same(served, rows, np.load(tmp_path / "log.npy"))
    monkeypatch.setitem(sys.modules, "dill", None)
    with pytest.raises(BuildError, match="`pip install dill`"):
        alone(tmp_path, "square-False")


def test_the_guard_covers_the_model_in_an_mlflow_folder(tmp_path, saved_by):
    (tmp_path / "logged").mkdir()
    (tmp_path / "logged/MLmodel").write_text("flavors: {sklearn: {pickled_model: model.pkl}}")
    saved_by("1.5.2", ADA, "logged/model.pkl")
    shutil.make_archive(tmp_path / "logged", "zip", tmp_path / "logged")
    right = ADA.predict_proba(N)
    for path in ("logged", "logged.zip"):
        with pytest.raises(GuardError, match=BOTH):
            alone(tmp_path, path)
        assert_same(expecting(tmp_path, path, {"probability_no": right[:, 0]}), N, right)

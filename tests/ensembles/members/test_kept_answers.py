"""A stored native member after the code under it has changed."""

import importlib

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.dummy import DummyRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ensembles.builds.versions import open_manifest
from ensembles.errors import BuildError
from tests.ensembles.builds.versions import Versions
from tests.ensembles.members.notebook import NUMBERS, customers, definition, saved

X, _, amount = customers()
N = X[NUMBERS]


def restarted(versions):
    """The live version, read again from its files."""
    return open_manifest(versions.live, versions.loading)


def test_an_upgrade_that_changes_the_answers_is_refused_at_load(tmp_path, monkeypatch):
    model = GaussianProcessRegressor(optimizer=None, alpha=0.1, normalize_y=True).fit(N, amount)
    members = {
        "m": saved(tmp_path, model),
        "other": saved(tmp_path, DummyRegressor().fit(N, amount), "other"),
    }
    versions, built_with = Versions(tmp_path / "files"), sklearn.__version__
    answers = versions.apply(path := definition(tmp_path, members)).predict(N)
    monkeypatch.setattr(sklearn, "__version__", upgraded := f"{built_with}.post1")
    np.testing.assert_array_equal(restarted(versions).predict(N), answers)

    predict = GaussianProcessRegressor.predict
    monkeypatch.setattr(GaussianProcessRegressor, "predict", lambda self, rows: predict(self, rows) * 1.001)
    with pytest.raises(BuildError, match=f"answers differently.*from {built_with} to {upgraded}") as refusal:
        restarted(versions)
    assert refusal.value.code == "other_version"

    old = versions.live["members"]
    versions.apply(path)
    assert [step for step in versions.steps if "Building" in step] == ['Building member "m"']
    assert [new == key for new, key in zip(versions.live["members"], old, strict=True)] == [False, True]


def test_own_code_is_compared_only_once_it_has_changed(tmp_path, monkeypatch):
    module = tmp_path / "dated_step.py"
    module.write_text("TODAY = 1\ndef age(rows):\n    return TODAY - rows\n")
    monkeypatch.syspath_prepend(tmp_path)
    step = importlib.import_module("dated_step")
    joblib.dump(make_pipeline(FunctionTransformer(step.age), Ridge()).fit(N, amount), tmp_path / "model")
    versions = Versions(tmp_path / "files")
    answers = versions.apply(definition(tmp_path, {"m": "model"})).predict(N)

    step.TODAY = 2
    assert not np.allclose(restarted(versions).predict(N), answers)
    module.write_text(module.read_text().replace("1", "2"))
    with pytest.raises(BuildError, match="dated_step has changed"):
        restarted(versions)
    step.TODAY = None
    with pytest.raises(BuildError, match=r"fails \(TypeError"):
        restarted(versions)

"""`folds`, `data.fold` and `oof`, against the same stack made by hand in scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss, root_mean_squared_error
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import ensembles
from tests.ensembles.builds.folded import CrossValidation, answers
from tests.ensembles.samples import table, unfitted

TWO, THREE = ("no", "yes"), ("high", "low", "mid")
NO_FOLD = "data: {path: train.parquet, target: y}"


def crossed(folder, classes=TWO, names=("linear", "forest"), **options):
    cv = CrossValidation(folder, classes, **options)
    for name in names:
        cv.fit(name, unfitted(classes)[name])
    return cv


@pytest.fixture
def cv(tmp_path):
    return crossed(tmp_path, names=["linear"])


def outputs_of(ensemble):
    return ensemble.built.fit_data.panel.values


@pytest.mark.parametrize("classes", [TWO, THREE, ()])
def test_members_are_scored_out_of_fold_and_serve_their_mean(tmp_path, classes):
    cv = crossed(tmp_path, classes)
    ensemble, new = ensembles.load(cv.definition()), table(40, 9, classes)[0]
    method, split = "predict_proba" if classes else "predict", PredefinedSplit(cv.folds)
    oof = {n: cross_val_predict(m[0], cv.x, cv.y, cv=split, method=method) for n, m in cv.models.items()}
    vote = np.mean(list(oof.values()), axis=0)
    described = ensemble.describe()
    found = [described["scores"], *(member["scores"] for member in described["members"].values())]
    for scores, wanted in zip(found, [vote, *oof.values()], strict=True):
        if classes:
            assert scores["accuracy"] == accuracy_score(cv.y, np.unique(cv.y)[wanted.argmax(axis=1)])
        else:
            assert scores["rmse"] == pytest.approx(root_mean_squared_error(cv.y, wanted))
    if classes:
        assert found[0]["log_loss"] == pytest.approx(log_loss(cv.y, vote))
    served = np.mean([cv.mean(name, new) for name in cv.models], axis=0)
    np.testing.assert_allclose(answers(ensemble, new), served, atol=1e-6)
    assert ensemble.compiled
    assert described["out_of_fold"] == ["linear", "forest"]
    assert "warnings" not in described

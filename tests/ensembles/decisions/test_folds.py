"""With fold models, the steps learn from out-of-fold answers and are applied to the mean that is served."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.tree import ExtraTreeRegressor

import ensembles
from tests.ensembles.builds.folded import CrossValidation
from tests.ensembles.samples import prepared, table

pytestmark = pytest.mark.slow


def test_calibration_is_the_one_made_by_hand_from_out_of_fold_answers(tmp_path):
    folded, rows = CrossValidation(tmp_path), table(100, 2)[0]
    folded.fit("forest", prepared(RandomForestClassifier(8, random_state=0)))
    curve = IsotonicRegression(out_of_bounds="clip").fit(folded.oof("forest")[:, 1], folded.y == "yes")
    found = ensembles.load(folded.definition("calibrate: isotonic")).predict_proba(rows)
    np.testing.assert_allclose(found[:, 1], curve.predict(folded.mean("forest", rows)[:, 1]), atol=1e-9)


def test_intervals_cover_new_rows_also_on_the_log_scale(tmp_path):
    folded, (rows, logs) = CrossValidation(tmp_path, (), rows=600), table(3000, 2, ())
    folded.y = folded.y / 10
    folded.fit("forest", prepared(RandomForestRegressor(8, random_state=0)))
    folded.y, truth = np.exp(folded.y), np.exp(logs / 10)
    folded.write_data()
    low, high = ensembles.load(folded.definition("output: exp", "coverage: 0.9")).predict_interval(rows).T
    assert 0.89 < np.mean((low <= truth) & (truth <= high)) < 0.96
    with pytest.raises(ensembles.BuildError, match="has its own `output: exp`"):
        ensembles.load(
            folded.definition("output: exp", forest="{folds: forest?.joblib, output: exp}", data="")
        )


def test_intervals_cover_although_means_of_fold_models_differ_less_than_the_models():
    (x, y), (rows, truth) = (make_friedman1(n, 5, noise=0.3, random_state=n) for n in (3000, 10_000))
    folds = np.arange(len(y)) % 5
    members = {
        name: [ExtraTreeRegressor(random_state=seed + k).fit(x[folds != k], y[folds != k]) for k in range(5)]
        for name, seed in (("a", 0), ("b", 5), ("c", 10))
    }
    ensemble = ensembles.build(members, X=x, y=y, fold=folds, coverage=0.9)
    low, high = ensemble.predict_interval(rows).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.895
    assert np.mean(high - low) > 0.97 * ensemble.describe()["achieved"]["coverage"]["mean_width"]

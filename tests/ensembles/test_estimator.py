"""An ensemble in scikit-learn's own tools, against the same ensemble made in scikit-learn."""

import html
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import TunedThresholdClassifierCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import ensembles
from tests.ensembles.members.notebook import NUMBERS, WORDS, customers, definition, saved
from votary.cli.compare import compare

X, y, amount = customers(400)
X = X.astype({"age": float})
TARGETS = {"binary": y, "three": np.digitize(amount, [15, 25]), "flags": y == "yes", "numbers": amount}


def encoded(model):
    return make_pipeline(
        make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), WORDS)), model
    )


def twins(task):
    """An ensemble, the same vote in scikit-learn, and the target."""
    target = TARGETS[task]
    if task == "numbers":
        models = Ridge(), DecisionTreeRegressor(max_depth=3, random_state=0)
        own = VotingRegressor(list(zip("ab", map(encoded, models), strict=True)))
    else:
        models = LogisticRegression(), DecisionTreeClassifier(max_depth=3, random_state=0)
        own = VotingClassifier(list(zip("ab", map(encoded, models), strict=True)), voting="soft")
    members = {name: clone(model).fit(X, target) for name, model in own.estimators}
    return ensembles.build(members), own.fit(X, target), target


@pytest.mark.parametrize("task", TARGETS)
def test_scikit_learns_tools_give_what_they_give_for_its_own_vote(task):
    ensemble, own, target = twins(task)
    assert isinstance(ensemble, ensembles.Ensemble)
    assert (is_classifier(ensemble), is_regressor(ensemble)) == (is_classifier(own), is_regressor(own))
    assert hasattr(ensemble, "predict_proba") == hasattr(own, "predict_proba")
    assert ensemble.feature_names_in_.tolist() == list(X)
    weights = np.arange(len(X))
    scorers = ["r2"] if task == "numbers" else ["f1_macro", "neg_log_loss", "roc_auc_ovr"]
    tools = [
        lambda model: model.score(X, target),
        lambda model: model.score(X, pd.Series(target), sample_weight=weights),
        lambda model: [get_scorer(name)(model, X, target) for name in scorers],
        lambda model: permutation_importance(model, X, target, n_repeats=2, random_state=0).importances,
        lambda model: partial_dependence(model, X, ["age"], grid_resolution=4).average,
        lambda model: partial_dependence(model, X, ["plan"], categorical_features=["plan"]).average,
        lambda model: cross_val_score(FrozenEstimator(model), X, target, cv=2),
        lambda model: pickle.loads(pickle.dumps(clone(FrozenEstimator(model)))).score(X, target),
    ]
    if task != "numbers":
        tools.append(lambda m: CalibratedClassifierCV(FrozenEstimator(m)).fit(X, target).predict_proba(X))
    if task == "binary":
        tuned = {"cv": "prefit", "refit": False}
        tools.append(lambda model: TunedThresholdClassifierCV(model, **tuned).fit(X, target).best_threshold_)
    for tool in tools:
        np.testing.assert_allclose(tool(ensemble), tool(own), atol=1e-6)


def test_it_refuses_to_be_fitted_again():
    with pytest.raises(ValueError, match="FrozenEstimator"):
        cross_val_score(twins("binary")[0], X, y, cv=2)


def test_an_abstention_scores_as_wrong():
    members = {"a": encoded(LogisticRegression()).fit(X, y), "b": encoded(DecisionTreeClassifier()).fit(X, y)}
    careful = ensembles.build(members, {"kind": "vote", "voting": "hard", "min_share": 0.9})
    assert careful.score(X, y) == np.mean(careful.predict(X) == y) < 1
    with pytest.raises(ensembles.InputError, match="400 rows and `y` has 399"):
        careful.score(X, y[1:])


@pytest.mark.slow
def test_compare_gives_what_the_command_prints(tmp_path, capsys):
    models = {"a": encoded(LogisticRegression()), "b": encoded(DecisionTreeClassifier(max_depth=2))}
    members = {name: model.fit(X[:100], y[:100]) for name, model in models.items()}
    files = {name: saved(tmp_path, model, name) for name, model in members.items()}
    path = definition(tmp_path, files, X.assign(y=y)[100:])
    compare(path, "brier", as_json=True)
    printed = json.loads(capsys.readouterr().out)
    assert ensembles.load(path).compare("brier") == printed
    assert ensembles.build(members, X=X[100:], y=y[100:]).compare("brier") == printed
    with pytest.raises(ensembles.BuildError, match="labelled rows"):
        ensembles.build(members).compare()


def test_both_draw_themselves_and_names_stay_text():
    name = '<img src="x">'
    ensemble = ensembles.build(
        {name: encoded(LogisticRegression()).fit(X[:100], y[:100])}, X=X[100:], y=y[100:]
    )
    drawn = ensemble._repr_html_()
    assert html.escape(name) in drawn
    assert f"{ensemble.score(X[100:], y[100:]):.4f}" in drawn
    framed = ensemble.compare()._repr_html_()
    assert html.escape(name) in html.unescape(framed)
    assert "<img" not in drawn + framed + html.unescape(framed)


def hour_and_size(rows):
    return np.column_stack([rows["at"].dt.hour, rows["size"] == "small"])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_any_frame_shows_a_member_its_time_zone(convert, tmp_path):
    at = pd.date_range("2026-01-01", periods=60, freq="7h", tz="Asia/Tokyo")
    rows = pd.DataFrame({"at": at, "size": pd.Categorical(["small", "large", "large"] * 20)})
    labels = at.hour > 11
    model = make_pipeline(FunctionTransformer(hour_and_size), LogisticRegression()).fit(rows, labels)
    ensembles.build({"it": model}, X=convert(rows), y=labels).save(tmp_path / "it.votary")
    in_utc = rows.assign(at=at.tz_convert("UTC"))
    np.testing.assert_allclose(
        ensembles.load(tmp_path / "it.votary").predict_proba(in_utc), model.predict_proba(rows)
    )

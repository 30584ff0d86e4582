import re

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

import ensembles
from benchmarks.workload import Workload
from tests.ensembles.samples import saved, table, trio

NUMBERS = ["a", "b", "c"]


def log_odds(probabilities):
    return logit(probabilities.clip(1e-4, 1 - 1e-4))


@pytest.mark.parametrize("classes", [("no", "yes"), (1, 2, 3), (-1, 1)])
@pytest.mark.parametrize(
    ("use", "passthrough"), [("probabilities", False), ("probabilities", True), ("labels", False)]
)
def test_a_fitted_meta_learner_reads_scikit_learns_columns(classes, use, passthrough):
    rows, labels = table(300, 0, classes)
    learners = {"linear": LogisticRegression(), "svm": LinearSVC(), "bayes": GaussianNB()}
    meta = RandomForestClassifier(5, random_state=0) if passthrough else LogisticRegression()
    method = "predict" if use == "labels" else "auto"
    oracle = StackingClassifier(
        list(learners.items()), meta, stack_method=method, passthrough=passthrough, cv=2
    )
    oracle.fit(rows[NUMBERS], labels)
    members = {name: model.fit(rows[NUMBERS], labels) for name, model in learners.items()}
    combiner = {"kind": "stack", "use": use, "passthrough": passthrough, "model": oracle.final_estimator_}
    ensemble = ensembles.build(members, combiner)
    rows = table(300, 1)[0][NUMBERS]
    assert ensemble.compiled
    assert ensemble.predict(rows).tolist() == oracle.predict(rows).tolist()
    np.testing.assert_allclose(ensemble.predict_proba(rows), oracle.predict_proba(rows), atol=1e-9)


def test_a_regression_stack_from_its_files(tmp_path):
    frozen = [(name, FrozenEstimator(model)) for name, model in trio(()).items()]
    oracle = StackingRegressor(frozen, cv="prefit").fit(*table(200, 1, ()))
    joblib.dump(oracle.final_estimator_, tmp_path / "meta.joblib")
    ensemble = ensembles.load(saved(tmp_path, trio(()), "combiner: {kind: stack, model: meta.joblib}"))
    rows, _ = table(100, 2)
    np.testing.assert_allclose(ensemble.predict(rows), oracle.predict(rows), rtol=1e-9)
    weights = ensemble.explain(rows[:1])[0]["weights"]
    sizes = np.abs(oracle.final_estimator_.coef_)
    assert list(weights.values()) == pytest.approx(sizes / sizes.sum(), abs=0.05)


def test_a_meta_learner_fitted_on_a_frame_is_matched_by_name():
    rows, labels = table(200, 1, ())
    outputs = pd.DataFrame({name: trio(())[name].predict(rows) for name in ("forest", "linear", "other")})
    meta = LinearRegression().fit(outputs, labels)
    ensemble = ensembles.build(trio(()), {"kind": "stack", "model": meta})
    np.testing.assert_allclose(ensemble.predict(rows), meta.predict(outputs), rtol=1e-9)


@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b", "c")])
def test_a_learned_stack_is_the_blend_done_by_hand(classes):
    members, (rows, labels), (fresh, _) = trio(classes), table(300, 1, classes), table(200, 2)
    frozen = [(name, FrozenEstimator(model)) for name, model in members.items()]
    meta = LogisticRegression(max_iter=1000)
    meta = make_pipeline(FunctionTransformer(log_odds), meta) if len(classes) == 2 else meta
    oracle = StackingClassifier(frozen, meta, cv="prefit").fit(rows, labels)
    ensemble = ensembles.build(members, "stack", X=rows, y=labels)
    assert ensemble.compiled
    np.testing.assert_allclose(ensemble.predict_proba(fresh), oracle.predict_proba(fresh), atol=1e-6)


def test_a_decision_score_is_read_as_it_is_beside_log_odds():
    (rows, labels), fresh = table(300, 1), table(200, 2)[0][NUMBERS]
    svm, bayes = (
        model.fit(table(300, 0)[0][NUMBERS], table(300, 0)[1]) for model in (LinearSVC(), GaussianNB())
    )

    def columns(rows):
        return np.column_stack([svm.decision_function(rows), log_odds(bayes.predict_proba(rows)[:, 1])])

    oracle = LogisticRegression(max_iter=1000).fit(columns(rows[NUMBERS]), labels)
    ensemble = ensembles.build({"svm": svm, "bayes": bayes}, "stack", X=rows[NUMBERS], y=labels)
    np.testing.assert_allclose(ensemble.predict_proba(fresh), oracle.predict_proba(columns(fresh)), atol=1e-6)


@pytest.mark.slow
@pytest.mark.needs("tables", "boosters")
def test_adults_stack_has_a_log_loss_of_at_most_0_28(workloads, tmp_path):
    adult = Workload(workloads / "adult")
    ensemble = ensembles.load(adult.write_definition(tmp_path / "it.yaml", combiner="stack"))
    rows, labels = adult.labelled("test")
    assert log_loss(labels, ensemble.predict_proba(rows)) <= 0.28


def test_passthrough_lets_the_stack_use_what_the_members_missed():
    rows, labels = table(500, 1, ())
    labels = labels + 40 * (rows.kind == "blue")
    errors = {}
    for passthrough in (False, True):
        combiner = {"kind": "stack", "passthrough": passthrough}
        ensemble = ensembles.build(trio(()), combiner, X=rows, y=labels, allow=["weak_member"])
        assert ensemble.compiled
        errors[passthrough] = ensemble.describe()["scores"]["rmse"]
    assert errors[True] < errors[False] / 1.5
    assert np.isfinite(ensemble.predict([{"a": 0, "b": 1, "c": 2, "kind": "violet"}])).all()


def test_a_learned_stack_is_scored_out_of_fold():
    rows, _ = table(30, 1)
    noise = np.random.default_rng(0).normal(size=30)
    combiner = {"kind": "stack", "passthrough": True}
    ensemble = ensembles.build(trio(()), combiner, X=rows, y=noise, allow=["weak_member"])
    assert ensemble.describe()["scores"]["rmse"] > np.sqrt(np.mean((ensemble.predict(rows) - noise) ** 2))


def test_a_meta_learner_that_does_not_fit_the_members_is_refused():
    wide = LogisticRegression().fit(np.eye(4), [0, 1, 0, 1])
    with pytest.raises(ensembles.BuildError, match="takes 4 columns, but these members give 3"):
        ensembles.build(trio(), {"kind": "stack", "model": wide})
    foreign = LogisticRegression().fit(np.eye(3), ["x", "y", "x"])
    with pytest.raises(ensembles.BuildError, match='answers "x", "y", but the members answer "no", "yes"'):
        ensembles.build(trio(), {"kind": "stack", "model": foreign})


def test_a_class_with_one_row_is_learned_and_one_with_none_is_refused():
    classes = ("a", "b", "c")
    rows, labels = table(200, 1, classes)
    common = (labels != "c").to_numpy(copy=True)
    with pytest.raises(ensembles.BuildError, match='too few rows of "c"'):
        ensembles.build(trio(classes), "stack", X=rows[common], y=labels[common])
    common[common.argmin()] = True
    ensemble = ensembles.build(trio(classes), "stack", X=rows[common], y=labels[common])
    assert ensemble.predict_proba(rows).min() > 0


@pytest.mark.parametrize("use", ["probabilities", "labels"])
def test_a_fitted_meta_learner_keeps_the_order_of_classes_that_it_was_trained_with(use, tmp_path):
    members, (rows, labels) = trio((0, 1, 2)), table(300, 1, (0, 1, 2))
    outputs = np.column_stack(
        [(m.predict if use == "labels" else m.predict_proba)(rows) for m in members.values()]
    )
    joblib.dump(meta := LogisticRegression().fit(outputs, labels), tmp_path / "meta.joblib")
    path = saved(tmp_path, members, f"combiner: {{kind: stack, model: meta.joblib, use: {use}}}")
    path.write_text(
        re.sub(r"(?m): (\w+.joblib)$", r": {path: \1, classes: [low, medium, high]}", path.read_text())
    )
    np.testing.assert_allclose(
        ensembles.load(path).predict_proba(rows), meta.predict_proba(outputs)[:, [2, 0, 1]], atol=1e-9
    )
    path.write_text(path.read_text().replace("low, medium, high", "high, low, medium", 1))
    with pytest.raises(ensembles.BuildError, match="different orders"):
        ensembles.load(path)

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV, calibration_curve
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import ensembles
from ensembles.combiners.cascade import Cascade
from tests.ensembles.decisions.helpers import THREE, TWO, built, codes, mean_of
from tests.ensembles.samples import Scripted, numbered, prepared, table, trio

ROWS = table(300, 2)[0]


def test_platt_scaling_minimises_the_penalised_log_loss():
    X, y = table(200, 1)
    logits = logit(mean_of(TWO, X)[:, 1])

    def loss(p):
        chances = expit(p[0] * logits + p[1])
        return metrics.log_loss(y, chances, normalize=False) + ((p[0] - 1) ** 2 + p[1] ** 2) / 2

    slope, intercept = minimize(loss, [1, 0]).x
    expected, ensemble = (
        expit(slope * logit(mean_of(TWO, ROWS)[:, 1]) + intercept),
        built(rows=200, calibrate=True),
    )
    np.testing.assert_allclose(ensemble.predict_proba(ROWS), np.c_[1 - expected, expected], atol=1e-5)
    assert ensemble.predict(ROWS).tolist() == np.where(expected > 0.5, "yes", "no").tolist()


def test_a_temperature_minimises_the_penalised_log_loss_and_keeps_the_answers():
    X, y = table(200, 1, THREE)
    logs = np.log(mean_of(THREE, X))

    def loss(t):
        return metrics.log_loss(y, softmax(np.exp(t[0]) * logs, axis=1), normalize=False) + t[0] ** 2 / 2

    power, ensemble = np.exp(minimize(loss, [0]).x[0]), built(THREE, rows=200, calibrate=True)
    expected = softmax(power * np.log(mean_of(THREE, ROWS)), axis=1)
    np.testing.assert_allclose(ensemble.predict_proba(ROWS), expected, atol=1e-4)
    assert ensemble.predict(ROWS).tolist() == built(THREE).predict(ROWS).tolist()


@pytest.mark.parametrize("classes", [TWO, THREE])
def test_isotonic_calibration_is_scikit_learns(classes):
    X, y = table(500, 1, classes)
    model = trio(classes)["forest"]
    expected = CalibratedClassifierCV(FrozenEstimator(model), method="isotonic").fit(X, y)
    found = ensembles.build({"forest": model}, X=X, y=y, calibrate="isotonic")
    np.testing.assert_allclose(found.predict_proba(ROWS), expected.predict_proba(ROWS), atol=1e-9)


@pytest.mark.parametrize("method", [True, "isotonic"])
@pytest.mark.parametrize("width", [2, 3])
def test_certain_members_give_finite_probabilities(method, width):
    labels = np.arange(60) % width
    said = np.eye(width)[np.where(np.arange(60) < 6, labels - 1, labels)]
    ensemble = ensembles.build({"sure": Scripted(said)}, X=numbered(60), y=labels, calibrate=method)
    found = ensemble.predict_proba(numbered(60))
    np.testing.assert_allclose(found.sum(axis=1), 1)
    np.testing.assert_allclose(found.max(axis=1), 0.9, atol=0.01)


def rare(rows, seed):
    X, signal = table(rows, seed, ())
    return X, np.where(signal > 78, "fraud", "ok")


@pytest.mark.slow
def test_a_rebalanced_member_gives_the_true_rate_and_answers_by_it():
    model = prepared(LogisticRegression(class_weight="balanced")).fit(*rare(3000, 0))
    (X, y), (rows, truth) = rare(3000, 1), rare(3000, 2)
    ensemble, rate = ensembles.build({"model": model}, X=X, y=y, calibrate=True), np.mean(truth == "fraud")
    chances = ensemble.predict_proba(rows)[:, 0]
    assert model.predict_proba(rows)[:, 0].mean() > 3 * rate
    assert chances.mean() == pytest.approx(rate, rel=0.2)
    assert ensemble.predict(rows).tolist() == np.where(chances > 0.5, "fraud", "ok").tolist()


def test_a_threshold_and_a_least_share_read_the_calibrated_probabilities():
    cut = built(calibrate=True, threshold={"yes": 0.3})
    chances = cut.predict_proba(ROWS)
    assert cut.predict(ROWS).tolist() == np.where(chances[:, 1] >= 0.3, "yes", "no").tolist()
    answers = built(combiner={"min_share": 0.8}, calibrate=True).predict(ROWS)
    assert [answer is None for answer in answers] == (chances.max(axis=1) <= 0.8).tolist()


@pytest.mark.parametrize("costs", [{"no": 1, "yes": 6}, {"high": 1, "low": 0, "mid": 4.5}])
def test_the_answer_has_the_least_expected_cost(costs):
    classes, of_missing = tuple(costs), np.array(list(costs.values()))
    ensemble = built(classes, costs=costs)
    chances = built(classes, calibrate=True).predict_proba(ROWS)
    expected_costs = chances @ (of_missing[:, None] * (1 - np.eye(len(classes))))
    np.testing.assert_array_equal(ensemble.predict_proba(ROWS), chances)
    assert codes(ensemble.predict(ROWS), classes).tolist() == expected_costs.argmin(axis=1).tolist()
    described = ensemble.describe()
    assert described["costs"] == costs
    assert described["scores"]["cost"] == described["achieved"]["costs"]["after"]
    assert described["achieved"]["costs"]["after"] < described["achieved"]["costs"]["before"]


@pytest.mark.slow
def test_what_was_achieved_is_out_of_fold():
    X, y = table(300, 1)
    ensemble, truth = built(rows=300, calibrate="isotonic"), codes(y, TWO)
    unseen_chances = np.empty(len(y))
    for seen, unseen in ensemble.built.fit_data.folds():
        part = ensembles.build(trio(), X=X.iloc[seen], y=y.iloc[seen], calibrate="isotonic")
        unseen_chances[unseen] = part.predict_proba(X.iloc[unseen])[:, 1]
    report, brier = (
        ensemble.describe()["achieved"]["calibrate"],
        metrics.brier_score_loss(truth, unseen_chances),
    )
    assert ensemble.describe()["scores"]["brier"] == report["after"]["brier"] == pytest.approx(brier)
    assert brier > metrics.brier_score_loss(truth, ensemble.predict_proba(X)[:, 1])
    np.testing.assert_allclose(ensemble.held_out.probabilities[:, 1], unseen_chances)
    raw = mean_of(TWO, X)[:, 1]
    points = [(point["observed"], point["predicted"]) for point in report["before"]["reliability"]]
    np.testing.assert_allclose(np.transpose(points), calibration_curve(truth, raw, n_bins=10))
    expected = {
        "rows": truth.sum(),
        "rate": truth.mean(),
        "before": raw.mean(),
        "after": unseen_chances.mean(),
    }
    assert report["by_class"]["yes"] == pytest.approx(expected)


@pytest.mark.slow
def test_the_steps_learn_from_a_stacks_out_of_fold_answers():
    plain, calibrated = (built(combiner="stack", rows=200, calibrate=wanted) for wanted in (False, True))
    before = calibrated.describe()["achieved"]["calibrate"]["before"]
    assert before["log_loss"] == plain.describe()["scores"]["log_loss"]


@pytest.mark.slow
def test_a_learned_cascades_bound_holds_for_the_answers_that_costs_give():
    rows = table(10_000, 2)[0]
    ensemble = built(
        combiner={"kind": "cascade", "max_disagreement": 0.02}, rows=3000, costs={"no": 1, "yes": 4}
    )
    whole = replace(ensemble, combiner=Cascade(ensemble.combiner.stages, (np.inf, np.inf), pool=True))
    assert 0 < np.mean(ensemble.predict(rows) != whole.predict(rows)) <= 0.02
    unaware = built(combiner={"kind": "cascade", "max_disagreement": 0.02}, rows=3000).combiner
    assert np.mean(replace(ensemble, combiner=unaware).predict(rows) != whole.predict(rows)) > 0.02

from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

import ensembles
from ensembles.metrics import ModelPredictions, RowMetric, cost_metric, every_metric, metrics_for
from tests.ensembles.samples import table, trio

ROWS = 600
COSTS = (1, 5, 0, 2.5)


def on_answers(function):
    return lambda labels, predictions: function(labels, predictions.answers)


def on_probabilities(function):
    def oracle(labels, predictions):
        values = predictions.values
        return function(labels, values[:, 1] if values.shape[1] == 2 else values)

    return oracle


def brier(labels, probabilities):
    if probabilities.ndim == 1:
        return sklearn_metrics.brier_score_loss(labels, probabilities)
    # The sum over the classes is scikit-learn's multiclass form, which its older releases lack.
    return sum(sklearn_metrics.brier_score_loss(labels == k, p) for k, p in enumerate(probabilities.T))


def average_precision(labels, probabilities):
    truth = labels if probabilities.ndim == 1 else np.eye(probabilities.shape[1])[labels]
    return sklearn_metrics.average_precision_score(truth, probabilities)


def mean_cost(labels, answers):
    missed = sklearn_metrics.confusion_matrix(labels, answers) * (1 - np.eye(labels.max() + 1))
    return missed.sum(axis=1) @ COSTS[: len(missed)] / len(labels)


def metrics_of(width):
    return metrics_for(range(width), costs=COSTS[:width])


ORACLES = {
    "accuracy": on_answers(sklearn_metrics.accuracy_score),
    "balanced_accuracy": on_answers(sklearn_metrics.balanced_accuracy_score),
    "auc": on_probabilities(partial(sklearn_metrics.roc_auc_score, multi_class="ovr")),
    "average_precision": on_probabilities(average_precision),
    "cost": on_answers(mean_cost),
    "log_loss": on_probabilities(sklearn_metrics.log_loss),
    "brier": on_probabilities(brier),
    "precision": on_answers(sklearn_metrics.precision_score),
    "recall": on_answers(sklearn_metrics.recall_score),
    "rmse": on_answers(sklearn_metrics.root_mean_squared_error),
    "mae": on_answers(sklearn_metrics.mean_absolute_error),
    "mse": on_answers(sklearn_metrics.mean_squared_error),
    "r2": on_answers(sklearn_metrics.r2_score),
}
CASES = [(width, name) for width in (0, 2, 4) for name in metrics_of(width)]


def sample(width, seed=0):
    """Predictions that beat chance, and labels: of this many unbalanced classes, or with 0 numbers."""
    random = np.random.default_rng(seed)
    if not width:
        labels = random.normal(10, 2, ROWS)
        return ModelPredictions(labels + random.normal(size=ROWS)), labels
    labels = (width * random.random(ROWS) ** 2).astype(int)
    odds = np.exp(random.normal(size=(ROWS, width)) + np.eye(width)[labels])
    return ModelPredictions(odds.argmax(axis=1), odds / odds.sum(axis=1, keepdims=True)), labels


def test_every_metric_has_an_oracle():
    assert {name for _, name in CASES} == set(every_metric()) == set(ORACLES)


@pytest.mark.parametrize(("width", "name"), CASES)
def test_a_metric_has_scikit_learns_value(width, name):
    metric, (predictions, labels) = metrics_of(width)[name], sample(width)
    expected = pytest.approx(ORACLES[name](labels, predictions), rel=1e-12)
    assert metric.score(predictions, labels) == expected
    if isinstance(metric, RowMetric):
        scores = metric.row_scores(predictions, labels)
        assert metric.mean(scores, labels) == expected
        assert np.average(scores, weights=metric.row_weights(labels)) == expected
        assert metric.bounds[0] <= scores.min() <= scores.max() <= metric.bounds[1]


@pytest.mark.parametrize(("width", "name"), CASES)
def test_a_standard_error_is_the_spread_over_fresh_samples(width, name):
    estimates = [metrics_of(width)[name].estimate(*sample(width, seed)) for seed in range(300)]
    spread = np.std([estimate.score for estimate in estimates])
    assert np.mean([estimate.standard_error for estimate in estimates]) == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize(("width", "name"), CASES)
def test_perfect_predictions_are_better_and_have_no_error(width, name):
    metric, (predictions, labels) = metrics_of(width)[name], sample(width)
    best = metric.score(ModelPredictions(labels, np.eye(width)[labels] if width else None), labels)
    assert metric.sign * best > metric.sign * metric.score(predictions, labels)
    if isinstance(metric, RowMetric):
        assert metric.error(best) == 0


def test_an_abstention_is_wrong_and_costs_what_missing_its_class_does():
    predictions, labels = ModelPredictions(np.array([0, -1, 1, -1])), np.array([0, 0, 1, 1])
    found = metrics_for("ab")
    assert [found[name].score(predictions, labels) for name in ("accuracy", "recall")] == [0.5, 0.5]
    assert found["precision"].score(predictions, labels) == 1
    assert cost_metric([1, 5]).score(predictions, labels) == 6 / 4


def test_precision_and_recall_may_be_of_the_first_class():
    predictions, labels = sample(2)
    for name in ("precision", "recall"):
        expected = getattr(sklearn_metrics, f"{name}_score")(labels, predictions.answers, pos_label=0)
        assert metrics_for("ab", positive=0)[name].score(predictions, labels) == pytest.approx(expected)
    expected = sklearn_metrics.average_precision_score(labels, predictions.values[:, 0], pos_label=0)
    found = metrics_for("ab", positive=0)["average_precision"].score(predictions, labels)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("name", ["auc", "average_precision"])
@pytest.mark.parametrize("seed", range(4))
def test_a_ranking_metric_counts_ties_as_scikit_learn_does(name, seed):
    predictions, labels = sample(2, seed)
    tied = predictions._replace(values=predictions.values.round(seed % 2).astype(np.float32))
    found = metrics_for("ab")[name].estimate(tied, labels)
    assert found.score == pytest.approx(ORACLES[name](labels, tied), rel=1e-12)
    assert found.influence.mean() == pytest.approx(0, abs=1e-12)


def test_what_the_rows_cannot_give_is_none():
    labels = np.zeros(5, int)
    votes = ModelPredictions(labels, np.eye(2)[labels], are_probabilities=False)
    scores = {name: metric.score(votes, labels) for name, metric in metrics_for("ab").items()}
    assert {name for name, score in scores.items() if score is not None} == {"accuracy", "balanced_accuracy"}
    assert metrics_for(None)["r2"].score(ModelPredictions(np.ones(5)), np.zeros(5)) is None


@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b", "c"), ()])
def test_a_version_is_scored_on_its_data_by_every_metric(classes):
    rows, labels = table(300, 1, classes)
    ensemble = ensembles.build(trio(classes), X=rows, y=labels)
    described, predictions = ensemble.describe(), ModelPredictions(ensemble.predict(rows))
    if classes:
        labels, answers = np.searchsorted(classes, labels), np.searchsorted(classes, predictions.answers)
        predictions = ModelPredictions(answers, ensemble.predict_proba(rows))
        recalls = sklearn_metrics.recall_score(labels, answers, average=None)
        assert described["recall_by_class"] == pytest.approx(dict(zip(classes, recalls, strict=True)))
    for name in metrics_for(classes):
        assert described["scores"][name] == pytest.approx(ORACLES[name](labels, predictions))

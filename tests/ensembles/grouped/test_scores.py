import numpy as np
import pytest

from ensembles.grouped.scores import Groups, grouped_scores
from ensembles.metrics import ModelPredictions, metrics_for

ROWS = 1500


def made_up(classes, rng, rows=ROWS):
    """Predictions with many ties and some abstentions, and labels that they partly foresee."""
    if not classes:
        labels = rng.normal(1e6, 10, rows)
        return ModelPredictions(labels + rng.normal(0, 5, rows)), labels
    labels = rng.choice(classes, rows, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    values = np.exp(rng.integers(0, 4, (rows, classes)) + 2.0 * np.eye(classes)[labels])
    answers = np.where(rng.random(rows) < 0.05, -1, values.argmax(axis=1))
    return ModelPredictions(answers, values / values.sum(axis=1, keepdims=True)), labels


def metrics_of(classes, positive=1):
    return metrics_for(range(classes), positive, np.arange(1.0, classes + 1) if classes else None)


@pytest.mark.parametrize(("classes", "positive"), [(0, 1), (2, 0), (2, 1), (3, 1), (10, 1)])
def test_each_group_scores_as_it_would_by_itself(classes, positive):
    rng = np.random.default_rng(classes)
    predictions, labels = made_up(classes, rng)
    # Group 4 has a few rows, 5 has one and 6 none. Those from 7 on have the labels of one class.
    sizes = np.repeat([1, 2, 3, 4, 5], [700, 500, 293, 6, 1])
    of_row = np.column_stack([np.zeros(ROWS), sizes, 7 + (labels if classes else labels > 1e6)])
    groups, metrics = Groups(of_row.astype(np.int32), 7 + (classes or 2)), metrics_of(classes, positive)
    found = grouped_scores(metrics, predictions, labels, groups, positive)
    for group in range(groups.count):
        rows = (of_row == group).any(axis=1)
        own = ModelPredictions(*(None if each is None else each[rows] for each in predictions[:2]))
        for name, metric in metrics.items():
            expected = metric.estimate(own, labels[rows]) if rows.any() else None
            score = found[name].scores[group]
            assert score == pytest.approx(expected.score if expected else np.nan, 1e-9, nan_ok=True), name
            if group < 3:
                is_cautious = classes > 2 and (metric.reads == "ranks" or name == "balanced_accuracy")
                ratio = found[name].variances[group] ** 0.5 / expected.standard_error
                assert 0.995 < ratio < (1.5 if is_cautious else 1.005), name


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_intervals_hold_the_truth_as_often_as_they_say(classes):
    size, count = 300, 400
    predictions, labels = made_up(classes, np.random.default_rng(0), size * count)
    of_row = np.column_stack([np.zeros(len(labels)), 1 + np.arange(len(labels)) // size]).astype(np.int32)
    for name, found in grouped_scores(
        metrics_of(classes), predictions, labels, Groups(of_row, count + 1)
    ).items():
        low, high = found.intervals[1:].T
        assert 0.91 <= ((low <= found.scores[0]) & (found.scores[0] <= high)).mean() <= 0.995, name


def test_a_few_right_answers_do_not_prove_a_perfect_score():
    labels = np.arange(10) % 2
    groups = Groups(np.zeros((10, 1), np.int32), 1)
    found = grouped_scores(metrics_of(2), ModelPredictions(labels, np.eye(2)[labels]), labels, groups)
    assert found["accuracy"].intervals[0] == pytest.approx([0.7225, 1], abs=1e-4)  # Wilson's
    assert all(found[name].intervals[0, 0] < 0.7 for name in ("auc", "recall", "balanced_accuracy"))

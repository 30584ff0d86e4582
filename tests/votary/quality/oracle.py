"""Quality as a user would compute it with scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics


def scores_of(truth, answers, probabilities=None, classes=None):
    """`probabilities` is rows by `classes`."""
    if classes is None:
        mse = metrics.mean_squared_error(truth, answers)
        mae, r2 = metrics.mean_absolute_error(truth, answers), metrics.r2_score(truth, answers)
        return {"rmse": mse**0.5, "mae": mae, "mse": mse, "r2": r2}
    truth, probabilities = np.asarray(truth), np.asarray(probabilities)
    scores = {
        "accuracy": metrics.accuracy_score(truth, answers),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, answers),
        "log_loss": metrics.log_loss(truth, probabilities, labels=classes),
    }
    one_hot = truth[:, None] == np.array(classes)
    if len(classes) > 2:
        scores["brier"] = np.square(one_hot - probabilities).sum(axis=1).mean()
    else:
        one_hot, probabilities = one_hot[:, 1], probabilities[:, 1]
        scores["brier"] = metrics.brier_score_loss(one_hot, probabilities)
        scores["precision"] = metrics.precision_score(truth, answers, pos_label=classes[1])
        scores["recall"] = metrics.recall_score(truth, answers, pos_label=classes[1])
    scores["auc"] = metrics.roc_auc_score(one_hot, probabilities)
    return scores | {"average_precision": metrics.average_precision_score(one_hot, probabilities)}


def assert_scores(found, model, rows, target, inputs=("age", "income", "city")):
    """That an entry of a quality reply has the scores of this model on these labelled rows."""
    x, classes = rows[list(inputs)], getattr(model, "classes_", None)
    more = () if classes is None else (model.predict_proba(x), list(classes))
    expected = scores_of(rows[target], model.predict(x), *more)
    assert found.labelled == len(rows)
    assert {name: found.scores[name] for name in expected} == pytest.approx(expected, rel=1e-9)
    assert all(low <= found.scores[name] <= high for name, (low, high) in found.intervals.items())

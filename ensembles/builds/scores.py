"""A version's scores on `data`: which predictions are scored, and what is reported about them."""

import numpy as np

from ensembles.combiners.fit_data import FitData
from ensembles.decisions.learned import costs_of
from ensembles.decisions.rescaling import Rescaling
from ensembles.decisions.threshold import Threshold
from ensembles.metrics import Metric, ModelPredictions, class_means, metrics_for
from ensembles.result import Result, label_text

Scores = dict[str, float | None]


def predictions_of(result: Result) -> ModelPredictions:
    return ModelPredictions(result.predictions, result.probabilities)


def member_predictions(fit_data: FitData) -> list[ModelPredictions]:
    """Each member's own answers, after the ensemble's `output` so that they are on its scale."""
    roster, panel = fit_data.roster, fit_data.panel
    votes = panel.votes()
    if fit_data.steps.output:
        votes = Rescaling(fit_data.steps.output).apply_capped(np.asarray(votes, np.float64))
    return [
        ModelPredictions(
            votes[:, m], None if roster.is_regression else panel.values[m], member.gives == "probabilities"
        )
        for m, member in enumerate(roster.members)
    ]


def positive_class(threshold: Threshold | None) -> int:
    """Of two classes, the one that precision and recall are about: the threshold's, or else the second."""
    return threshold[0] if threshold else 1


def metrics_of(fit_data: FitData) -> dict[str, Metric]:
    classes = fit_data.roster.classes
    return metrics_for(classes, positive_class(fit_data.threshold), costs_of(fit_data.steps, classes))


def scores(predictions: ModelPredictions, fit_data: FitData) -> Scores:
    """Every metric of the task, or None where these rows cannot give it, and the rates of some answers."""
    found = {
        name: metric.score(predictions, fit_data.targets) for name, metric in metrics_of(fit_data).items()
    }
    if fit_data.roster.is_regression:
        return found
    answers = predictions.answers
    if fit_data.roster.width == 2:
        found["positive_rate"] = float((answers == positive_class(fit_data.threshold)).mean())
    if (answers < 0).any():
        found["abstained"] = float((answers < 0).mean())
    return found


def recall_by_class(result: Result, fit_data: FitData) -> Scores | None:
    """With the classes' shares, this gives the mean cost under any table of costs. None for a regression."""
    if result.classes is None:
        return None
    labels = fit_data.truth
    counts = np.bincount(labels, minlength=len(result.classes))
    recalls = class_means((result.predictions == labels) * 1.0, labels, counts).tolist()
    return {
        label_text(label): recall if count else None
        for label, recall, count in zip(result.classes, recalls, counts, strict=True)
    }

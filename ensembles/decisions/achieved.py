"""What the steps achieved on labelled rows, over all of them and class by class."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats, Indices
from ensembles.decisions.learned import Decisions
from ensembles.decisions.options import DecisionOptions
from ensembles.metrics import ModelPredictions, metrics_for
from ensembles.result import Result, label_text

BINS = 10

Report = dict[str, Any]


def achieved(
    options: DecisionOptions, decisions: Decisions, before: Result, after: Result, targets: NDArray[Any]
) -> dict[str, Report]:
    """A report for each learned step. `before` has the combiner's own answers, and `after` the steps'."""
    reports = {}
    if decisions.calibration:
        reports["calibrate"] = decisions.calibration.describe() | _calibration(before, after, targets)
    if decisions.costs:
        of_missing = decisions.costs.of_missing[targets]
        old, new = (of_missing * (result.predictions != targets) for result in (before, after))
        recall = {"recall_before": before.predictions == targets, "recall": after.predictions == targets}
        reports["costs"] = {
            "before": _mean(old),
            "after": _mean(new),
            "by_class": _by_class(after, targets, recall | {"cost": new}),
        }
    if decisions.abstention:
        stated = {"limit": options.max_error, "min_confidence": decisions.abstention.min_confidence}
        reports["max_error"] = stated | abstention_achieved(after, targets)
    if coverage := options.wanted_coverage:
        reports["coverage"] = {"level": coverage.level} | coverage_achieved(after, targets)
    return reports


def abstention_achieved(result: Result, labels: Indices) -> Report:
    """The share of the rows that are answered, and the share of those answers that is wrong."""
    answered = result.predictions >= 0
    errors = np.where(answered, result.predictions != labels, np.nan)
    return _summary(result, labels, {"answered": answered, "error": errors})


def coverage_achieved(result: Result, targets: NDArray[Any]) -> Report:
    """The share of the sets or intervals that hold the truth, and their mean size or width."""
    if result.sets is not None:
        covered = result.sets[np.arange(len(targets)), targets]
        return _summary(result, targets, {"covered": covered, "mean_size": result.sets.sum(axis=1)})
    assert result.intervals is not None
    low, high = result.intervals.T
    with np.errstate(over="ignore"):
        return {"covered": _mean((low <= targets) & (targets <= high)), "mean_width": _mean(high - low)}


def reliability(predicted: Floats, happened: NDArray[np.bool_]) -> list[Report]:
    """The points of a reliability plot: one for each tenth of the scale that holds some rows."""
    bins = (predicted * BINS).astype(np.intp).clip(0, BINS - 1)
    sums = (np.bincount(bins, each, BINS).tolist() for each in (None, predicted, happened))
    return [
        {"predicted": expected / rows, "observed": count / rows, "rows": rows}
        for rows, expected, count in zip(*sums, strict=True)
        if rows
    ]


def _calibration(before: Result, after: Result, labels: Indices) -> Report:
    metrics, classes = metrics_for(after.classes), after.classes or ()
    counts = np.bincount(labels, minlength=len(classes)).tolist()
    by_class: dict[str, Report] = {
        label_text(label): {"rows": rows, "rate": rows / len(labels)}
        for label, rows in zip(classes, counts, strict=True)
    }
    report = {}
    for when, result in (("before", before), ("after", after)):
        probabilities = result.probabilities
        assert probabilities is not None
        # Of two classes the plot is the second one's. Of more, it is that of each row's most probable class.
        shown = np.ones(len(labels), np.intp) if len(classes) == 2 else probabilities.argmax(axis=1)
        points = reliability(probabilities[np.arange(len(labels)), shown], labels == shown)
        gaps = sum(point["rows"] * abs(point["predicted"] - point["observed"]) for point in points)
        predictions = ModelPredictions(result.predictions, probabilities)
        losses = {name: metrics[name].score(predictions, labels) for name in ("log_loss", "brier")}
        report[when] = losses | {"calibration_error": gaps / len(labels), "reliability": points}
        for entry, mean in zip(by_class.values(), probabilities.mean(axis=0).tolist(), strict=True):
            entry[when] = mean
    return report | {"by_class": by_class}


def _summary(result: Result, labels: Indices, figures: Mapping[str, NDArray[Any]]) -> Report:
    overall = {name: _mean(values) for name, values in figures.items()}
    return {**overall, "by_class": _by_class(result, labels, figures)}


def _by_class(result: Result, labels: Indices, figures: Mapping[str, NDArray[Any]]) -> dict[str, Report]:
    """The mean of each figure over the rows whose truth is each class."""
    report = {}
    for k, label in enumerate(result.classes or ()):
        (rows,) = (labels == k).nonzero()
        means = {name: _mean(values[rows]) for name, values in figures.items()}
        report[label_text(label)] = {"rows": len(rows), **means}
    return report


def _mean(values: NDArray[Any]) -> float | None:
    """NaN marks a row that does not count. None if no row does, or the mean is not finite."""
    counted = values[~np.isnan(values)]
    mean = float(counted.mean()) if len(counted) else np.nan
    return mean if np.isfinite(mean) else None

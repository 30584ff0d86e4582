"""Decides whether a version's live scores have really fallen below what `data` showed, or its promises."""

from collections.abc import Mapping
from typing import Any

from ensembles.decisions.options import DecisionOptions
from ensembles.grouped.scores import Estimates

# The score of a perfect model, for the metrics that are watched. The others say much the same.
PERFECT = {"accuracy": 1, "balanced_accuracy": 1, "auc": 1, "cost": 0, "rmse": 0}
TOLERANCE = 0.1  # of the error on `data`
CHANCE = 3  # standard errors. That is more than for an interval, since somebody looks every minute.
MIN_SUPPORT = 50  # rows, or for a mean over classes rows of the rarest one


def scores_on_data(description: Mapping[str, Any]) -> dict[str, float | None] | None:
    """A version's scores with what its promises achieved, under the names that live scores have."""
    if not description["scores"]:
        return None
    achieved = description.get("achieved", {})
    figures = achieved.get("coverage", {}) | achieved.get("max_error", {})
    names = {"covered": "coverage"} | {
        name: name for name in ("mean_size", "mean_width", "answered", "error")
    }
    return {**description["scores"], **{name: figures[key] for key, name in names.items() if key in figures}}


def promises_of(description: Mapping[str, Any]) -> dict[str, float]:
    """The least `coverage` and the largest `error`, where the definition asks for them."""
    coverage = DecisionOptions(coverage=description.get("coverage")).wanted_coverage
    promises = {"coverage": coverage and coverage.level, "error": description.get("max_error")}
    return {name: value for name, value in promises.items() if value}


def fallen(estimates: Mapping[str, Estimates], group: int, description: Mapping[str, Any]) -> list[str]:
    """The scores that are worse than they should be in this group of the version's rows."""
    # For each score: its perfect value, and the largest error that is no fall.
    limits = {
        name: (perfect, (1 + TOLERANCE) * abs(perfect - on_data))
        for name, perfect in PERFECT.items()
        if (on_data := (description["scores"] or {}).get(name)) is not None
    }
    for name, promised in promises_of(description).items():
        limits[name] = (1, 1 - promised) if name == "coverage" else (0, promised)
    labelled, found = next(iter(estimates.values())).support[group], []
    # The score on `data` is off by chance too, and so is a step that was learned there.
    inflation = 1 + labelled / max(description["data_rows"], 1)
    for name, (perfect, limit) in limits.items():
        if (live := estimates.get(name)) and live.support[group] >= MIN_SUPPORT:
            excess = abs(perfect - live.scores[group]) - limit
            if excess > CHANCE * (inflation * live.variances[group]) ** 0.5:
                found.append(name)
    return found

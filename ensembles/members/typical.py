"""A middling value for each number column, from what a fitted step remembers of its training rows."""

import re
from typing import Any

import numpy as np

from ensembles.members.introspection import library

MAX_TREES = 10


def typical_values(step: Any, width: int) -> dict[int, float]:
    for name in ("mean_", "center_"):
        if getattr(getattr(step, name, None), "shape", None) == (width,):
            return dict(enumerate(getattr(step, name).tolist()))
    if hasattr(step, "data_min_"):
        return dict(enumerate(((step.data_min_ + step.data_max_) / 2).tolist()))
    for name in ("_fit_X", "support_vectors_", "theta_", "means_", "quantiles_"):
        rows = getattr(step, "__dict__", {}).get(name)
        if isinstance(rows, np.ndarray) and rows.shape[1:] == (width,) and len(rows) > 1:
            return dict(enumerate(rows.mean(axis=0).tolist()))
    finite = {j: np.array(cuts)[np.abs(cuts) < 1e30] for j, cuts in _thresholds(step).items()}
    return {j: float(np.median(cuts)) for j, cuts in finite.items() if len(cuts)}


def _thresholds(model: Any) -> dict[int, list[float]]:
    if library(model) == "catboost":
        return dict(model.get_borders())
    if hasattr(model, "_bin_mapper"):
        return dict(enumerate(model._bin_mapper.bin_thresholds_))
    found: dict[int, list[float]] = {}
    for j, threshold in _splits(model):
        found.setdefault(int(j), []).append(float(threshold))
    return found


def _splits(model: Any) -> list[tuple[Any, Any]]:
    if library(model) == "lightgbm":
        text = model.booster_.model_to_string(num_iteration=MAX_TREES)
        lines = (" ".join(re.findall(f"\n{key}=(.*)", text)) for key in ("split_feature", "threshold"))
        return list(zip(*map(str.split, lines), strict=True))
    if library(model) == "xgboost" and model.booster != "gblinear":
        booster = model.get_booster()
        names = booster.feature_names or [f"f{j}" for j in range(booster.num_features())]
        places = {name: j for j, name in enumerate(names)}
        text = "".join(booster[: min(MAX_TREES, booster.num_boosted_rounds())].get_dump())
        return [(places[n], cut) for n, cut in re.findall(r"\[(.+)<([-+.e\d]+)\] yes", text) if n in places]
    members = [] if hasattr(model, "estimators_features_") else getattr(model, "estimators_", [model])
    trees = [each.tree_ for each in np.array(members[:MAX_TREES], object).ravel() if hasattr(each, "tree_")]
    return [
        pair
        for tree in trees
        for pair in zip(tree.feature[:200].tolist(), tree.threshold[:200].tolist(), strict=True)
        if pair[0] >= 0
    ]

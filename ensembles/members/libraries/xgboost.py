"""The adapter for XGBoost."""

import copy
import json
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np
from scipy.special import expit

from ensembles.members.libraries.adapter import (
    TREE_DUMP,
    Adapter,
    FileFormat,
    ModelColumns,
    booster_settings,
    chosen_rounds,
    is_said_to_classify,
    refuse_rounds_without_best,
    several_targets,
)
from ensembles.members.libraries.tree_checks import check_nodes, require_sound, within
from ensembles.members.libraries.xgboost_batches import with_trained_categories
from ensembles.members.libraries.xgboost_categories import categories_of
from ensembles.members.libraries.xgboost_sparse import WAYS, ZeroReader, chosen_sparse, had_missing_values
from ensembles.members.messages import import_optional
from ensembles.members.readings import Readings

_LOGISTIC_OBJECTIVES = ("binary:logistic", "binary:logitraw", "reg:logistic")
_FRAME_TYPES = {"int", "float", "i", "c"}  # the feature types that XGBoost notes for a data frame


class XGBoost(Adapter):
    name = "XGBoost"
    packages = ("xgboost",)
    mlflow_flavour = ("xgboost", "data")
    skops_types = (
        "xgboost.core.Booster",
        "xgboost.sklearn.XGBClassifier",
        "xgboost.sklearn.XGBRanker",
        "xgboost.sklearn.XGBRegressor",
        "xgboost.sklearn.XGBRFClassifier",
        "xgboost.sklearn.XGBRFRegressor",
    )
    unreadable_files = (
        (rb'booster\[0\]|\[\s*\{\s*"nodeid"', TREE_DUMP),
        (rb"binf", "is in XGBoost's old binary format. Load it in XGBoost 2, and save it as .ubj or .json."),
    )

    def file_formats(self) -> list[FileFormat]:
        return [FileFormat(rb'(?s)\s*\{.{0,40}?(learner|Config)["{]', "an XGBoost model", _read)]

    def check_indices(self, part: Any) -> None:
        if self.owns(type(part)) and type(part).__name__ == "Booster":
            _check_trees(part)

    def as_estimator(self, model: Any) -> Any:
        return _wrapped(model.copy()) if type(model).__name__ == "Booster" else model

    def as_read(self, model: Any, before: list[Any], in_pipeline: bool, readings: Readings) -> Any:
        config = json.loads(model.get_booster().save_config())["learner"]
        if (targets := int(config["learner_model_param"].get("num_target", 1))) > 1:
            raise several_targets(targets)
        model = _with_rounds(model, readings)
        is_logistic = config["objective"]["name"] in _LOGISTIC_OBJECTIVES and not hasattr(model, "classes_")
        if is_logistic and is_said_to_classify(readings):
            model = _as_classifier(model)
        return with_zeros_as_trained([model], before, in_pipeline, readings)[0]

    def categories(self, model: Any, columns: ModelColumns) -> dict[int, list[Any]]:
        booster = model.get_booster()
        if "c" not in (booster.feature_types or ()):
            return {}
        return categories_of(booster, partial(_trees, booster), columns)

    split_kind = "values"

    def splits(self, model: Any, trees: int) -> Iterable[tuple[int, float]]:
        # A user's subclass holds a bare Booster, which is not known to get the subclass's own columns.
        if not hasattr(model, "get_booster") or model.booster == "gblinear":
            return ()
        booster = model.get_booster()
        names = booster.feature_names or [f"f{j}" for j in range(booster.num_features())]
        positions = {name: j for j, name in enumerate(names)}
        try:
            dump = "".join(booster[: min(trees, booster.num_boosted_rounds())].get_dump())
        except import_optional("xgboost").core.XGBoostError:  # XGBoost 2 cannot dump multi-output trees
            return ()
        found = re.findall(r"\[(.+)<([-+.e\d]+)\] yes", dump)
        return [(positions[name], float(np.float32(cut))) for name, cut in found if name in positions]

    def saw_nan(self, model: Any) -> bool:
        return hasattr(model, "_Booster") and had_missing_values(_trees(model.get_booster()))

    def call(self, model: Any, method: str, rows: Any) -> Any:
        return super().call(model, method, with_trained_categories(model.get_booster(), rows))

    def serving_settings(self, part: Any) -> dict[str, int]:
        return booster_settings(part, {"n_jobs": 1, "verbosity": 0})

    def apply_settings(self, part: Any, settings: Mapping[str, int]) -> None:
        super().apply_settings(part, settings)
        # The wrapper applies `verbosity` for the length of a call. Given to the booster, it would change
        # XGBoost's global configuration.
        part.get_booster().set_param({"nthread": 1})


def _read(content: bytes) -> Any:
    booster = import_optional("xgboost").Booster()
    if not content.rstrip().endswith(b"}"):
        raise EOFError("it stops before the model's end")
    booster.load_model(bytearray(content))
    _check_trees(booster)
    return _wrapped(booster)


def _wrapped(booster: Any) -> Any:
    """An estimator that answers as whatever saved this booster did. The booster is changed."""
    xgboost = import_optional("xgboost")
    best = booster.attr("best_iteration")
    if booster.attr("scikit_learn") is None:
        # A Booster predicts with every round, where the wrapper would stop at the best one.
        booster.set_attr(best_iteration=None, best_score=None)
    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    classifies = objective.startswith(("binary:logistic", "binary:hinge", "multi:"))
    if wrapper := booster.attr("scikit_learn"):
        if "_estimator_type" in (saved := json.loads(wrapper)):
            classifies = saved["_estimator_type"] == "classifier"
        booster.set_attr(scikit_learn=None)
    model = xgboost.XGBClassifier() if classifies else xgboost.XGBRegressor()
    model.load_model(booster.save_raw())
    model._best_round = best  # for `rounds: best`
    return model


def _with_own_booster(model: Any) -> Any:
    model = copy.copy(model)
    model._Booster = model.get_booster().copy()
    return model


def _as_classifier(model: Any) -> Any:
    """The classifier whose second class has the probability, or the logit, that this regressor gives."""
    saved = json.loads(model.get_booster().save_raw("json"))
    objective, sizes = saved["learner"]["objective"], saved["learner"]["learner_model_param"]
    if objective["name"] == "binary:logitraw":  # whose intercept is a logit too
        share = expit(float(sizes["base_score"].strip("[]")))
        sizes["base_score"] = f"{share:.7E}"  # XGBoost 2 ignores a number with more digits than a float32
    objective["name"] = "binary:logistic"
    classifier = import_optional("xgboost").XGBClassifier(missing=model.missing, n_jobs=1, verbosity=0)
    classifier.load_model(bytearray(json.dumps(saved, separators=(",", ":")).encode()))
    return classifier


def _with_rounds(model: Any, readings: Readings) -> Any:
    booster = model.get_booster()
    stops_at = booster.attr("best_iteration")
    best = stops_at or getattr(model, "_best_round", None)
    if best is None:
        refuse_rounds_without_best(readings)
    elif int(best) + 1 < booster.num_boosted_rounds() and model.booster != "gblinear":
        default = "best" if stops_at else "all"
        if chosen_rounds(readings, default) != default:
            model = _with_own_booster(model)
            model.get_booster().set_attr(best_iteration=None if stops_at else best)
    return model


def with_zeros_as_trained(
    models: list[Any], before: list[Any], in_pipeline: bool, readings: Readings
) -> list[Any]:
    """XGBoost models that are handed the same rows, each made to read zeros as the key `sparse` says."""
    booster, sparse = models[0].get_booster(), readings.given("sparse")
    # A linear model takes a missing value for 0, so both kinds of matrix are the same to it.
    if models[0].booster == "gblinear" or models[0].missing == 0:
        return models
    if sparse is None and not _FRAME_TYPES.isdisjoint(booster.feature_types or ()):
        sparse = readings.choose("sparse", WAYS[:1], because="it records the dtypes of a data frame")
    elif sparse is None:
        sparse = chosen_sparse(partial(_trees, booster), before, in_pipeline, readings)
    if sparse is None or not (sparse or before):
        return models
    models = [_with_own_booster(model) for model in models]
    for booster in (model.get_booster() for model in models):
        booster.inplace_predict = ZeroReader(booster, sparse)
    return models


def _trees(booster: Any) -> list[dict[str, Any]]:
    return list(_forest(_learner(booster)).get("trees", ()))


def _learner(booster: Any) -> Any:
    # XGBoost writes a bare NaN for a categorical split's threshold, which is not JSON.
    saved = re.sub(rb"(?<=[\[,])(NaN|-?Infinity)(?=[\],])", b"1e38", booster.save_raw("json"))
    return msgspec.json.decode(saved)["learner"]


def _forest(learner: Any) -> Any:
    return learner["gradient_booster"].get("gbtree", learner["gradient_booster"])["model"]


def _check_trees(booster: Any) -> None:
    learner = _learner(booster)
    forest = _forest(learner)
    groups = max(int(learner["learner_model_param"].get(key, 1)) for key in ("num_class", "num_target"))
    require_sound(within(forest.get("tree_info", []), max(groups, 1)))
    for tree in forest.get("trees", ()):
        left = np.array(tree["left_children"])
        check_nodes(left, tree["right_children"], tree["split_indices"], left != -1, booster.num_features())

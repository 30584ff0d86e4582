"""XGBoost's, LightGBM's and CatBoost's own files, and their bare boosters.

Each is put into its library's scikit-learn class, so that nothing later needs to tell the two apart.
"""

import json
from typing import Any

import numpy as np

from ensembles.members.formats.bounds import check_lightgbm, check_xgboost
from ensembles.members.formats.saved import Saved, need, unusable
from ensembles.members.introspection import library
from ensembles.members.member import Loading
from ensembles.members.thread_limits import quietly


def as_estimator(model: Any) -> Any:
    """A bare booster as an estimator that answers as it does. Anything else is returned as it is."""
    match library(model), type(model).__name__:
        case "xgboost", "Booster":
            return _xgboost(model.copy())
        case "lightgbm", "Booster":
            return _lightgbm(model)
        case "catboost", "CatBoost":
            return _catboost(model)
    return model


def read_xgboost(content: bytes, loading: Loading) -> Saved:
    booster = need("xgboost").Booster()
    if not content.rstrip().endswith(b"}"):
        raise EOFError("it stops before the model's end")
    with quietly():
        booster.load_model(bytearray(content))
        check_xgboost(booster)
        return Saved(_xgboost(booster))


def _xgboost(booster: Any) -> Any:
    xgboost = need("xgboost")
    if booster.attr("scikit_learn") is None:
        # A Booster predicts with every round, where the wrapper would stop at the best one.
        booster.set_attr(best_iteration=None, best_score=None)
    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    classifies = objective.startswith(("binary:logistic", "binary:hinge", "multi:"))
    if wrapper := booster.attr("scikit_learn"):
        classifies = json.loads(wrapper).get("_estimator_type", "classifier" * classifies) == "classifier"
        booster.set_attr(scikit_learn=None)
    model = xgboost.XGBClassifier() if classifies else xgboost.XGBRegressor()
    model.load_model(booster.save_raw())
    return model


def read_lightgbm(content: bytes, loading: Loading) -> Saved:
    lightgbm = need("lightgbm")
    text = content.decode().replace("\r\n", "\n")
    # LightGBM ends the whole process on some malformed files, and the categories are on the last line.
    if "\nend of parameters" not in text:
        raise EOFError("it stops before the model's end")
    check_lightgbm(text)
    # The sizes are only there to read trees in parallel, which is where a fault cannot be caught.
    text = "".join(line for line in text.splitlines(keepends=True) if not line.startswith("tree_sizes="))
    with quietly():
        return Saved(_lightgbm(lightgbm.Booster(model_str=text)))


def _lightgbm(booster: Any) -> Any:
    from sklearn.preprocessing import LabelEncoder

    lightgbm = need("lightgbm")
    header = booster.model_to_string(num_iteration=1).partition("\nTree=")[0]
    objective = next(iter(header.partition("\nobjective=")[2].split()), "regression")
    model = lightgbm.LGBMRegressor()
    if objective in ("binary", "multiclass", "multiclassova"):
        model = lightgbm.LGBMClassifier()
        model._classes = np.arange(max(booster.num_model_per_iteration(), 2))
        model._n_classes = len(model._classes)
        model._le = LabelEncoder().fit(model._classes)
    # LightGBM has no public way to put a Booster into its wrapper.
    vars(model).update(
        _Booster=booster,
        _objective=objective,
        _n_features=booster.num_feature(),
        _n_features_in=booster.num_feature(),
        _best_iteration=booster.best_iteration,
        _fitted_with_feature_names=booster.feature_name()[0] != "Column_0",
        fitted_=True,
    )
    return model


def read_catboost(content: bytes, loading: Loading) -> Saved:
    catboost = need("catboost")
    if len(content) < 8 + int.from_bytes(content[4:8], "little"):
        raise EOFError("it stops before the model's end")
    return Saved(_catboost(catboost.CatBoost().load_model(blob=content)))


def _catboost(bare: Any) -> Any:
    catboost = need("catboost")
    if not bare.is_fitted():
        raise unusable("holds a CatBoost model that was never fitted.")
    loss = bare.get_all_params().get("loss_function", "")
    classifies = loss.startswith(("Logloss", "CrossEntropy", "MultiClass", "Focal"))
    model = catboost.CatBoostClassifier() if classifies else catboost.CatBoostRegressor()
    return model.load_model(blob=bare._serialize_model())

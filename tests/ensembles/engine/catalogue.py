"""Draws estimators with random options. Every supported class is drawn, if only with its defaults."""

import functools
import importlib
import inspect

import numpy as np
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import all_estimators

from ensembles.engine.importers.supported import MODELS, TRANSFORMERS
from tests.needs import installed

BOOSTERS = ("xgboost", "lightgbm", "catboost")
BOTH = [False, True]
# Options for any class that takes them. Fits are kept small, since only predictions are tested.
COMMON = {
    "random_state": [0, 1],
    "n_estimators": [1, 4, 9],
    "max_iter": [15],
    "cv": [2],
    "fit_intercept": [True, True, False],
    "n_jobs": [1],
}
TREE = {"max_depth": [1, 4, None], "min_samples_leaf": [1, 4], "max_features": [None, 0.5]}
SVM = {"kernel": ["linear", "poly", "rbf", "sigmoid"], "degree": [2, 3], "coef0": [0, 0.5], "max_iter": [500]}
# Options for the classes whose name contains the key. Later entries win.
OPTIONS = {
    "Tree": TREE,
    "RandomForest": TREE,
    "GradientBoosting": {"max_depth": [2, 5], "learning_rate": [0.1, 0.7], "min_samples_leaf": [2, 10]},
    "GradientBoostingRegressor": {"loss": ["squared_error", "absolute_error", "quantile"], "quantile": [0.3]},
    "HistGradientBoosting": {"max_iter": [3, 8], "max_bins": [12, 255]},
    "LGBM": {
        "boosting_type": ["gbdt", "dart"],
        "num_leaves": [3, 31],
        "min_child_samples": [3],
        "min_data_per_group": [3],
        "zero_as_missing": [False, False, True],
        "verbose": [-1],
    },
    "LGBMRegressor": {"objective": ["regression", "l1", "huber", "poisson", "gamma", "tweedie"]},
    "XGB": {"max_depth": [2, 6], "tree_method": ["hist", "approx"], "enable_categorical": [True]},
    "XGBRegressor": {"objective": ["reg:squarederror", "reg:absoluteerror", "count:poisson", "reg:gamma"]},
    "CatBoost": {"depth": [2, 5], "verbose": [0], "thread_count": [1], "allow_writing_files": [False]},
    "SGDClassifier": {"loss": ["hinge", "log_loss", "modified_huber"]},
    "Tweedie": {"power": [0, 1.5]},
    "MLP": {"hidden_layer_sizes": [(3,), (20, 7)], "activation": ["relu", "tanh", "logistic", "identity"]},
    "SVC": SVM | {"break_ties": BOTH},
    "SVR": SVM,
    "KNeighbors": {"n_neighbors": [1, 3, 6], "weights": ["uniform", "distance"], "p": [1, 2]},
    # With less smoothing, a constant column leaves the original's own probabilities to rounding.
    "GaussianNB": {"var_smoothing": [1e-4, 0.1]},
    "Quadratic": {"reg_param": [0.1, 0.5]},
    "TheilSen": {"max_subpopulation": [20]},
    "Bagging": {"max_features": [1.0, 0.6], "bootstrap_features": BOTH, "n_estimators": [1, 3]},
    "Calibrated": {"method": ["sigmoid", "isotonic", "temperature"], "ensemble": BOTH},
    "FixedThreshold": {"threshold": ["auto", 0.3]},
    "TunedThreshold": {"thresholds": [7]},
    "Voting": {"voting": ["hard", "soft"], "weights": [None, [0.3, 1.2]]},
    "Stacking": {"passthrough": BOTH},
    "Search": {"param_grid": [{}], "param_distributions": [{}], "n_iter": [1]},
    "SimpleImputer": {
        "strategy": ["mean", "median", "most_frequent", "constant"],
        "add_indicator": BOTH,
        "keep_empty_features": BOTH,
    },
    "MissingIndicator": {"features": ["all", "missing-only"], "error_on_new": BOTH},
    "Scaler": {
        **dict.fromkeys(["with_mean", "with_std", "with_centering", "with_scaling", "clip"], BOTH),
        "feature_range": [(0, 1), (-0.3, 7)],
    },
    "Normalizer": {"norm": ["l1", "l2", "max"]},
    "Binarizer": {"threshold": [0.0, 0.3]},
    "PowerTransformer": {"method": ["yeo-johnson", "box-cox"], "standardize": BOTH},
    "QuantileTransformer": {"n_quantiles": [5, 60], "output_distribution": ["uniform", "normal"]},
    "Encoder": {"min_frequency": [None, None, 12], "max_categories": [None, None, 3]},
    "OneHotEncoder": {
        "handle_unknown": ["ignore", "ignore", "error", "infrequent_if_exist", "warn"],
        "drop": [None, None, "first", "if_binary"],
        "sparse_output": BOTH,
    },
    "TargetEncoder": {"cv": [5], "random_state": []},
    "KBins": {
        "n_bins": [2, 6],
        "encode": ["onehot", "onehot-dense", "ordinal"],
        "strategy": ["uniform", "quantile", "kmeans"],
    },
    "Select": {"k": [2, 4], "percentile": [60], "alpha": [0.9], "param": [60], "n_features_to_select": [1]},
    "RFE": {"step": [0.4]},
    "PCA": {"n_components": [None, 2], "whiten": BOTH},
    "Projection": {"n_components": [3]},
    "FastICA": {"n_components": [2]},
    "Polynomial": {"degree": [2, 2, 3, (2, 2)], "interaction_only": BOTH, "include_bias": BOTH},
    "FunctionTransformer": {
        "func": [None, np.log1p, np.sqrt, np.abs, np.tanh, np.square, np.nan_to_num],
        "validate": BOTH,
    },
    "Vectorizer": {
        "ngram_range": [(1, 1), (1, 2)],
        "lowercase": BOTH,
        "binary": BOTH,
        "sublinear_tf": BOTH,
        "stop_words": [None, "english"],
        "n_features": [64],
    },
}


@functools.cache
def _classes():
    found = dict(all_estimators())
    for entry in [*MODELS.values(), *TRANSFORMERS.values()]:
        for package, _, name in (each.partition(".") for each in entry):
            if package in BOOSTERS and installed(package):
                found[name] = getattr(importlib.import_module(package), name)
    return found


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw(rng, name, **fixed):
    cls = _classes()[name]
    choices = dict(COMMON)
    for part, options in OPTIONS.items():
        choices |= options if part in name else {}
    taken = inspect.signature(cls).parameters
    open_ended = name.startswith(("LGBM", "XGB"))
    if open_ended:
        choices = {k: v for k, v in choices.items() if k not in ("max_iter", "cv", "fit_intercept")}
    options = {
        key: pick(rng, values) for key, values in choices.items() if values and (open_ended or key in taken)
    }
    return cls(**options | fixed)


def names_of(table, *entries):
    return [name.partition(".")[2] for entry in entries for name in table[entry]]


def draw_model(rng, classifies, *, wrappers=True):
    """A family is picked first, so that one with many classes does not crowd out the rest."""
    while True:
        package, _, name = pick(rng, MODELS[pick(rng, list(MODELS))]).partition(".")
        if package in BOOSTERS and not installed(package):
            pytest.skip(f"needs {package}")  # drawing again would make a seed mean another pipeline
        if name not in _classes() or name in ("Pipeline", "FrozenEstimator") or "Ranker" in name:
            continue
        inner = {"estimator", "estimators", "regressor"} & set(inspect.signature(_classes()[name]).parameters)
        if inner and not wrappers:
            continue
        held = {key: draw_model(rng, classifies, wrappers=False) for key in inner}
        if "estimators" in held:
            held["estimators"] = [
                ("a", held["estimators"]),
                ("b", draw_model(rng, classifies, wrappers=False)),
            ]
        if "regressor" in held and rng.random() < 0.7:
            held |= pick(
                rng,
                [{"func": np.log1p, "inverse_func": np.expm1}, {"transformer": draw(rng, "RobustScaler")}],
            )
        model = draw(rng, name, **held)
        if (is_classifier if classifies else is_regressor)(model):
            return model

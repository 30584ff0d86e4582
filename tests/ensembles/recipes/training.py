"""The models that a notebook trains, each with the call by which that notebook would get its answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV

from tests.ensembles.recipes import own_code

ROUNDS = 12
PATIENT_ROUNDS = 40  # with early stopping, at a learning rate that overfits soon


@dataclass
class Trained:
    model: Any
    answer: Callable  # from what the model is fed to its predictions, and its probabilities or None
    native: dict = field(default_factory=dict)  # by file name, the library's own way to save it
    is_estimator: bool = True
    rounds: str | None = None  # what the notebook's call uses of an early-stopped booster


def estimator_answers(model, fed):
    probabilities = model.predict_proba(fed) if hasattr(model, "predict_proba") else None
    return np.ravel(model.predict(fed)), probabilities


def estimator(model, **more):
    return Trained(model, partial(estimator_answers, model), **more)


def booster_answers(task, output):
    if task == "regression":
        return output, None
    if task == "binary":
        return (output > 0.5).astype(int), np.column_stack([1 - output, output])
    return (output.argmax(axis=1), output) if output.ndim == 2 else (output.astype(int), None)


def split(fed, y):
    return fed[:120], y[:120], fed[120:], y[120:]


def sklearn(draw, fed, y, task, categories):
    kind = "Regressor" if task == "regression" else "Classifier"

    def either(module, stem, *given, **options):
        return getattr(module, stem + kind)(*given, **options)

    losses = ["squared_error", "poisson", "absolute_error"] if task == "regression" else ["log_loss"]
    boost = either(ensemble, "HistGradientBoosting", max_iter=ROUNDS, loss=draw.pick(losses))
    linear = linear_model.Ridge() if task == "regression" else linear_model.LogisticRegression()
    small = either(tree, "DecisionTree", max_depth=4)
    models = [
        linear,
        linear,
        small,
        boost,
        either(ensemble, "RandomForest", 5, max_depth=5),
        either(ensemble, "RandomForest", 5, max_depth=5),
        either(ensemble, "ExtraTrees", 5, max_depth=5),
        either(ensemble, "GradientBoosting", n_estimators=6),
        either(ensemble, "AdaBoost", n_estimators=6),
        either(ensemble, "Bagging", small, 4),
        either(ensemble, "Stacking", [("linear", linear), ("tree", small)], cv=2),
        either(neighbors, "KNeighbors"),
        either(neural_network, "MLP", hidden_layer_sizes=(6,), solver="lbfgs", max_iter=20),
        GridSearchCV(small, {"max_depth": [3, 4]}, cv=2),
    ]
    if task == "regression":
        logged = TransformedTargetRegressor(small, func=np.log1p, inverse_func=np.expm1)
        models += [linear_model.Lasso(0.01), linear_model.PoissonRegressor(), svm.SVR(), logged]
    else:
        models += [
            linear_model.RidgeClassifier(),
            linear_model.SGDClassifier(loss="log_loss"),
            svm.SVC(),
            svm.LinearSVC(),
            naive_bayes.GaussianNB(),
            naive_bayes.MultinomialNB(),
            CalibratedClassifierCV(small, cv=2),
            ensemble.VotingClassifier([("linear", linear), ("tree", small)], voting="soft"),
        ]
    model = boost.set_params(categorical_features=categories) if categories else draw.pick(models)
    draw.note(type(model))
    return estimator(model.fit(fed, y))


def xgboost(draw, fed, y, task, categories):
    import xgboost as xgb

    objectives = {
        "binary": ["binary:logistic"] * 6 + ["binary:logitraw", "binary:hinge"],
        "multiclass": ["multi:softprob", "multi:softprob", "multi:softmax"],
        "regression": ["reg:squarederror"] * 3
        + ["count:poisson", "reg:gamma", "reg:tweedie", "reg:absoluteerror", "reg:pseudohubererror"]
        + ["reg:squaredlogerror", "reg:quantileerror"],
    }
    objective, stops = draw.note(draw.pick(objectives[task])), draw.chance(0.3, "early stopping")
    options = {"objective": objective, "max_depth": 3, "learning_rate": 0.9 if stops else 0.3, "n_jobs": 1}
    options |= {"tree_method": "hist"} | ({"quantile_alpha": 0.7} if "quantile" in objective else {})
    options |= {"booster": "dart", "rate_drop": 0.2} if draw.chance(0.1, "dart") else {}
    rounds, (X, y, X_valid, y_valid) = PATIENT_ROUNDS if stops else ROUNDS, split(fed, y)
    if objective not in ("binary:logitraw", "binary:hinge") and draw.chance(0.6):
        make = draw.note(xgb.XGBRegressor if task == "regression" else xgb.XGBClassifier)
        options |= {"early_stopping_rounds": 3 if stops else None, "enable_categorical": bool(categories)}
        model = make(n_estimators=rounds, **options).fit(X, y, eval_set=[(X_valid, y_valid)], verbose=False)
        native = dict.fromkeys(["model.json", "model.ubj"], model.save_model)
        return estimator(model, native=native, rounds="best" if stops else None)
    matrix = partial(xgb.DMatrix, enable_categorical=bool(categories), nthread=1)
    model = xgb.train(
        options | ({"num_class": 3} if task == "multiclass" else {}),
        matrix(X, y),
        rounds,
        evals=[(matrix(X_valid, y_valid), "valid")],
        early_stopping_rounds=3 if stops else None,
        verbose_eval=False,
    )
    draw.note("xgboost.train")
    best = stops and draw.chance(0.3, "iteration_range")

    def answer(fed):
        output = model.predict(matrix(fed), iteration_range=(0, model.best_iteration + 1 if best else 0))
        if objective == "binary:hinge":
            return output.astype(int), None
        return booster_answers(task, expit(output) if objective == "binary:logitraw" else output)

    native = dict.fromkeys(["model.json", "model.ubj"], model.save_model)
    return Trained(model, answer, native, False, ("best" if best else "all") if stops else None)


def lightgbm(draw, fed, y, task, categories):
    import lightgbm as lgb

    objectives = {
        "binary": ["binary"],
        "multiclass": ["multiclass", "multiclass", "multiclassova"],
        "regression": ["regression"] * 3
        + ["regression_l1", "huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie"],
    }
    objective, stops = draw.note(draw.pick(objectives[task])), draw.chance(0.3, "early stopping")
    options = {"objective": objective, "num_leaves": 6, "learning_rate": 0.9 if stops else 0.3}
    options |= {"min_child_samples": 5, "min_data_per_group": 5, "cat_smooth": 1, "n_jobs": 1, "verbose": -1}
    unusual = {
        "dart": {"boosting_type": "dart"},
        "rf": {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1},
        "linear_tree": {"linear_tree": True},
        "zero_as_missing": {"zero_as_missing": True},
        "reg_sqrt": {"reg_sqrt": True},
    }
    options |= unusual[draw.note(draw.pick(list(unusual)))] if draw.chance(0.25) else {}
    rounds, (X, y, X_valid, y_valid) = PATIENT_ROUNDS if stops else ROUNDS, split(fed, y)
    callbacks = [lgb.early_stopping(3, verbose=False)] if stops else []
    if draw.chance(0.6):
        make = draw.note(lgb.LGBMRegressor if task == "regression" else lgb.LGBMClassifier)
        if objective == "regression" and draw.chance(0.2, "own objective"):
            options |= {"objective": own_code.squared_error, "metric": "l2"}
        model = make(n_estimators=rounds, **options)
        model.fit(X, y, eval_set=[(X_valid, y_valid)], callbacks=callbacks)
        return estimator(
            model, native={"model.txt": model.booster_.save_model}, rounds="best" if stops else None
        )
    options |= {"num_class": 3} if task == "multiclass" else {}
    rows = lgb.Dataset(X, y)
    model = lgb.train(options, rows, rounds, [rows.create_valid(X_valid, y_valid)], callbacks=callbacks)
    draw.note("lightgbm.train")

    def answer(fed):
        return booster_answers(task, model.predict(fed))

    return Trained(model, answer, {"model.txt": model.save_model}, False, "best" if stops else None)


def catboost(draw, fed, y, task, categories):
    import catboost as cb

    losses = {
        "binary": ["Logloss"] * 3 + ["CrossEntropy"],
        "multiclass": ["MultiClass", "MultiClass", "MultiClassOneVsAll"],
        "regression": ["RMSE"] * 2
        + ["MAE", "MAPE", "Poisson", "Tweedie:variance_power=1.5"]
        + ["Quantile:alpha=0.7", "Huber:delta=2", "Expectile:alpha=0.7"],
    }
    loss, stops = draw.note(draw.pick(losses[task])), draw.chance(0.3, "early stopping")
    make = draw.note(cb.CatBoostRegressor if task == "regression" else cb.CatBoostClassifier)
    model = make(
        iterations=ROUNDS,
        depth=3,
        loss_function=loss,
        learning_rate=0.1 if loss.startswith(("Poisson", "Tweedie")) else 0.6,
        grow_policy=draw.pick(["SymmetricTree"] * 5 + ["Depthwise"]),
        one_hot_max_size=draw.pick([2, 10]),
        cat_features=categories or None,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    X, y, X_valid, y_valid = split(fed, y)
    model.fit(X, y, **({"eval_set": (X_valid, y_valid), "early_stopping_rounds": 2} if stops else {}))
    return estimator(model, native={"model.cbm": model.save_model}, rounds="best" if stops else None)


LIBRARIES = [sklearn] * 4 + [xgboost] * 3 + [lightgbm] * 2 + [catboost] * 2

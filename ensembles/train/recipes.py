"""The models that are tried on a table. Each has fixed settings, but for one that a search finds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from ensembles import threads
from ensembles.combiners.fit_data import SEED
from ensembles.train import networks, searches
from ensembles.train.columns import TrainingTable
from ensembles.train.encoders import Encoding

MAX_NEIGHBOUR_ROWS = 30_000  # Every answer costs a pass over the rows.
MAX_NEIGHBOUR_COLUMNS = 100
MAX_CATBOOST_CLASSES = 10  # With more, each round is too slow for it to catch up.
MAX_ROUNDS = 3000
MAX_EPOCHS = 100
MAX_TREES = 60  # in each fold's forest


@dataclass(frozen=True)
class Recipe:
    about: str
    make: Callable[[], Any]  # imports the library, and gives the unfitted model
    encoding: Encoding
    setting: str
    search: searches.Search
    grows: bool = False  # whether the setting counts rounds or epochs, which the time grows with
    patience: float = 2  # this and `least` are as for a Watch
    least: float = 0
    effort: float = 1  # its share of the trials' time, beside the others'
    parallel: bool = True  # whether its folds may be fitted at the same time
    on_codes: bool = False  # whether its library takes only 0, 1, 2… for classes
    fit: Callable[[Any, Any, Any], Any] = lambda model, rows, labels: model.fit(rows, labels)


def recipes(table: TrainingTable, hurry: float) -> dict[str, Recipe]:
    """The surest come first, in case the time runs out. `hurry` is from 0, with time to spare, to 1."""
    boosters = _boosters(table, hurry)
    first = next(iter(boosters))
    found = {"linear": linear(table), first: boosters[first], "network": _network(table)}
    found["extra_trees"] = _forest(table, "fully grown extra trees", "ExtraTrees", 0.7)
    found["forest"] = _forest(table, "a fully grown random forest", "RandomForest", 0.4)
    rows, columns = table.rows.shape
    if rows <= MAX_NEIGHBOUR_ROWS and columns <= MAX_NEIGHBOUR_COLUMNS and not table.columns.texts:
        make = _maker(table, "sklearn.neighbors.KNeighbors", algorithm="brute", weights="distance")
        search = searches.among("n_neighbors", [k for k in (5, 15, 45) if k < rows / 2])
        found["neighbours"] = Recipe("k-NN", make, "scaled", "n_neighbors", search, effort=0.3)
    return found | boosters


def _maker(table: TrainingTable, stem: str, **options: Any) -> Callable[[], Any]:
    module, _, name = (stem + ("Classifier" if table.classified else "Regressor")).rpartition(".")
    return lambda: getattr(import_module(module), name)(**options)


def linear(table: TrainingTable) -> Recipe:
    if not table.classified:
        search = searches.among("alpha", [0.3, 3, 30, 300])
        return Recipe("ridge regression", Ridge, "wide", "alpha", search, effort=0.5)
    # TF-IDF's values are small, so they need a weaker penalty.
    search = searches.among("C", 10 ** np.arange(0 if table.columns.texts else -2, 3.1, 0.5))
    make = partial(LogisticRegression, max_iter=200, warm_start=True)
    return Recipe("logistic regression", make, "wide", "C", search, effort=0.5)


def _forest(table: TrainingTable, about: str, name: str, share: float) -> Recipe:
    """`share` is that of the columns which a regression tree tries at each split."""
    options = (
        {"max_features": "sqrt", "criterion": "entropy"} if table.classified else {"max_features": share}
    )
    make = _maker(table, f"sklearn.ensemble.{name}", n_estimators=MAX_TREES, random_state=SEED, **options)
    return Recipe(about, make, "trees", "n_estimators", searches.trees, effort=0.5)


def _network(table: TrainingTable) -> Recipe:
    make = _maker(
        table,
        "sklearn.neural_network.MLP",
        hidden_layer_sizes=(128, 128),
        learning_rate_init=5e-3,
        alpha=min(1, 50 / len(table.rows)),
        batch_size=int(np.clip(len(table.rows) // 20, 24, 256)),
        max_iter=MAX_EPOCHS,
        random_state=SEED,
    )
    return Recipe(
        "an MLP",
        make,
        "scaled",
        "max_iter",
        searches.epochs,
        grows=True,
        patience=1.6,
        least=8,
        effort=1.5,
        fit=networks.fit,
    )


def _boosters(table: TrainingTable, hurry: float) -> dict[str, Recipe]:
    """A lower learning rate ends a little better, but takes more rounds to get there."""
    rows = len(table.rows)
    rate = min(0.15, (0.08 if rows < 300 else 0.05 if table.width > 2 else 0.03) + 0.15 * hurry)
    rounds, leaf = int(np.clip(rows, 100, MAX_ROUNDS)), int(np.clip(rows // 40, 2, 20))

    def recipe(about: str, stem: str, setting: str, search: searches.Search, **options: Any) -> Recipe:
        make = _maker(table, stem, random_state=SEED, **{setting: rounds}, **options)
        return Recipe(about, make, "trees", setting, search, grows=True, patience=1.3, least=30)

    def lightgbm(about: str, **options: Any) -> Recipe:
        options |= {"min_child_samples": leaf, "reg_lambda": 1.0}
        options |= {"force_col_wise": True, "n_jobs": 1, "verbose": -1}
        return recipe(about, "lightgbm.LGBM", "n_estimators", searches.lightgbm_rounds, **options)

    def own(about: str, **options: Any) -> Recipe:
        options |= {"min_samples_leaf": leaf, "l2_regularization": 1.0, "max_features": 0.5}
        options |= {"early_stopping": False, "warm_start": True}
        search = searches.among("max_iter", np.unique(np.geomspace(2, rounds, 16).astype(int)).tolist())
        return recipe(about, "sklearn.ensemble.HistGradientBoosting", "max_iter", search, **options)

    shallow = {"learning_rate": 1.5 * rate, "max_depth": 3}
    if find_spec("lightgbm"):  # It is scikit-learn's algorithm, and faster.
        found = {
            "boost": lightgbm("LightGBM", learning_rate=rate, colsample_bytree=0.5),
            "shallow": lightgbm("LightGBM of depth 3", colsample_bytree=0.5, **shallow),
            "extra_boost": lightgbm(
                "LightGBM on random splits", learning_rate=1.5 * rate, colsample_bytree=0.8, extra_trees=True
            ),
        }
    else:
        found = {
            "boost": own("gradient boosting", learning_rate=rate),
            "shallow": own("gradient boosting of depth 3", **shallow),
        }
    if find_spec("xgboost"):
        options = {"learning_rate": rate, "max_depth": 7, "colsample_bynode": 0.4, "subsample": 0.8}
        xgboost = recipe(
            "XGBoost", "xgboost.XGB", "n_estimators", searches.xgboost_rounds, n_jobs=1, **options
        )
        found["xgboost"] = replace(xgboost, on_codes=True)
    if find_spec("catboost") and table.width <= MAX_CATBOOST_CLASSES:
        # Its logger fails when several threads fit at once, so each fold has all the cores in turn.
        options = {"learning_rate": 2 * rate, "thread_count": threads.budget()}
        options |= {"verbose": False, "allow_writing_files": False}
        catboost = recipe("CatBoost", "catboost.CatBoost", "iterations", searches.catboost_rounds, **options)
        found["catboost"] = replace(catboost, parallel=False)
    return found

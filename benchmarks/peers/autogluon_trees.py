"""Trains AutoGluon's LightGBM, XGBoost, CatBoost and forests on train.csv, and answers test.csv.

The arguments are the target, the metric, the seconds allowed and the number of folds to bag, or 0.
"""

import json
import sys
import time
from importlib.metadata import version

import pandas as pd
from autogluon.tabular import TabularPredictor
from autogluon.tabular.configs.hyperparameter_configs import get_hyperparameter_config

from benchmarks.peers import WORKLOAD

target, metric, seconds, folds = sys.argv[1:]
folder, defaults = WORKLOAD.folder, get_hyperparameter_config("default")
rows = pd.read_csv(folder / "train.csv")
started = time.monotonic()
predictor = TabularPredictor(
    target,
    problem_type="regression" if metric == "rmse" else None,
    eval_metric=metric,
    path=str(folder / f"autogluon-{folds}"),
    verbosity=0,
).fit(
    rows,
    time_limit=float(seconds),
    hyperparameters={family: defaults[family] for family in ("GBM", "XGB", "CAT", "RF", "XT")},
    num_bag_folds=int(folds),
    num_cpus=1,
    ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
)
used = time.monotonic() - started
test = pd.read_csv(folder / "test.csv").drop(columns=target)
answers = predictor.predict(test) if metric == "rmse" else predictor.predict_proba(test).sort_index(axis=1)
libraries = ("autogluon.tabular", "scikit-learn", "lightgbm", "xgboost-cpu", "catboost")
versions = {name: version(name) for name in libraries}
print(json.dumps({"answers": answers.to_numpy().tolist(), "seconds": used, "versions": versions}))

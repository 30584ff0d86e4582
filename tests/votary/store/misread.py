"""Has release 0.1.0 write a store with members that it misread, and with some that it read rightly.

    python -m tests.votary.store.misread PATH/TO/0.1.0/bin/votary

That writes released/0.1.0-misread.zip, for test_outdated.py. It includes the original files.
"""

import importlib
import json
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor, VotingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from tests.servers import Server
from tests.votary.changes.helpers import ok
from tests.votary.store.release import RELEASED

X = pd.DataFrame(np.random.RandomState(0).uniform(0, 2, (80, 2)), columns=["a", "b"])
COUNTS = np.exp(1 + X.a + X.b / 2).round()
SIZED = X.assign(size=pd.Categorical(np.where(X.a > 1, "large", "small")))
ROWS = X[:5].to_dict("records")
POISSON = {"poisson": "m/poisson", "forest": "m/forest"}
DEFINITIONS = {
    "claims": {"members": POISSON},
    "stacked": {"members": POISSON, "combiner": {"kind": "stack", "model": "m/meta"}},
    "learned": {
        "members": {"poisson": "m/poisson", "line": "m/line"},
        "combiner": {"kind": "vote", "weights": "greedy"},
        "data": {"path": "m/data.csv", "target": "count"},
        "allow": ["weak_member"],
    },
    "plain": {"members": {"forest": {"path": "m/forest", "before": []}, "line": "m/line"}},
    "dummies": {"members": {"line": {"path": "m/dummies", "dummies": ["size"]}}},
    "right": {"members": {name: f"m/{name}" for name in ("xgboost", "lightgbm", "rmse", "native", "pca")}},
    "doubtful": {
        "members": {
            "projected": "m/projected",
            "float32": {"path": "m/scaled", "dtype": "float32"},
            "float64": "m/scaled",
            "unnamed": {"path": "m/unnamed", "columns": ["a", "b"]},
            "categories": "m/categories",
            "own": "m/own",
            "inner": {"members": POISSON},
        }
    },
    "opened": {"from": {"path": "m/voting", "dtype": "float64"}},
    "older": {"members": {"logistic": "m/logistic"}},
}


def write_folder(folder):
    from catboost import CatBoostRegressor
    from lightgbm import LGBMRegressor
    from xgboost import XGBRegressor

    def forest():
        return RandomForestRegressor(2, max_depth=2, random_state=0)

    (files := folder / "m").mkdir()
    for loss in ("Poisson", "RMSE"):
        boosted = CatBoostRegressor(30, 0.1, 2, loss_function=loss, verbose=0, allow_writing_files=False)
        boosted.fit(X, COUNTS).save_model(str(files / f"{loss.lower()}"))
    sys.path.append(str(folder))
    (folder / "own_step.py").write_text("def double(rows):\n    return 2 * rows\n")
    models = {
        "forest": forest(),
        "line": LinearRegression(),
        "xgboost": XGBRegressor(n_estimators=2, max_depth=2),
        "lightgbm": LGBMRegressor(n_estimators=2, verbose=-1),
        "native": GaussianProcessRegressor(alpha=0.1, optimizer=None),
        "pca": make_pipeline(PCA(), forest()),
        "projected": make_pipeline(PCA(), HistGradientBoostingRegressor(max_iter=2)),
        "scaled": make_pipeline(StandardScaler(), forest()),
        "own": make_pipeline(
            FunctionTransformer(importlib.import_module("own_step").double), LinearRegression()
        ),
        "voting": VotingRegressor(
            [("a", forest()), ("b", XGBRegressor(n_estimators=2, objective="count:poisson"))]
        ),
    }
    for name, model in models.items():
        joblib.dump(model.fit(X, COUNTS), files / name, compress=1)
    joblib.dump(XGBRegressor(n_estimators=2).fit(X.to_numpy(), COUNTS), files / "unnamed")
    joblib.dump(LGBMRegressor(n_estimators=2, verbose=-1).fit(SIZED, COUNTS), files / "categories")
    joblib.dump(LinearRegression().fit(pd.get_dummies(SIZED, drop_first=True), COUNTS), files / "dummies")
    joblib.dump(LinearRegression().fit(np.c_[COUNTS, COUNTS], COUNTS), files / "meta")
    with patch("sklearn.base.__version__", "1.6.1"):
        joblib.dump(LogisticRegression().fit(X, np.digitize(X.a, [0.7, 1.4])), files / "logistic")
    X.assign(count=COUNTS).to_csv(files / "data.csv", index=False)
    for name, definition in DEFINITIONS.items():
        (folder / f"{name}.yaml").write_text(json.dumps(definition))


def main(votary, folder):
    write_folder(folder)
    command = [votary, "serve", str(folder), "--import", str(folder / "own_step.py")]
    with Server(folder, command=command, env={"PYTHONPATH": ""}) as server:
        assert not (problems := ok(server.admin.get("/v1/ensembles"))["problems"]), problems
        answers = [row["prediction"] for row in server.predict("claims", ROWS)["predictions"]]
    with (
        zipfile.ZipFile(RELEASED / "0.1.0-misread.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        closing(sqlite3.connect(folder / ".votary/votary.db")) as db,
    ):
        archive.writestr("answers.json", json.dumps(answers))
        archive.writestr("votary.sql", "\n".join(db.iterdump()))
        archive.write(folder / "own_step.py", "own_step.py")
        for path in sorted((folder / ".votary/files").iterdir()):
            archive.write(path, f"files/{path.name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))

"""`votary train` against AutoGluon's tree models on the public tables, on one core and in the same time."""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xgboost
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import ensembles
from benchmarks.harness import ONE_THREAD, SERVER_CORE, VOTARY, Bench, pinned
from benchmarks.public_tables import HOUSING, TABLES
from benchmarks.workload import Workload
from ensembles.tables import read_table

TEST_SHARE = 0.25


def votary(bench: Bench, folder: Path, target: str, metric: str, seconds: float) -> dict[str, Any]:
    """The seconds are those of the whole command, from the start of Python."""
    out = folder / "trained.yaml"
    options = ["--target", target, "--time", seconds, "--out", out]
    started = time.monotonic()
    done = subprocess.run(
        pinned(SERVER_CORE, *VOTARY, "train", folder / "train.csv", *options),
        env=os.environ | ONE_THREAD,
        capture_output=True,
        text=True,
    )
    used = time.monotonic() - started
    if done.returncode:
        raise SystemExit(done.stderr)
    ensemble = ensembles.load(out)
    test = read_table((folder / "test.csv").read_bytes(), ensemble.schema)[0]
    versions = {name: version(name) for name in ("votary", "scikit-learn", "lightgbm", "catboost")}
    return {
        "answers": ensemble.predict(test) if metric == "rmse" else ensemble.predict_proba(test),
        "seconds": used,
        "versions": versions | {"xgboost": xgboost.__version__},
    }


def autogluon(bench: Bench, folder: Path, *arguments: object, folds: int) -> Any:
    """The seconds are those of `fit` alone, without the imports and the reading of the table."""
    return bench.measure("autogluon", Workload(folder), "autogluon_trees", *arguments, folds)


SIDES = {
    "votary": votary,
    "autogluon": partial(autogluon, folds=0),
    "autogluon-bagged": partial(autogluon, folds=5),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("options of the part `train`")
    group.add_argument("--tables", type=Path, help="the folder of the public tables")
    group.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES), help="the tables to run")
    group.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    group.add_argument("--time", type=float, default=30, help="the seconds for each side and table")
    group.add_argument("--seed", type=int, default=0, help="chooses the test rows")


def table(bench: Bench, options: argparse.Namespace) -> Iterator[str]:
    """Each side runs on the first core that this process may use, so `taskset` chooses it."""
    yield "| table | metric | " + " | ".join(options.sides) + " |"
    yield "|---|---" + "|--:" * len(options.sides) + "|"
    versions = {}
    for name in options.only:
        public, cells = TABLES[name], []
        rows, target = public.read(options.tables), public.target
        metric, score = ("rmse", root_mean_squared_error) if public == HOUSING else ("log_loss", log_loss)
        strata = None if metric == "rmse" else rows[target]
        train, test = train_test_split(rows, test_size=TEST_SHARE, random_state=options.seed, stratify=strata)
        with tempfile.TemporaryDirectory() as scratch:
            train.to_csv(Path(scratch, "train.csv"), index=False)
            test.to_csv(Path(scratch, "test.csv"), index=False)
            for side in options.sides:
                found = SIDES[side](bench, Path(scratch), target, metric, options.time)
                cells.append(f"{score(test[target], found['answers']):.5g} in {found['seconds']:.1f} s")
                versions[side] = found["versions"]
        yield f"| `{name}` | {metric} | {' | '.join(cells)} |"
    for side, libraries in versions.items():
        yield f"\n{side}: " + ", ".join(f"{library} {number}" for library, number in libraries.items())

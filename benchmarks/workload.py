"""A reference workload on disk. The peers import this module too, so it must not import Votary.

Its folder holds MEMBER.joblib for each member, fit.csv and test.csv (labelled rows that no member saw), and
workload.json: {"target": COLUMN, "task": "classification" or "regression", "members": [NAME, ...]}.
"""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Workload:
    folder: Path

    @cached_property
    def about(self) -> dict[str, Any]:
        return json.loads((self.folder / "workload.json").read_text())

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def is_classification(self) -> bool:
        return self.about["task"] == "classification"

    @cached_property
    def models(self) -> dict[str, Any]:
        return {name: joblib.load(self.folder / f"{name}.joblib") for name in self.about["members"]}

    def method(self, name: str) -> Callable[[Any], Any]:
        """The call that gives a member's output in its own library."""
        return getattr(self.models[name], "predict_proba" if self.is_classification else "predict")

    def labelled(self, part: str) -> tuple[pd.DataFrame, pd.Series]:
        """The inputs and the labels of `part`, which is "fit" or "test"."""
        rows = pd.read_csv(self.folder / f"{part}.csv")
        return rows.drop(columns=self.about["target"]), rows[self.about["target"]]

    @cached_property
    def unseen(self) -> pd.DataFrame:
        return pd.concat([self.labelled(part)[0] for part in ("test", "fit")], ignore_index=True)

    @cached_property
    def pooled(self) -> tuple[pd.DataFrame, pd.Series]:
        """The inputs and the labels of fit.csv, and then of test.csv."""
        rows, labels = zip(*map(self.labelled, ("fit", "test")), strict=True)
        return pd.concat(rows, ignore_index=True), pd.concat(labels, ignore_index=True)

    def splits(self, count: int) -> list[list[np.ndarray]]:
        """Rows of `pooled` to learn from and to score: first as the files have them, then dealt afresh."""
        rows, cut = len(self.pooled[1]), len(self.labelled("fit")[1])
        orders = [
            np.arange(rows),
            *(np.random.default_rng(seed).permutation(rows) for seed in range(1, count)),
        ]
        return [np.split(order, [cut]) for order in orders]

    def rows(self, count: int) -> pd.DataFrame:
        """Rows that no member saw, repeated only once all are used."""
        return self.unseen.iloc[np.arange(count) % len(self.unseen)].reset_index(drop=True)

    def records(self, count: int) -> list[dict[str, Any]]:
        rows = self.rows(count)
        return rows.astype(object).where(rows.notna(), None).to_dict("records")

    def write_definition(self, path: Path, *, data: bool = True, **keys: Any) -> Path:
        members = {name: str(self.folder / f"{name}.joblib") for name in self.about["members"]}
        if data:
            keys["data"] = {"path": str(self.folder / "fit.csv"), "target": self.about["target"]}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"members": members} | keys))
        return path


def median_seconds(call: Callable[[Any], object], inputs: list[Any], budget: float = 0.5) -> float:
    """The median time of a call, cycling through `inputs` for `budget` seconds after one call to warm up.

    At least five calls are timed, or at least one if the first call alone takes longer than the budget.
    """
    times, began = [], time.perf_counter()
    while (
        len(times) < 2
        or time.perf_counter() < began + times[0] + budget
        or (len(times) < 6 and times[0] < budget)
    ):
        start = time.perf_counter()
        call(inputs[len(times) % len(inputs)])
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))

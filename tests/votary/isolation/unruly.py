"""A member that cannot be compiled, and that misbehaves on certain numbers or when certain files exist."""

import ctypes
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

HANG, SPIN, SPAWN, CRASH, EXIT, BLOAT, REFUSE, WAIT, LINGER, WHO, CROWDED = (900_001.0 + i for i in range(11))


class Unruly(RegressorMixin, BaseEstimator):
    """Multiplies its first column by `factor`. For WHO it answers the id of its process."""

    def __init__(self, factor=2):
        self.factor = factor

    def fit(self, rows, _=None):
        self.n_features_in_ = rows.shape[1]
        if hasattr(rows, "columns"):
            self.feature_names_in_ = np.array(rows.columns, dtype=object)
        return self

    def predict(self, rows):
        x = np.asarray(rows, dtype=float)[:, 0]
        if folder := os.environ.get("UNRULY"):
            misbehave(x, Path(folder))
        return np.where(x == WHO, os.getpid(), self.factor * x)


def misbehave(x, folder):
    with (folder / "calls").open("a") as calls:
        print(os.getpid(), len(x), x.max(), file=calls)
    if (folder / "down").exists():
        raise RuntimeError("the feature store at secret.example is down")
    if (folder / "broken").exists():
        ctypes.string_at(0)
    while (folder / "stalled").exists():
        time.sleep(0.02)
    if (folder / "unreachable").exists() and x.max() > 100:  # it has the small numbers in a cache
        raise RuntimeError(f"cannot look up {x.max()}") from ConnectionRefusedError(111, "Connection refused")
    if (folder / "once").exists():
        (folder / "once").unlink()
        raise RuntimeError(f"cannot look up {x.max()}")
    while WAIT in x and (folder / "shut").exists():
        time.sleep(0.02)
    if SPAWN in x:
        (folder / "spawned").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    if HANG in x or SPAWN in x:
        time.sleep(600)
    if SPIN in x:
        re.match(r"(\w+\s?)+$", "x" * 60 + "!")  # holds the GIL
    if CRASH in x or (CROWDED in x and len(x) > 4):
        ctypes.string_at(0)
    while LINGER in x and (folder / "lingering").exists():
        time.sleep(0.02)
    if EXIT in x:
        sys.exit(3)
    if BLOAT in x:
        held = np.ones(600 * 2**20, np.uint8)
        time.sleep(600 * held[0].item())
    if REFUSE in x:
        raise ValueError("I refuse this number")

"""A member that cannot be compiled, and that a test steers and watches through files in a folder."""

import time
from pathlib import Path

from sklearn.base import BaseEstimator, ClassifierMixin


class Odd(ClassifierMixin, BaseEstimator):
    def __init__(self, model, folder, name):
        self.model, self.folder, self.name = model, folder, name
        self.classes_, self.feature_names_in_ = model.classes_, model.feature_names_in_
        self.n_features_in_ = model.n_features_in_

    def predict(self, rows):
        return self.model.predict(rows)

    def predict_proba(self, rows):
        with self._file("rows").open("a") as seen:
            print(len(rows), file=seen)
        while self._file("hangs").exists():
            time.sleep(0.02)
        if self._file("crashes").exists():
            raise RuntimeError("out of order")
        if self._file("refuses").exists() and (rows["age"] == 99).any():
            raise ValueError("too old")
        return self.model.predict_proba(rows)

    def _file(self, what):
        return Path(self.folder, f"{self.name}.{what}")

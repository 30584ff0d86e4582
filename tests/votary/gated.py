"""A member that cannot be compiled, and whose pace a test controls through files."""

import os
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

WAIT, REFUSE = 987_654.0, 876_543.0


class Gated(RegressorMixin, BaseEstimator):
    """Doubles `x`. It refuses REFUSE, and at WAIT it stops for as long as the file $GATE/shut exists."""

    def fit(self, rows, _=None):
        self.feature_names_in_, self.n_features_in_ = np.array(["x"], dtype=object), 1
        return self

    def predict(self, rows):
        x = np.asarray(rows, dtype=float)[:, 0]
        if (x == REFUSE).any():
            raise ValueError("I refuse this number")
        gate = Path(os.environ["GATE"])
        with (gate / "batches").open("a") as batches:
            print(len(x), file=batches)
        while (x == WAIT).any() and (gate / "shut").exists():
            time.sleep(0.02)
        return 2 * x

"""MAPIE around the native vote: `conformal LEVEL SPLITS` prints the coverage and mean size in each split.

Split 0 learns from fit.csv and is scored on test.csv. A classifier's answer is added to its set.
"""

import json
import sys

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from benchmarks.peers import WORKLOAD

rows, labels = WORKLOAD.pooled
MEAN = np.mean([WORKLOAD.method(name)(rows) for name in WORKLOAD.models], axis=0)


class Known(BaseEstimator):
    """Takes a row's number, and gives the vote's output for it. So the members run once for all splits."""

    def fit(self, numbers: np.ndarray, y: object = None) -> "Known":
        self.classes_, self.n_features_in_ = np.arange(MEAN.shape[-1]), 1
        return self


class KnownClasses(ClassifierMixin, Known):
    def predict_proba(self, numbers: np.ndarray) -> np.ndarray:
        return MEAN[np.ravel(numbers).astype(int)]

    def predict(self, numbers: np.ndarray) -> np.ndarray:
        return self.predict_proba(numbers).argmax(axis=1)


class KnownNumbers(RegressorMixin, Known):
    def predict(self, numbers: np.ndarray) -> np.ndarray:
        return MEAN[np.ravel(numbers).astype(int)]


def sets(level: float, seen: np.ndarray, unseen: np.ndarray) -> tuple[float, float]:
    truth = pd.factorize(labels, sort=True)[0]
    mapie = SplitConformalClassifier(KnownClasses().fit(seen), level, "lac", prefit=True)
    answers, found = mapie.conformalize(seen[:, None], truth[seen]).predict_set(unseen[:, None])
    found, each = found[:, :, 0], np.arange(len(unseen))
    found[each, answers] = True
    return found[each, truth[unseen]].mean(), found.sum(axis=1).mean()


def intervals(level: float, seen: np.ndarray, unseen: np.ndarray) -> tuple[float, float]:
    truth = labels.to_numpy()
    mapie = SplitConformalRegressor(KnownNumbers().fit(seen), level, prefit=True)
    low, high = mapie.conformalize(seen[:, None], truth[seen]).predict_interval(unseen[:, None])[1][:, :, 0].T
    return np.mean((low <= truth[unseen]) & (truth[unseen] <= high)), np.mean(high - low)


measure = sets if WORKLOAD.is_classification else intervals
print(json.dumps([measure(float(sys.argv[1]), *split) for split in WORKLOAD.splits(int(sys.argv[2]))]))

"""Turns the labels that a library's `predict` returns into positions among the model's classes."""

from typing import Any

import numpy as np

from ensembles.engine.flow import Votes


class LabelPositions:
    def __init__(self, classes: Any) -> None:
        labels = np.asarray(classes).tolist()
        # CatBoost may give a label as text.
        self._positions = {str(c): i for i, c in enumerate(labels)} | {c: i for i, c in enumerate(labels)}
        self._count = len(labels)

    def __call__(self, labels: Any) -> Votes:
        """Raises KeyError for a label that is not one of the classes."""
        labels = np.asarray(labels)
        # XGBoost with `multi:softprob` and two classes marks the label in a column for each class.
        if self._count == 2 and labels.shape[1:] == (2,):
            return np.asarray(labels.argmax(axis=1), dtype=np.int64)
        return np.array([self._positions[label] for label in labels.ravel().tolist()], dtype=np.int64)

"""Finds the rows on which k-NN has more than one right answer, from the original model alone.

Nothing here may import the engine: the code under test must have no say in which rows it is tested on.
"""

import functools
from contextlib import ExitStack
from unittest import mock

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_distances
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

PREDICTING = [
    (KNeighborsClassifier, "predict"),
    (KNeighborsClassifier, "predict_proba"),
    (KNeighborsRegressor, "predict"),
]


def tied_rows(model, rows):
    """A mask of the rows that are tied in any k-NN inside the model, however deeply it is wrapped."""
    tied = np.zeros(len(rows), dtype=bool)
    for knn, queries in _knn_calls(model, rows):
        tied |= _tied(knn, queries)
    return tied


def _knn_calls(model, rows):
    """Each k-NN that the model consults as it predicts these rows, with the matrix that it receives."""
    calls = []

    def recording(method):
        @functools.wraps(method)
        def record(knn, queries):
            calls.append((knn, queries))
            return method(knn, queries)

        return record

    with ExitStack() as patches:
        for cls, name in PREDICTING:
            patches.enter_context(mock.patch.object(cls, name, recording(getattr(cls, name))))
        model.predict(rows)
    return calls


def _tied(knn, queries):
    points, x = (m.toarray() if sparse.issparse(m) else np.asarray(m) for m in (knn._fit_X, queries))
    rounding = 1e-6 if np.float32 in (points.dtype, x.dtype) else 1e-10
    points, x = points.astype(np.float64), x.astype(np.float64)
    if knn.effective_metric_ == "cosine":
        distances = cosine_distances(x, points)
        slack = rounding
    else:
        # Measured directly, since scikit-learn's matrix product rounds equal distances differently.
        distances = cdist(x, points, "cityblock" if knn.effective_metric_ == "manhattan" else "euclidean")
        slack = 0.0
    k, ascending = knn.n_neighbors, np.sort(distances, axis=1)
    last = ascending[:, k - 1 : k]
    margin = last * rounding + slack

    # More points compete for the last places than there are places, and their targets differ.
    crowded = (distances <= last + margin).sum(axis=1) > k
    competing = np.abs(distances - last) <= margin
    tied = crowded & np.array([len(np.unique(knn._y[mask])) > 1 for mask in competing])
    if knn.weights == "distance":
        # The weight of a distance near 0 is the inverse of a rounding error.
        tied |= ascending[:, 0] <= last[:, 0] * 1e-4 + slack
        if len(getattr(knn, "classes_", ())) > 1:
            shares = np.sort(knn.predict_proba(queries), axis=1)
            tied |= shares[:, -1] - shares[:, -2] <= rounding
    return tied

"""Trains scikit-learn's MLP with Polyak averaging: the result is a mean of the recent weights.

scikit-learn keeps Adam's learning rate constant, so the last weights alone are noisy.
"""

import copy
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier

BATCHES_A_STEP = 8  # between two updates of the mean
RECENCY = 5  # After n steps, the mean is mostly of the last n / RECENCY.


def epochs(model: Any, rows: Any, labels: Any) -> Iterator[Any]:
    """The averaged network after each epoch, up to `max_iter`."""
    rows, random = rows.astype(np.float32), np.random.default_rng(model.random_state)  # twice as fast
    options, mean, scale = {}, 0.0, 1.0
    if is_classifier(model):
        options["classes"] = np.unique(labels)
    else:
        mean, scale = labels.mean(), labels.std() or 1.0
        labels = ((labels - mean) / scale).astype(np.float32)
    steps, layers = 0, list[Any]()
    parts = max(1, len(rows) // (BATCHES_A_STEP * model.batch_size))
    for _ in range(model.max_iter):
        for part in np.array_split(random.permutation(len(rows)), parts):
            model.partial_fit(rows[part], labels[part], **options)
            latest, share = [*model.coefs_, *model.intercepts_], RECENCY / (steps + RECENCY)
            layers = layers or [np.zeros(layer.shape) for layer in latest]
            layers = [old + share * (new - old) for old, new in zip(layers, latest, strict=True)]
            steps += 1
        averaged, depth = copy.copy(model), len(model.coefs_)
        del averaged._optimizer  # Its moments would triple the size of the file.
        # The last layer undoes the scaling of a regression's target.
        averaged.coefs_ = [*layers[: depth - 1], layers[depth - 1] * scale]
        averaged.intercepts_ = [*layers[depth:-1], layers[-1] * scale + mean]
        yield averaged


def fit(model: Any, rows: Any, labels: Any) -> Any:
    return deque(epochs(model, rows, labels), maxlen=1).pop()

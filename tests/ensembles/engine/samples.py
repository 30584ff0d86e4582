"""Small seeded data sets, and the check that a model fitted on one compiles and agrees on fresh rows."""

import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ensembles.data.from_frames import as_table
from ensembles.members import member_of
from tests.ensembles.engine.parity import assert_compiles

LABELS = {2: np.array([-1, 1]), 3: np.array([1, 2, 3]), 5: np.array(["ä", "b", "c", "d", "東"])}
FRESH = 45


def numbers(rows=160, width=7, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, width))


def mixed(rows=160, categories=6):
    """Numbers and categories. The last row has an unknown category, and the one before it a missing value."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.normal(size=rows) * 100})
    frame["town"] = [f"t{i}" for i in rng.integers(categories, size=rows)]
    frame["size"] = rng.choice(["S", "M", "L"], rows)
    frame.loc[rows - 1, "town"], frame.loc[rows - 2, "a"] = "elsewhere", np.nan
    return frame


def texts(rows=160):
    rng = np.random.default_rng(2)
    words = np.array([f"w{i}" for i in range(60)])
    return pd.DataFrame({"text": [" ".join(rng.choice(words, rng.integers(6, 20))) for _ in range(rows)]})


def encoded(model, *, sparse=False):
    columns = make_column_transformer(
        (StandardScaler(), ["a", "b"]),
        (OneHotEncoder(handle_unknown="ignore"), ["town", "size"]),
        sparse_threshold=float(sparse),
    )
    return make_pipeline(columns, model)


def fitted(model, x, classes=3):
    """The model fitted on all but the last rows, to a target that partly follows the first column.

    `classes` is a number of labels, or the labels themselves.
    """
    first = np.asarray(x)[:, 0]
    signal = np.array([len(cell) if isinstance(cell, str) else cell for cell in first], dtype=float)[:-FRESH]
    signal = (signal - signal.mean()) / signal.std() + np.random.default_rng(3).normal(size=len(signal)) / 2
    ranks = signal.argsort().argsort()
    labels = np.array(LABELS.get(classes, classes))
    y = labels[ranks * len(labels) // len(ranks)] if is_classifier(model) else np.exp(signal / 2)
    with warnings.catch_warnings(action="ignore"):
        return clone(model).fit(x[:-FRESH], y)


def check(model, x, classes=3):
    """Fit the model, and compare labels and values for each of its methods that gives numbers."""
    model = fitted(model, x, classes)
    methods = [method for method in ("predict_proba", "decision_function") if hasattr(model, method)]
    for method in methods or ["predict"]:
        member = assert_compiles(model, x[-FRESH:], method=method)
    return member


def why_native(model, x, classes=3):
    return member_of("model", fitted(model, x, classes)).why


def values(member, x):
    assert member.compiled, member.why  # a native member would only be compared with itself
    return member.run(as_table(member.schema, x), {}).values


def assert_alone_as_in_a_batch(model, x, classes=5):
    """A row's values must be the same to the last bit, whatever its batch and its position in it."""
    member = member_of("model", fitted(model, x, classes))
    assert member.compiled
    whole = values(member, x)
    for start, stop in [(0, 1), (1, 3), (3, 10), (5, 36), (77, 78), (13, len(x))]:
        np.testing.assert_array_equal(values(member, x[start:stop]), whole[start:stop])

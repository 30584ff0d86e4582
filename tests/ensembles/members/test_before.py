"""The user's own steps under `before`, and what a notebook does between them and the model."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from tests.ensembles.members.notebook import (
    NUMBERS,
    WORDS,
    alone,
    as_a_worker_would,
    assert_same,
    customers,
    saved,
)

X, _, amount = customers()
N = X[NUMBERS]


def with_ratio(rows):
    return rows.assign(ratio=rows["monthly fee"] / rows["age"])


def only_ratio(rows):
    return with_ratio(rows).drop(columns="age")


def halved(rows):
    return np.asarray(rows) / 2


def assert_served(folder, step, fed, model, rows):
    keys = {"path": saved(folder, model.fit(fed, amount)), "before": [saved(folder, step, "step")]}
    assert_same(alone(folder, keys["path"], before=keys["before"]), rows, model.predict(fed))
    np.testing.assert_allclose(as_a_worker_would(folder, rows, **keys)[1].values[:, 0], model.predict(fed))


@pytest.mark.parametrize("function", [with_ratio, only_ratio])
@pytest.mark.parametrize("bare", [False, True])
def test_an_own_step_may_add_and_drop_columns(tmp_path, function, bare):
    fed = (step := FunctionTransformer(function)).fit_transform(N)
    assert_served(tmp_path, step, fed.to_numpy() if bare else fed, Ridge(), N)


@pytest.mark.parametrize("columns", [["monthly fee"], ["monthly fee", "age"]])
def test_an_own_step_may_work_on_columns_in_place(tmp_path, columns):
    step, fed = FunctionTransformer(halved), N.astype(float)
    fed[columns] = step.fit_transform(fed[columns])
    assert_served(tmp_path, step, fed, Ridge(), N)


def test_a_sparse_matrix_is_made_dense_for_a_model_that_needs_it(tmp_path):
    step = make_column_transformer((OneHotEncoder(), WORDS), remainder="passthrough", sparse_threshold=1)
    assert_served(
        tmp_path, step, step.fit_transform(X).toarray(), HistGradientBoostingRegressor(max_iter=5), X
    )

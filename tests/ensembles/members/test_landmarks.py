"""Reading what a model kept of its training rows never stops a model that would run."""

import numpy as np
import pytest
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from ensembles.members.libraries import adapter_of
from tests.ensembles.members.notebook import NUMBERS, Own, alone, assert_same, customers

X, _, amount = customers()
ROWS = X[NUMBERS]


class Keeping(Own):
    """Keeps something of its own under a name that scikit-learn also uses."""

    def __init__(self, kept):
        self.kept = kept

    def fit(self, X, y=None):
        vars(self).update(self.kept)
        return self

    def transform(self, X):
        return X


@pytest.mark.parametrize(
    "kept",
    [
        {"bin_edges_": np.array([0.5, 1.5])},
        {"bin_edges_": {"age": [0.5, 1.5]}},
        {"statistics_": np.ones(len(NUMBERS))},
        {"center_": np.ones(1), "quantiles_": np.ones(3)},
    ],
    ids=str,
)
def test_a_users_step_may_use_scikit_learns_names_for_other_things(tmp_path, kept):
    model = make_pipeline(Keeping(kept), Ridge()).fit(ROWS, amount)
    assert_same(alone(tmp_path, model), ROWS, model.predict(ROWS))


def test_bagged_forests_split_the_columns_that_each_was_given(tmp_path):
    forest = RandomForestRegressor(3, max_depth=2)
    model = BaggingRegressor(forest, 4, max_features=1, random_state=0).fit(ROWS, amount)
    splits = list(adapter_of(model).splits(model, 200))
    assert splits
    assert all(ROWS.iloc[:, j].min() < cut < ROWS.iloc[:, j].max() for j, cut in splits)
    assert_same(alone(tmp_path, model), ROWS, model.predict(ROWS))

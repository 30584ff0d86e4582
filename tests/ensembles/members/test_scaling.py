"""A scaler that is saved beside a model is applied only if the model was trained behind it."""

import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from ensembles.errors import BuildError
from tests.ensembles.members.notebook import NUMBERS, alone, assert_same, customers

X, y, amount = customers()
ROWS = X[NUMBERS].to_numpy()


@pytest.mark.parametrize("make", [StandardScaler, MinMaxScaler, RobustScaler, MaxAbsScaler])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_thresholds_show_whether_the_model_saw_the_scaler(tmp_path, make, is_scaled):
    scaler = make().fit(ROWS)
    fed = scaler.transform(ROWS) if is_scaled else ROWS
    model = RandomForestClassifier(5, max_depth=4, random_state=0).fit(fed, y)
    assert_same(alone(tmp_path, (scaler, model)), ROWS, model.predict_proba(fed))


@pytest.mark.parametrize("model", [LogisticRegression(), KNeighborsClassifier()], ids=str)
def test_a_hint_that_it_did_not_asks_for_the_key(tmp_path, model):
    scaler = StandardScaler().fit(ROWS)
    fed = scaler.transform(ROWS)
    assert_same(alone(tmp_path, (scaler, model.fit(fed, y))), ROWS, model.predict_proba(fed))
    model.fit(ROWS, y)
    with pytest.raises(BuildError, match=r"`before: \[\]`"):
        alone(tmp_path, (scaler, model))
    assert_same(alone(tmp_path, (scaler, model), before=[]), ROWS, model.predict_proba(ROWS))


def test_so_does_data_where_the_file_shows_nothing(tmp_path):
    rows = X[NUMBERS]
    model = Ridge().fit(rows, amount)
    with pytest.raises(BuildError, match=r"`before: \[\]`"):
        alone(tmp_path, (StandardScaler().fit(rows), model), rows.assign(amount=amount))

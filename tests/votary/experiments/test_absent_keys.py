"""An arm gets its rows as control decoded them, which matters if a row leaves out a DictVectorizer's key."""

import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ensembles
from ensembles.data.from_rows import from_rows
from ensembles.errors import VotaryError
from tests.ensembles.members.test_missing_values import X, as_it_is, trained, with_nan, without_gaps, y
from votary.experiments.planning import _check_arm

ROWS = [{"visits": 1.0}]


def test_an_arm_is_refused_unless_an_absent_key_gets_its_own_answer():
    models = (
        trained("linear", lambda frame: without_gaps(frame.drop(columns="plan"))),
        trained("forest", lambda frame: with_nan(frame.drop(columns="plan"))),
    )
    linear, forest = (ensembles.build({"m": model}) for model in models)
    assert forest.predict(from_rows(linear.schema, ROWS)) != pytest.approx(models[1].predict(ROWS))
    with pytest.raises(VotaryError, match=r'leave out "fee".*the same `missing`'):
        _check_arm("forest", forest, linear)
    _check_arm("linear", linear, forest)
    assert linear.predict(from_rows(forest.schema, ROWS)) == pytest.approx(models[0].predict(ROWS))


def test_an_arm_that_needs_a_key_is_refused_if_control_does_not():
    steps = DictVectorizer(), FunctionTransformer(as_it_is), SimpleImputer(add_indicator=True), Ridge()
    arm = ensembles.build({"m": make_pipeline(*steps).fit(with_nan(X.drop(columns="plan")), y)})
    control = ensembles.build(
        {"m": trained("linear", lambda frame: without_gaps(frame.drop(columns="plan")))}
    )
    with pytest.raises(VotaryError, match='leave out "fee"'):
        _check_arm("own", arm, control)

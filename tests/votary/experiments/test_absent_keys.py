"""An arm gets its rows as control decoded them, which matters if a row leaves out a DictVectorizer's key."""

import pytest

import ensembles
from ensembles.data.from_rows import from_rows
from ensembles.errors import VotaryError
from tests.ensembles.members.test_missing_values import trained, with_nan, without_gaps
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

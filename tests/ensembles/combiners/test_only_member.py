"""The short cut for one model answers as the usual path does, and leaves every refusal to that path."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import ensembles
from ensembles.data.from_frames import as_table
from ensembles.errors import InputError

MODELS = {
    "tree": DecisionTreeClassifier(random_state=0),
    "regressor": DecisionTreeRegressor(max_depth=4),
    "scaled": make_pipeline(StandardScaler(), GradientBoostingClassifier(n_estimators=3)),
    "categories": HistGradientBoostingClassifier(max_iter=3),
    "scaled linear": make_pipeline(StandardScaler(), LogisticRegression()),
    "linear": LogisticRegression(),
}


def frame_for(name, rows):
    rng = np.random.default_rng(rows)
    frame = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.integers(9, size=rows), "unused": 0.0})
    frame["c"] = rng.normal(size=rows).astype(np.float32)
    if name == "categories":
        frame.insert(1, "town", pd.Categorical.from_codes(rng.integers(-1, 4, rows), list("wxyz")))
    return frame


@cache
def built(name):
    frame = frame_for(name, 400)
    y = (frame["a"] + frame["c"] > 0) + frame["b"] % 2 + (frame.get("town") == "x")
    return ensembles.build({"model": MODELS[name].fit(frame, y)})


def short_cut(ensemble):
    slicing = replace(ensemble._slicing, thread_rows=np.inf if ensemble.schema.coded else 300)
    return replace(ensemble._only_member, slicing=slicing)


@pytest.mark.parametrize("name", MODELS)
def test_the_answers_are_those_of_the_usual_path(name):
    ensemble = built(name)
    for count in [0, 1, 48] if name == "linear" else [0, 1, 49, 700, 17_000]:
        frame = frame_for(name, count)
        result = ensemble.answer(as_table(ensemble.schema, frame))
        containers = [frame, frame.assign(id=np.inf).iloc[:, ::-1], pa.Table.from_pandas(frame)]
        for rows in containers if name == "categories" else [*containers, frame.to_numpy().copy()]:
            found = short_cut(ensemble).answers(rows, probabilities=False)
            np.testing.assert_array_equal(found, result.predictions, strict=True)
            if not ensemble.is_regression:
                found = short_cut(ensemble).answers(rows, probabilities=True)
                np.testing.assert_array_equal(found, result.probabilities, strict=True)


@pytest.mark.parametrize("name", ["tree", "scaled", "categories", "scaled linear"])
@pytest.mark.parametrize("column", ["a", "unused"])
@pytest.mark.parametrize("value", [np.inf, np.nan, -1e300])
def test_it_declines_exactly_the_rows_that_are_refused(name, column, value):
    ensemble, frame = built(name), frame_for(name, 17_000)
    frame.loc[16_999, column] = value
    found = short_cut(ensemble).answers(frame, probabilities=True)
    try:
        expected = ensemble.answer(as_table(ensemble.schema, frame)).probabilities
    except InputError:
        assert found is None
        with pytest.raises(InputError) as caught:
            ensemble.predict_proba(frame)
        assert (caught.value.row, caught.value.column) == (16_999, column)
    else:
        np.testing.assert_array_equal(found, expected)


class OwnCutOff(LogisticRegression):
    """It runs natively, and its labels are not its likeliest classes."""

    def predict(self, rows):
        return self.predict_proba(rows)[:, 1] > 0.8


@pytest.mark.parametrize("model", [LogisticRegression(), OwnCutOff()], ids=["compiled", "native"])
@pytest.mark.parametrize(
    ("options", "taken"),  # whether the short cut gives the probabilities, and the predictions
    [
        ({}, [True, True]),
        ({"threshold": {True: 0.3}}, [True, False]),
        ({"combiner": {"min_share": 0.9}}, [True, False]),
        ({"combiner": {"voting": "soft"}}, [True, False]),
        ({"combiner": {"voting": "hard"}}, [False, False]),
        ({"combiner": {"weights": {"model": 0.7}}}, [False, False]),
    ],
    ids=str,
)
def test_compiled_and_native_members_take_the_short_cut_under_the_same_options(model, options, taken):
    frame = frame_for("linear", 40).astype(float)
    ensemble = ensembles.build({"model": model.fit(frame, frame["a"] > 0)}, **options)
    assert ensemble.compiled == (type(model) is LogisticRegression)
    only, usual = ensemble._only_member, ensemble.answer(as_table(ensemble.schema, frame))
    assert [bool(only) and only.answers(frame, probabilities=p) is not None for p in (True, False)] == taken
    np.testing.assert_array_equal(ensemble.predict_proba(frame), usual.probabilities)
    assert ensemble.predict(frame).tolist() == usual.labels().tolist()

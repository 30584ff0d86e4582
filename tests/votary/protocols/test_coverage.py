"""Sets and intervals in a split where only one arm gives them, through every reply format, in process."""

import json
from contextlib import closing
from functools import cache

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import ensembles
from tests.votary.protocols.test_uneven_arms import ROWS, TABLE_READERS, X, fitted_on, infer
from tests.votary.scoring.harness import Harness
from votary.protocols.kserve import KServePredictCodec
from votary.protocols.mlflow import MLflowCodec

# Control's classes, and then the arm's. The texts are hard to write in CSV.
TASKS = {
    "texts": (['=a,"1"', "b;c", "é\n"],) * 2,
    "booleans": ([False, True],) * 2,
    "other classes": ([0, 1, 2], [1.0, 2.0]),
    "numbers": (None, None),
}
NOISE = np.random.default_rng(1).normal(size=len(X))


@cache
def built(task, arm, covers):
    if classes := TASKS[task][arm == "b"]:
        model = fitted_on(classes)
        labels = model.predict(X + NOISE[:, None] / 2)
    else:
        model, labels = Ridge().fit(X, X[:, 0]), X[:, 0] + NOISE / 2
    return ensembles.build({"one": model}, X=X, y=labels, coverage=0.98 if covers else None)


@pytest.fixture
def harness():
    with closing(Harness()) as harness:
        yield harness


def as_cell(value):
    """A set from any format, as a list."""
    if isinstance(value, str):
        return json.loads(value)
    return value.tolist() if isinstance(value, np.ndarray) else None


@pytest.mark.parametrize("copies", [1, pytest.param(100, marks=pytest.mark.slow)], ids=["whole", "streamed"])
@pytest.mark.parametrize("covering", ["control", "b"])
@pytest.mark.parametrize("task", TASKS)
def test_the_rows_of_the_arm_that_covers_have_their_sets_or_intervals(harness, task, covering, copies):
    arms = {arm: built(task, arm, arm == covering) for arm in ("control", "b")}
    harness.serve(arms["control"], b=arms["b"])
    classes, rows = TASKS[task][0], ROWS * copies
    if classes:
        sets = arms[covering].predict_set(rows)
        field, own = "set", [[classes[classes.index(label)] for label in labels] for labels in sets]
        assert len(set(map(len, own))) > 1
    else:
        field, own = "interval", arms[covering].predict_interval(rows).tolist()
    expected = [cell if row % 2 == (covering == "b") else None for row, cell in enumerate(own)]

    def check(found):
        if classes:
            assert json.dumps(found) == json.dumps(expected)  # as text, where 1, 1.0 and true differ
        else:
            ends = ([cell or [None, None] for cell in cells] for cells in (found, expected))
            np.testing.assert_allclose(*(np.array(each, float) for each in ends))

    calls = [
        harness.ask({"instances": rows}, codec, votes=True) for codec in (KServePredictCodec, MLflowCodec)
    ]
    for call in (harness.ask(rows, votes=False), *calls):
        check([row.get(field) for row in call.json["predictions"]])
    for media_type, read in TABLE_READERS.items():
        frame = read(harness.ask(rows, headers={"accept": media_type}).content)
        check(list(map(as_cell, frame["set"])) if classes else frame[["lower", "upper"]].to_numpy().tolist())
        alone = read(harness.ask(ROWS, headers={"accept": media_type}, unit="control").content)
        assert list(alone) == list(frame)
    if covering == "control":  # The outputs that may be asked for are the live version's.
        for binary in (False, True):
            found = infer(harness, rows, [field] if classes else [field, "lower", "upper"], binary)
            check(list(map(as_cell, found[field].ravel())) if classes else found[field].tolist())
            if not classes:
                check(np.hstack([found["lower"], found["upper"]]).tolist())

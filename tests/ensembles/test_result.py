import json

import numpy as np
import pytest

from ensembles.result import Result
from ensembles.result_columns import columns_of, rows_of
from tests.ensembles.tables.test_writing import result


def flat(result, votes=True):
    return {flat.name: flat.to_list() for column in columns_of(result, votes) for flat in column.flat(result)}


def regression():
    votes = np.array([[1.0, 2.0], [3.0, 5.0]])
    return Result(None, ("a", "b"), votes.mean(axis=1), None, votes, np.full(2, 0.5), np.full(2, True))


def test_flat_columns_are_null_for_an_abstention_and_for_a_member_that_did_not_run():
    assert flat(result(("no", "yes"))) == {
        "prediction": ["yes", None],
        "probability_no": [1 / 3, 0.5],
        "probability_yes": [2 / 3, 0.5],
        "vote_a": ["yes", "no"],
        "vote_b": ["no", None],
        "weight_a": [0.75, 1],
        "weight_b": [0.25, None],
    }


def test_a_regression_has_no_probabilities_and_each_row_has_its_own_weights():
    first, second = rows_of(regression())
    assert second == {"prediction": 4, "votes": {"a": 3, "b": 5}, "weights": {"a": 0.5, "b": 0.5}}
    assert first["weights"] is not second["weights"]
    assert flat(regression(), votes=False) == {"prediction": [1.5, 4]}


def test_equal_classes_of_different_types_keep_their_own_spelling():
    for classes, keys in [
        ((0, 1), ["0", "1"]),
        ((0.0, 1.0), ["0.0", "1.0"]),
        ((False, True), ["false", "true"]),
    ]:
        assert list(rows_of(result(classes), votes=False)[0]["probabilities"]) == keys


@pytest.mark.parametrize("full", [result(("no", "yes")), regression()], ids=["classes", "numbers"])
def test_an_empty_result_has_the_columns_of_a_full_one(full):
    empty = Result.empty(full.classes, full.names)
    assert flat(empty) == {name: [] for name in flat(full)}
    assert rows_of(empty) == []


def test_among_more_classes_every_answer_keeps_its_name():
    narrow = result(("b", "d"))
    assert flat(narrow.with_classes(("a", "b", "c", "d"))) == flat(narrow) | {
        "probability_a": [0, 0],
        "probability_c": [0, 0],
    }
    assert narrow.with_classes(("b", "d")) is narrow


def test_classes_take_the_spelling_of_those_given():
    assert json.dumps(flat(result((False, True)).with_classes((0, 1)))) == json.dumps(flat(result((0, 1))))

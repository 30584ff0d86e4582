"""The parity check itself: it must fail when the engine is wrong, whatever the engine claims."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from ensembles.engine.program import Program
from ensembles.engine.steps.neighbours import Neighbours
from ensembles.errors import InputError
from ensembles.members import member_of
from tests.ensembles.engine.parity import assert_compiles, assert_same_answers
from tests.ensembles.engine.samples import FRESH, fitted, numbers
from tests.ensembles.engine.ties import tied_rows

LINE = np.array([[0.0], [2.0], [4.0], [10.0]])


@pytest.mark.parametrize("model", [KNeighborsClassifier(), KNeighborsRegressor()], ids=str)
def test_an_engine_that_calls_every_row_ambiguous_and_answers_wrongly_is_caught(monkeypatch, model):
    x = numbers()
    model = fitted(model, x)
    assert_compiles(model, x[-FRESH:])
    monkeypatch.setattr(Neighbours, "ambiguous", lambda self, x: np.ones(len(x), dtype=bool))
    run = Neighbours.run
    monkeypatch.setattr(Neighbours, "run", lambda self, x: run(replace(self, k=self.k - 1), x))
    member = member_of("model", model)
    assert member.compiled  # the build's own check believes the engine
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same_answers(member, model, x[-FRESH:])


def test_the_check_fails_if_too_few_rows_are_free_of_ties():
    x = numbers(width=2)
    model = fitted(make_pipeline(Binarizer(), KNeighborsRegressor()), x)
    with pytest.raises(AssertionError, match="only 0 of 45 rows can be compared"):
        assert_compiles(model, x[-FRESH:])


def test_one_wrongly_refused_row_among_many_rightly_refused_is_caught(monkeypatch):
    x = numbers()
    model = fitted(Ridge(), x)
    member, run = assert_compiles(model, x), Program.run
    x[:40, 0], x[1, 0] = np.nan, 123.0

    def refusing(self, table, shared):
        if (table.values == 123.0).any():
            raise InputError("refused")
        return run(self, table, shared)

    monkeypatch.setattr(Program, "run", refusing)
    with pytest.raises(AssertionError, match="only the original answers row 1"):
        assert_same_answers(member, model, x)


def test_a_row_is_tied_only_if_the_choice_of_neighbours_changes_its_answer():
    model = KNeighborsClassifier(1).fit(LINE, ["a", "b", "b", "c"])
    assert tied_rows(model, [[1.0], [1.001], [3.0], [4.0]]).tolist() == [True, False, False, False]


def test_equally_distant_points_are_not_tied_if_all_of_them_are_neighbours():
    model = KNeighborsRegressor(2).fit(LINE, [1, 2, 3, 4])
    assert tied_rows(model, [[1.0], [2.0]]).tolist() == [False, True]


def test_with_weights_a_training_row_and_a_draw_between_classes_are_tied():
    model = KNeighborsClassifier(2, weights="distance").fit(LINE, ["a", "b", "b", "c"])
    assert tied_rows(model, [[0.0], [0.5], [1.0]]).tolist() == [True, False, True]


def test_ties_are_found_in_the_columns_that_a_wrapped_model_receives():
    bagged = BaggingRegressor(KNeighborsRegressor(1), n_estimators=2, bootstrap=False)
    model = make_pipeline(Binarizer(), bagged).fit([[-1.0], [1.0], [5.0]], [1, 2, 3])
    assert tied_rows(model, [[-1.0], [1.0]]).tolist() == [False, True]

"""A scored file's answers line up with its rows."""

import io

import pytest
from sklearn.linear_model import Ridge

import ensembles
from ensembles.errors import InputError
from ensembles.tables import open_sheet
from ensembles.tables.scoring import score_sheet
from tests.ensembles.members.notebook import NUMBERS, customers


def test_an_empty_row_is_dropped_only_where_the_answers_carry_ids():
    X, _, amount = customers(40)
    ensemble = ensembles.build({"m": Ridge().fit(X[NUMBERS], amount)})

    def score(first):
        with open_sheet(f"{first},age,monthly fee\na,30,50\n,,\nb,40,60\n".encode()) as sheet:
            return score_sheet(ensemble, sheet, io.BytesIO(), "csv")

    assert score("order_id").rows == 2
    with pytest.raises(InputError, match="the row is empty"):
        score("note")

"""Set TEST_SEEDS, as in `TEST_SEEDS=1000:4000`, to search further than the usual slice."""

import os

import pytest

from ensembles.members import member_of
from ensembles.members.introspection import parts
from tests.ensembles.engine.generator import case
from tests.ensembles.engine.parity import assert_same_answers

SEEDS = range(*map(int, os.environ.get("TEST_SEEDS", "60").split(":")))
NOT_COMPILED = (
    "QuantileTransformer: it is compiled only for dense matrices",
    "it needs the last bits of a projection, which only its library reproduces",
)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline_compiles_and_gives_its_own_answers(seed):
    model, fitted_on, rows = case(seed)
    # Half are built without `data`. Box-Cox may refuse a made-up row, and XGBoost garbles names beyond ASCII.
    needs_data = "box-cox" in [getattr(part, "method", None) for part in parts(model)] or (
        "colour" in fitted_on and fitted_on["colour"].dtype == "category"
    )
    member = member_of("model", model, rows=fitted_on if seed % 2 or needs_data else None)
    assert member.compiled or member.why.endswith(NOT_COMPILED), model
    assert_same_answers(member, model, rows)

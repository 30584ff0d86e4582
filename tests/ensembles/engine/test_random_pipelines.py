"""Set TEST_SEEDS, as in `TEST_SEEDS=1000:4000`, to search further than the usual slice."""

import os

import pytest

from ensembles.members import member_of
from tests.ensembles.engine.generator import case
from tests.ensembles.engine.parity import assert_same_answers

SEEDS = range(*map(int, os.environ.get("TEST_SEEDS", "60").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline_compiles_and_gives_its_own_answers(seed):
    model, fitted_on, rows = case(seed)
    member = member_of("model", model, rows=fitted_on if seed % 2 else None)
    assert member.why is None, model
    assert_same_answers(member, model, rows)

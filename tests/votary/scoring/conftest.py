from contextlib import ExitStack, closing

import pytest

from tests.votary.scoring.harness import Harness


@pytest.fixture
def start():
    """Makes a harness with these settings, which serves the ensemble as `main`."""
    with ExitStack() as stack:

        def make(ensemble, **settings):
            harness = stack.enter_context(closing(Harness(**settings)))
            harness.serve(ensemble)
            return harness

        yield make

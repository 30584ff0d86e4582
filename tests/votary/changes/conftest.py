import itertools

import pytest

from tests.servers import Server
from tests.stores import BACKENDS, place
from tests.votary.changes.helpers import create

NUMBERS = itertools.count()


@pytest.fixture(scope="module", params=BACKENDS)
def served(request, tmp_path_factory):
    """A server with an empty folder, on each kind of store."""
    with (
        place(request.param) as where,
        Server(tmp_path_factory.mktemp("models"), api_keys="a-key", max_upload="2MB", **where) as server,
    ):
        yield server


@pytest.fixture
def name(served):
    """A new ensemble there, at version 1."""
    name = f"e{next(NUMBERS)}"
    create(served, name)
    return name

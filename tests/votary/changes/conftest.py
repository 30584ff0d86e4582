import itertools

import pytest

from tests.servers import Server
from tests.stores import BACKENDS, place
from tests.votary.changes.folders import Folder
from tests.votary.changes.helpers import create
from tests.votary.changes.in_process import running
from votary.changes import folder_watcher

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


@pytest.fixture(scope="package")
def parts(tmp_path_factory):
    """One worker's parts in this process. Each test uses an ensemble of its own, named by `new_name`."""
    with running(tmp_path_factory.mktemp("state")) as started:
        yield started


@pytest.fixture
def new_name():
    return f"e{next(NUMBERS)}"


@pytest.fixture
def empty(parts, tmp_path, new_name, monkeypatch):
    """A models folder whose watcher never waits."""
    monkeypatch.setattr(folder_watcher, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(folder_watcher, "RETRY_SECONDS", 0)
    return Folder(parts, tmp_path / "models", new_name)


@pytest.fixture
def folder(empty):
    """A folder whose definition of the models 0 and 1 is live as version 1."""
    empty.edit()
    return empty

import pytest

from tests.stores import BACKENDS, place
from votary.settings import Settings
from votary.store import Store


@pytest.fixture(params=BACKENDS)
def open_store(request, tmp_path, monkeypatch):
    """A function that opens the same store each time, as a new replica with its own state folder."""
    opened = []
    with place(request.param) as where:
        for name, value in where.pop("env", {}).items():
            monkeypatch.setenv(name, value)
        where = where or {"database": f"sqlite:///{tmp_path}/votary.db", "files": str(tmp_path / "files")}

        def open_one():
            opened.append(Store(Settings(state=tmp_path / f"state-{len(opened)}", **where)))
            return opened[-1]

        yield open_one
        for each in opened:
            each.close()


@pytest.fixture
def store(open_store):
    return open_store()

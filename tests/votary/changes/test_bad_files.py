"""Whatever a file does to its build, the old version keeps serving."""

import ctypes
import os
import pickle
import re

import psutil
import pytest
from sklearn.linear_model import Ridge

from tests.servers import Server, fitted, wait_for
from tests.votary.changes.helpers import create, live, ok, refusal, saved, swap, traffic, vote

pytestmark = pytest.mark.slow


class Calls:
    """Calls a function when it is unpickled."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def hang(path):
    return Calls(exec, f"open({str(path)!r}, 'w').close()\nimport time; time.sleep(600)")


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("models"), build_memory="800MB") as server:
        create(server, "e")
        yield server


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(lambda: b"", "new.joblib.* is empty", id="empty"),
        pytest.param(lambda: saved(2)[:-200], "new.joblib.* cut", id="cut"),
        pytest.param(lambda: b"age,income\n1,2\n", "new.joblib.* not", id="foreign"),
        pytest.param(lambda: saved(fitted(Ridge(), "spend")), "regress", id="wrong"),
        pytest.param(lambda: pickle.dumps(Calls(ctypes.string_at, 0)), 'Segmentation fault.*"b"', id="crash"),
        pytest.param(
            lambda: pickle.dumps(Calls(exec, "held = b'x' * 900_000_000\nimport time; time.sleep(600)")),
            "VOTARY_BUILD_MEMORY",
            id="bloat",
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(limited, content, cause):
    with traffic("e", limited) as answers:
        reply = swap(limited, "e", "b", content())
        wait_for(lambda: answers)
    assert reply.status_code == 422
    assert re.search(cause, reply.json()["error"])
    assert list(set(answers)) == [(1, vote(0, 1))]


def test_a_model_that_hangs_is_stopped_and_a_pickle_can_be_forbidden(tmp_path):
    with Server(tmp_path) as server:
        create(server, "e")
    began = tmp_path / "began"
    for seconds in (6, 30, 150):  # on a busy machine, the first may pass before the file is opened
        with Server(tmp_path, build_timeout=seconds) as server:
            with traffic("e", server):
                reply = swap(server, "e", "b", pickle.dumps(hang(began)))
            assert refusal(reply) == (422, "build_timeout")
            assert not psutil.Process(server.process.pid).children()
        if began.exists():
            break
    assert 'member "b"' in reply.json()["error"]
    with Server(tmp_path, "--no-pickle") as server:
        reply = swap(server, "e", "b", pickle.dumps(Calls(os.mkdir, str(tmp_path / "ran"))))
        assert (reply.status_code, (tmp_path / "ran").exists()) == (422, False)
        assert "--no-pickle" in reply.json()["error"]
        assert live(server, "e") == (1, vote(0, 1))
        assert len(ok(server.admin.get("/v1/ensembles/e/versions"))["versions"]) == 1

"""After kill -9 or with a full disk, a restart serves one whole version, and all that was acknowledged."""

import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.needs import ROOT
from tests.servers import Server, wait_for
from tests.stores import BACKENDS, place
from tests.votary.changes.helpers import (
    create,
    live,
    ok,
    problems,
    refusal,
    rollback,
    swap,
    vote,
    write_folder,
)

# The steps of a change, and whether it has been committed after each.
STEPS = {
    "votary.http.uploads._FormParser.on_end": False,  # the upload is on disk, under a temporary name
    "votary.changes.build_pool.BuildProcess.memory": False,  # the build is running
    "votary.store.Store.publish": False,
    "votary.store.catalog.Catalog.set_live": False,  # within the transaction
    "votary.changes.operations.Changes._commit": True,
}


def doomed(folder, step, env=(), **where):
    server = Server(folder, env={**dict(env), "DIE_AFTER": step}, **where)
    server.command[2] = "tests.votary.changes.doomed"
    return server


def builds_in(folder):
    found = []
    for process in psutil.process_iter(["cmdline"]):
        with suppress(psutil.Error):
            is_build = "votary.changes.build_child" in (process.info["cmdline"] or ())
            if is_build and process.environ()["TMPDIR"].startswith(str(folder)):
                found.append(process)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kill_at_each_step_of_a_change_leaves_the_old_version_or_the_new(tmp_path, backend):
    with place(backend) as where:
        with Server(tmp_path, **where) as server:
            create(server, "e")
            ok(swap(server, "e", "b", 2))
            server.kill()
        expected = (2, vote(0, 2))
        steps = list(STEPS.items())[0 if backend == "sqlite" else -2 :]  # the first steps use no database
        for number, (step, committed) in enumerate(steps, 3):
            with doomed(tmp_path, step, **where) as server:
                assert live(server, "e") == expected
                with pytest.raises(httpx.TransportError):
                    swap(server, "e", "b", number)
                assert server.process.wait() == -signal.SIGKILL
                wait_for(lambda: not builds_in(tmp_path))
            expected = (3, vote(0, number)) if committed else expected
        with Server(tmp_path, **where) as server:
            assert live(server, "e") == expected
            assert [ok(rollback(server, "e"))["version"] for _ in range(2)] == [2, 1]
            # Only this worker is left. It has ID.lock and, once its standby has started, the folder ID.
            wait_for(lambda: len({path.stem for path in tmp_path.glob(".votary/workers/*")}) == 1)


@pytest.fixture
def small_disk(tmp_path):
    """A disk of 8 MB at tmp_path/disk. Yields a command prefix that sees it, and its path from here."""
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=8m none "$0" && echo && read _'
    command, pipe = ["unshare", "-rm", "sh", "-c", script, disk], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as holder:
        assert holder.stdout.readline()
        enter = ["nsenter", "-t", str(holder.pid), "-U", "-m", "--preserve-credentials"]
        yield enter, Path(f"/proc/{holder.pid}/root{disk}")


def fill(path):
    with pytest.raises(OSError, match="No space"):
        path.write_bytes(bytes(9 * 2**20))


@pytest.mark.needs("unshare")
@pytest.mark.slow
def test_a_full_disk_refuses_changes_and_loses_none(tmp_path, small_disk):
    enter, disk = small_disk

    def start():
        server = Server(tmp_path, state=tmp_path / "disk")
        server.command[:0] = enter
        return server

    with start() as server:
        create(server, "e")
        ok(swap(server, "e", "b", 2))
        fill(disk / "ballast")
        assert refusal(swap(server, "e", "b", 3)) == (507, "disk_full")
        wait_for(lambda: "disk is full" in problems(server).get("(store)", ""))
        assert "votary_disk_full 1" in server.admin.get("/metrics").text
        assert live(server, "e") == (2, vote(0, 2))
        server.kill()
    fill(disk / "more")
    with start() as server:
        assert live(server, "e") == (2, vote(0, 2))
    fill(disk / "yet more")  # a clean stop frees the space of SQLite's log
    with start() as server:
        assert live(server, "e") == (2, vote(0, 2))
        (disk / "ballast").unlink()
        ok(swap(server, "e", "b", 3))
        assert live(server, "e") == (3, vote(0, 3))
        wait_for(lambda: not problems(server))
        assert "votary_disk_full 0" in server.admin.get("/metrics").text


@pytest.mark.slow
def test_a_compiled_version_serves_and_rolls_back_without_its_library(tmp_path):
    with Server(write_folder(tmp_path / "models")) as server:
        ok(swap(server, "e", "b", 2))
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules.update(sklearn=None)\n")
    with Server(tmp_path / "models", env={"PYTHONPATH": f"{tmp_path}:{ROOT}"}) as server:
        assert live(server, "e") == (2, vote(0, 2))
        ok(rollback(server, "e"))
        assert live(server, "e") == (1, vote(0, 1))
        assert swap(server, "e", "b", 3).status_code == 422  # so the library is really gone

"""SQLite's files: who can read them, and what happens when they are deleted."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.servers import Server, wait_for
from tests.votary.changes.helpers import create, live, problems, refusal, rollback, swap, vote
from tests.votary.store.test_store import add
from votary.errors import UnavailableError
from votary.settings import Settings
from votary.store import Store


@pytest.fixture
def lax_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def opened(state):
    return closing(Store(Settings(state=state)))


def modes(state):
    return {name: (state / f"votary.db{name}").stat().st_mode & 0o777 for name in ("", "-wal", "-shm")}


@pytest.mark.usefixtures("lax_umask")
def test_a_new_database_is_private_in_a_folder_that_is_not(tmp_path):
    tmp_path.chmod(0o755)
    with opened(tmp_path) as store:
        add(store)
        assert set(modes(tmp_path).values()) == {0o600}
    assert tmp_path.stat().st_mode & 0o777 == 0o755


@pytest.mark.usefixtures("lax_umask")
def test_a_database_and_files_that_others_could_read_are_made_private(tmp_path):
    (tmp_path / "files").mkdir()
    with closing(sqlite3.connect(tmp_path / "votary.db")) as earlier:
        earlier.executescript("PRAGMA journal_mode=WAL; CREATE TABLE other (a)")
        assert set(modes(tmp_path).values()) == {0o644}
        with opened(tmp_path) as store:
            add(store)
        assert set(modes(tmp_path).values()) == {0o600}
    assert (tmp_path / "files").stat().st_mode & 0o777 == 0o700


def replace_by_a_copy(state):
    shutil.copy(state / "votary.db", state / "copy")
    (state / "copy").replace(state / "votary.db")


@pytest.mark.parametrize(
    "lose", [shutil.rmtree, replace_by_a_copy, lambda state: (state / "votary.db-wal").unlink()]
)
def test_no_write_is_acknowledged_once_a_file_of_the_database_is_gone(tmp_path, lose):
    with opened(tmp_path / "state") as store:
        add(store)
        with pytest.raises(UnavailableError, match="deleted or replaced"), store.editing("e"):
            lose(tmp_path / "state")
        with pytest.raises(UnavailableError, match="deleted or replaced"):
            add(store)


@pytest.mark.slow
def test_a_server_whose_state_folder_is_deleted_predicts_and_refuses_every_write(tmp_path):
    with Server(tmp_path) as server:
        create(server, "e")
        shutil.rmtree(tmp_path / ".votary")
        feedback = {"feedback": [{"id": "r", "label": "yes"}]}
        for reply in (
            swap(server, "e", "b", 2),
            rollback(server, "e", 1),
            server.admin.post("/v1/files", content=b"model"),
            server.admin.post("/v1/ensembles/e/feedback", json=feedback),
        ):
            assert refusal(reply) == (503, "database_unavailable")
        assert str(tmp_path) not in reply.text  # whoever may predict may send feedback
        wait_for(lambda: "deleted or replaced" in problems(server).get("(store)", ""))
        assert "votary_store_up 0" in server.admin.get("/metrics").text
        assert live(server, "e") == (1, vote(0, 1))

"""Backup and restore, in the steps of docs/replicas.md: the database first, then the files."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.servers import Server
from tests.stores import place, s3
from tests.votary.changes.helpers import live, ok, rollback, swap, vote, write_folder


def check_restored(server):
    assert live(server, "e") == (2, vote(0, 2))
    ok(rollback(server, "e"))
    assert live(server, "e") == (1, vote(0, 1))


@pytest.mark.slow
def test_a_running_server_on_sqlite_is_backed_up_and_restored_elsewhere(tmp_path):
    folder, backup = write_folder(tmp_path / "models"), tmp_path / "backup"
    backup.mkdir()
    with Server(folder) as server:
        ok(swap(server, "e", "b", 2))
        with closing(sqlite3.connect(folder / ".votary/votary.db")) as db:
            db.execute(f"VACUUM INTO '{backup}/votary.db'")
        ok(swap(server, "e", "b", 3))
        shutil.copytree(folder / ".votary/files", backup / "files")
    shutil.rmtree(folder / ".votary")
    with Server(folder, "--state", backup) as server:
        check_restored(server)


@pytest.mark.needs("postgres", "s3")
def test_postgresql_and_s3_are_backed_up_and_restored_elsewhere(tmp_path):
    folder, dump = write_folder(tmp_path / "models"), tmp_path / "votary.dump"

    def run(program, *arguments):
        subprocess.run([f"{os.environ['TEST_POSTGRES_BIN']}/{program}", *arguments], check=True)

    with place() as old, Server(folder, **old) as server:
        ok(swap(server, "e", "b", 2))
        run("pg_dump", "--format=custom", f"--file={dump}", old["database"])
        ok(swap(server, "e", "b", 3))
        s3().get(f"{old['files']}/", f"{tmp_path}/files/", recursive=True)
    shutil.rmtree(folder / ".votary")
    with place() as new:
        s3().put(f"{tmp_path}/files/", f"{new['files']}/", recursive=True)
        run("pg_restore", "--no-owner", f"--dbname={new['database']}", dump)
        with Server(folder, **new) as server:
            check_restored(server)

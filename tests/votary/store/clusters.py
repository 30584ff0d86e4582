"""PostgreSQL servers and PgBouncer on loopback, for the tests that must promote, demote or pool their own."""

import os
import shutil
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from tests.programs import Program, free_ports, run

AS_OWNER = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}  # both programs refuse root


def url_of(port):
    return f"postgresql://votary@127.0.0.1:{port}/postgres"


def execute(port, statement):
    with psycopg.connect(url_of(port), autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


class Cluster:
    """Each method starts a program, and returns its port."""

    def __init__(self, stack):
        self._stack, self._bin = stack, Path(os.environ["TEST_POSTGRES_BIN"])
        self._folder = Path(stack.enter_context(TemporaryDirectory()))
        if AS_OWNER:
            shutil.chown(self._folder, AS_OWNER["user"])

    def primary(self):
        data = self._folder / "primary"
        options = ["-U", "votary", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        run([self._bin / "initdb", "-D", data, *options], **AS_OWNER)
        return self._serve(data)

    def standby(self, primary):
        data = self._folder / "standby"
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        run([self._bin / "pg_basebackup", "-d", url_of(primary), "-D", data, *options], **AS_OWNER)
        return self._serve(data)

    def pgbouncer(self, server):
        """In transaction mode, where each transaction gets the next of a few server connections."""
        (port,) = free_ports(1)
        (config := self._folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server} user=votary\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        return self._start(["pgbouncer", config], port, signal.SIGKILL)

    def _serve(self, data):
        (port,) = free_ports(1)
        options = ["-h", "127.0.0.1", "-p", port, "-k", "", "-c", "fsync=off", "-c", "shared_buffers=16MB"]
        # SIGQUIT stops PostgreSQL at once, and it then still frees its shared memory.
        return self._start([self._bin / "postgres", "-D", data, *options], port, signal.SIGQUIT)

    def _start(self, command, port, stop):
        program = self._stack.enter_context(Program(command, **AS_OWNER))
        self._stack.callback(program.process.wait)
        self._stack.callback(program.process.send_signal, stop)

        def answers():
            with suppress(psycopg.OperationalError):
                return execute(port, "SELECT 1")

        program.wait_for(answers)
        return port


@contextmanager
def cluster():
    with ExitStack() as stack:
        yield Cluster(stack)

"""Stores for tests: SQLite and a folder, or a new database and S3 prefix on the servers of .ci/servers."""

import os
import secrets
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
from sqlalchemy import make_url

BACKENDS = ["sqlite", pytest.param("postgres and s3", marks=pytest.mark.needs("postgres", "s3"))]
BUCKET = "votary"


def s3_environment():
    return {
        "AWS_ENDPOINT_URL": os.environ["TEST_S3_ENDPOINT"],
        "AWS_ACCESS_KEY_ID": os.environ["TEST_S3_KEY"],
        "AWS_SECRET_ACCESS_KEY": os.environ["TEST_S3_SECRET"],
        "AWS_DEFAULT_REGION": "us-east-1",
    }


def s3():
    import s3fs

    given = {"endpoint_url": "TEST_S3_ENDPOINT", "key": "TEST_S3_KEY", "secret": "TEST_S3_SECRET"}
    options = {option: os.environ[variable] for option, variable in given.items()}
    return s3fs.S3FileSystem(**options, use_listings_cache=False)


@contextmanager
def place(backend="postgres and s3"):
    """The keywords that give a `tests.servers.Server` a store of its own: `Server(folder, **where)`."""
    if backend == "sqlite":
        yield {}
        return
    import psycopg

    name, url = f"test_{secrets.token_hex(6)}", os.environ["TEST_POSTGRES_URL"]
    with suppress(FileExistsError):
        s3().mkdir(BUCKET)
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
        try:
            database = make_url(url).set(database=name).render_as_string(hide_password=False)
            yield {"database": database, "files": f"s3://{BUCKET}/{name}", "env": s3_environment()}
        finally:
            db.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Relay:
    """A TCP proxy on loopback to PostgreSQL or S3, so that a test can cause an outage that only it sees."""

    def __init__(self, url):
        self._target = make_url(url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open, self._down = set(), False
        self.url = url.replace(f":{self._target.port}", f":{self._listener.getsockname()[1]}")

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._cut({self._listener, *self._open})
        self._listener.close()

    @contextmanager
    def down(self):
        self._down = True
        self._cut(set(self._open))
        try:
            yield
        finally:
            self._down = False

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=self._listener.accept()[:1], daemon=True).start()

    def _join(self, near):
        with ExitStack() as stack:
            stack.enter_context(near)
            self._open.add(near)
            stack.callback(self._open.discard, near)
            if not self._down:
                far = stack.enter_context(socket.create_connection(("127.0.0.1", self._target.port)))
                back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
                back.start()
                self._pump(near, far)
                back.join()

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                sink.sendall(data)
        self._cut({source, sink})

    def _cut(self, sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

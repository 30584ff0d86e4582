"""Raw HTTP over sockets, for requests that no well-behaved client sends, and a steady background load."""

import json
import socket
import threading
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse

import psutil

from tests.servers import ROW, wait_for
from votary.periodic import PeriodicTask

PREDICT = "/v1/ensembles/churn/predict"


def request(path=PREDICT, body=None, length=None, **headers):
    """A POST as bytes. `length` sets Content-Length, which may exceed the body's size."""
    body = body if isinstance(body, bytes) else json.dumps(body or {"rows": [ROW]}).encode()
    headers = {"host": "127.0.0.1", "content_length": len(body) if length is None else length} | headers
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + body


def connect(server, sending=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=120)
    connection.sendall(sending)
    return connection


def receive(connection):
    """The status, headers and JSON of the next reply. Closes the connection."""
    with connection, closing(HTTPResponse(connection)) as reply:
        reply.begin()
        return reply.status, reply.headers, json.loads(reply.read())


@contextmanager
def under_memory(server, megabytes):
    """Fails if the server's peak memory grows by more than this during the block."""
    process, peak = psutil.Process(server.process.pid), []

    def held():
        """Pages of files are left out, since the kernel drops those and reads them again as it likes."""
        memory = process.memory_info()
        return (memory.rss - getattr(memory, "shared", 0)) / 2**20

    before = held()
    with PeriodicTask("Measuring", lambda: peak.append(held()), 0.002):
        yield
    growth = max(peak) - before
    assert growth < megabytes, f"The server's memory grew by {growth:.0f} MiB"


class Tally(Counter):
    """How often each outcome has come. `wait` blocks until one has come `more` further times."""

    def wait(self, more, outcome=200):
        wanted = self[outcome] + more
        wait_for(lambda: self[outcome] >= wanted)


@contextmanager
def load(server, path=PREDICT, clients=3, body=None, headers=None):
    """Clients that predict until the block ends. Yields how often each status, or kind of error, came."""
    tally, stop, lock = Tally(), threading.Event(), threading.Lock()

    def client():
        with closing(HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
            while not stop.wait(0.002):
                try:
                    connection.request(
                        "POST", path, json.dumps(body or {"rows": [ROW]}).encode(), headers or {}
                    )
                    reply = connection.getresponse()
                    outcome = reply.status if json.loads(reply.read()) else "empty"
                except (OSError, HTTPException) as error:
                    outcome = type(error).__name__
                    connection.close()
                with lock:
                    tally[outcome] += 1

    threads = [threading.Thread(target=client) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        tally.wait(10)
        yield tally
    finally:
        stop.set()
        for thread in threads:
            thread.join()

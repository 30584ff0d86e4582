"""A streamed reply that fails or is abandoned, under uvicorn in this process."""

import asyncio
import itertools
import socket
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from tests.servers import wait_for
from votary.http.replies import ReplyResponse
from votary.scoring.memory import MemoryBudget
from votary.scoring.request import Reply
from votary.settings import read_settings


@contextmanager
def streaming(stream):
    """Yields the URL of one streamed reply. Afterwards the reply must be closed, and count for no memory."""
    memory, closed = MemoryBudget(read_settings()), threading.Event()
    app = ReplyResponse(Reply((), "text/csv", stream=stream, close=closed.set), memory)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=lambda: asyncio.run(server.serve([listener])))).start()
        try:
            yield url
            wait_for(closed.is_set)
        finally:
            server.should_exit = True
            thread.join()
    assert memory.unsent == 0


def test_a_reply_that_fails_midway_never_looks_whole():
    def stream():
        yield b"prediction\nyes\n"
        raise OSError

    with streaming(stream) as url, pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
        httpx.get(url, trust_env=False, timeout=120)


def test_a_reply_is_encoded_only_as_it_is_read_and_stops_when_the_client_leaves():
    made = itertools.count()

    def stream():
        while next(made) < 1000:
            yield bytes(2**20)

    with streaming(stream) as url, httpx.stream("GET", url, trust_env=False, timeout=120) as reply:
        assert next(reply.iter_raw())
    assert next(made) < 100

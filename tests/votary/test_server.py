from http.client import HTTPConnection

import pytest

from tests.servers import Server
from tests.wire import PREDICT


@pytest.mark.slow
def test_an_idle_connection_is_closed_after_the_timeout_that_was_set(tmp_path):
    with Server(tmp_path, idle_timeout=1, client_timeout=4) as server:
        for method, path in (("GET", "/health/live"), ("POST", PREDICT)):  # ASGI, and the fast path
            connection = HTTPConnection(
                "127.0.0.1", server.port, timeout=60
            )  # The default would outlast this.
            connection.request(method, path)
            reply = connection.getresponse()
            assert reply.read()
            assert not reply.will_close
            assert connection.sock.recv(1) == b""
            connection.close()

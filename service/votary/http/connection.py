"""One client's connection: uvicorn's HTTP/1.1 protocol, with a fast path and a timeout for stalled clients.

ASGI costs more than scoring a row does. So on the fast path a small, plain POST to a scoring route goes from
the parser straight to the scorer, and its reply goes out in one write. Any other request, and any that would
be refused for its URL or its token, goes through the ASGI application, which gives the same replies.
"""

import asyncio
from contextlib import suppress
from functools import lru_cache
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import httptools
from starlette.routing import compile_path
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from ensembles.errors import VotaryError
from votary.errors import HEADERS
from votary.protocols import SCORING
from votary.scoring.codec import Codec
from votary.scoring.job import Job
from votary.scoring.memory import SMALL_BODY
from votary.scoring.request import Query, Reply, ScoringRequest
from votary.settings import KEEP_ALIVE

if TYPE_CHECKING:
    from votary.worker import Worker

MAX_HEAD = 64 * 1024  # bytes in a request's line and headers

_PATHS = [(compile_path(path)[0], codec_type) for path, codec_type in SCORING.items()]
# A request with any of these headers is left to the application.
_ASGI_ONLY = frozenset((b"content-encoding", b"transfer-encoding", b"expect"))
_REPLY = b"%bdate: %b\r\ncontent-type: %b\r\ncontent-length: %d\r\n%b\r\n%b"


class _Target(NamedTuple):
    """What the URL of a scoring route says."""

    codec_type: type[Codec]
    name: str | None
    query: Query


@lru_cache(maxsize=256)
def _target(url: bytes) -> _Target | None:
    path, _, query = url.decode("latin-1").partition("?")
    for pattern, codec_type in _PATHS:
        if found := pattern.match(unquote(path)):
            given = dict(parse_qsl(query, keep_blank_values=True)) | found.groupdict()
            with suppress(ValueError):
                return _Target(codec_type, found.groupdict().get("name"), Query.model_validate(given))
    return None


class _Cycle:
    """Stands in for uvicorn's `RequestResponseCycle` on the fast path.

    It has the attributes that uvicorn reads to queue a pipelined request, or to close the connection.
    """

    response_started = response_complete = disconnected = False
    keep_alive = True
    message_event = asyncio.Event()


class Connection(HttpToolsProtocol):
    cycle: Any

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._worker: Worker = self.app_state["worker"]
        self._worker.draining |= self.server_state.lame_duck
        self._client_timeout = self._worker.settings.client_timeout
        # The target, ensemble and headers of the request being read, if it takes the fast path.
        self._fast_request: tuple[_Target, str, dict[bytes, bytes]] | None = None
        self._fast_cycle = _Cycle()
        self._job: Job | None = None  # of a fast-path request that awaits its reply
        self._max_fast_body = min(SMALL_BODY, self._worker.settings.max_body)
        self._body = b""
        self._head_bytes = -1  # of the head being read; -1 between heads
        self._request_complete = False  # whether the last request has arrived to its end
        self._waiting_since = monotonic()  # when the last request began, or was answered
        self._unsent = 0, 0.0  # the size of the write buffer, and when it last changed
        self._timer = self.loop.call_later(self._client_timeout / 4, self._drop_if_stalled)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if self._job:
            self._job.cancel()
        super().connection_lost(exc)

    def retire(self, within: float) -> None:
        self._worker.draining = True
        super().retire(within)

    def data_received(self, data: bytes) -> None:
        headers = self.headers
        if self.timeout_keep_alive_task:
            self._unset_keepalive_if_required()
        while True:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                if any(name == b"upgrade" for name, _ in self.headers):
                    data = self._without_upgrade() + data[upgrade.args[0] :]
                    continue
            except httptools.HttpParserError:
                pass
            self.send_400_response("This is not a plain HTTP/1.1 request.")
            return
        if self._head_bytes >= 0 and self.headers is headers:  # all of `data` is one unfinished head
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD:
                self.send_400_response(f"The request's headers are over the limit of {MAX_HEAD} bytes.")

    def on_message_begin(self) -> None:
        self.url, self.headers, self.expect_100_continue = b"", [], False
        self._head_bytes, self._request_complete, self._waiting_since = 0, False, monotonic()

    def on_headers_complete(self) -> None:
        self._head_bytes = -1
        if self.parser.should_upgrade():
            self._fast_request = None
            return
        self._fast_request = self._match_fast_path()
        if self._fast_request:
            self._body = b""
            self.cycle = self._fast_cycle = _Cycle()
            if not self.parser.should_keep_alive() or self._waiting_since >= self.deadline:
                self.cycle.keep_alive = False
            return
        # uvicorn's own start of a request was put off until now, and it resets what has been parsed.
        begun = self.url, self.headers, self.expect_100_continue
        super().on_message_begin()
        self.url, self.headers[:], self.expect_100_continue = begun
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._fast_request:
            self._body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._request_complete = True
        if not self._fast_request:
            if not self.parser.should_upgrade():
                super().on_message_complete()
            return
        (codec_type, _, query), name, headers = self._fast_request
        worker = self._worker
        request = ScoringRequest(name, query, headers, self._body, perf_counter())
        job = worker.scorer.submit(codec_type(request, worker.settings), self._send)
        self._job = None if job.ended else job

    def on_response_complete(self) -> None:
        self._waiting_since = monotonic()
        super().on_response_complete()

    def _without_upgrade(self) -> bytes:
        """Start a new parser, and return the request's head without its Upgrade header to feed to it.

        Java's client offers an upgrade to HTTP/2 by default, and httptools then skips the body.
        """
        method, self.parser = self.parser.get_method(), httptools.HttpRequestParser(self)
        head = b"".join([b"%b: %b\r\n" % line for line in self.headers if line[0] != b"upgrade"])
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self.url, head)

    def _match_fast_path(self) -> tuple[_Target, str, dict[bytes, bytes]] | None:
        """The request's target, ensemble and headers, or None if it must go through the application."""
        parser, worker = self.parser, self._worker
        if parser.get_method() != b"POST" or len(self.url) > 2048 or not (target := _target(self.url)):
            return None
        headers = dict(self.headers)
        if (
            not _ASGI_ONLY.isdisjoint(headers)
            or int(headers.get(b"content-length", 0)) > self._max_fast_body
            or (self.cycle and not self.cycle.response_complete)
            or self.flow.write_paused
            or parser.get_http_version() != "1.1"
        ):
            return None
        try:
            worker.access.check_caller(headers)
            name = target.name or target.codec_type.default_name(worker.registry, worker.settings)
        except VotaryError:
            return None
        return target, name, headers

    def _send(self, codec: Codec, reply: Reply) -> None:
        cycle, self._job = self._fast_cycle, None
        cycle.response_started = cycle.response_complete = True
        if self.transport.is_closing():
            return
        status, media_type, body = reply.status, reply.media_type.encode(), b"".join(reply.chunks)
        extra = b"" if cycle.keep_alive else b"connection: close\r\n"
        if headers := reply.headers or HEADERS.get(status):
            extra += "".join([f"{name}: {value}\r\n" for name, value in headers.items()]).encode()
        date = self.server_state.default_headers[0][1] if self.server_state.default_headers else b""
        self.transport.write(_REPLY % (STATUS_LINE[status], date, media_type, len(body), extra, body))
        self._waiting_since = monotonic()
        request = codec.request
        self._worker.monitor.request(codec.route, request.name, status, perf_counter() - request.received_at)
        if not cycle.keep_alive:
            self.transport.close()
        elif self.pipeline:
            self.on_response_complete()

    def _drop_if_stalled(self) -> None:
        """Drop a client that has stopped sending or reading. On the ASGI path, limits.py times the body."""
        now, unsent = monotonic(), self.transport.get_write_buffer_size()
        waited = now - self._waiting_since
        if not unsent or unsent != self._unsent[0]:
            self._unsent = unsent, now
        working = self.cycle is not None and not self.cycle.response_complete
        if unsent:  # the client must keep reading
            stalled = now - self._unsent[1] > self._client_timeout
        elif self._request_complete:  # it may stay idle between requests for longer
            stalled = not working and waited > KEEP_ALIVE
        else:  # it must finish sending the head, and on the fast path the body
            reading = self.cycle is self._fast_cycle and self._job is None
            stalled = (reading or not working) and waited > self._client_timeout
        if stalled:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(self._client_timeout / 4, self._drop_if_stalled)

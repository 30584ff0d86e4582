"""One client's connection: uvicorn's HTTP/1.1, a short cut for small predictions, and a watch on the client.

ASGI costs more than scoring a row does. So a small, plain POST to a scoring route goes from the parser
straight to the scorer, and its reply out in one write. Any other request, and any that is refused for its
address or its token, takes the way through the application, which gives the same answers.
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
from votary.scoring.memory import SMALL
from votary.scoring.request import Exchange, Query, Reply
from votary.settings import KEEP_ALIVE

if TYPE_CHECKING:
    from votary.worker import Worker

MAX_HEAD = 64 * 1024

_PATHS = [(compile_path(path)[0], kind) for path, kind in SCORING.items()]
_UNUSUAL = frozenset((b"content-encoding", b"transfer-encoding", b"expect"))
_REPLY = b"%bdate: %b\r\ncontent-type: %b\r\ncontent-length: %d\r\n%b\r\n%b"


class Target(NamedTuple):
    kind: type[Exchange]
    name: str | None
    query: Query


@lru_cache(maxsize=256)
def _target(url: bytes) -> Target | None:
    path, _, query = url.decode("latin-1").partition("?")
    for pattern, kind in _PATHS:
        if found := pattern.match(unquote(path)):
            given = dict(parse_qsl(query, keep_blank_values=True)) | found.groupdict()
            with suppress(ValueError):
                return Target(kind, found.groupdict().get("name"), Query.model_validate(given))
    return None


class _Cycle:
    """What uvicorn's protocol reads of a request in progress, to queue the next one or to close."""

    response_started = response_complete = disconnected = False
    keep_alive = True
    message_event = asyncio.Event()


class Connection(HttpToolsProtocol):
    cycle: Any

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._worker: Worker = self.app_state["worker"]
        self._worker.draining |= self.server_state.lame_duck
        self._patience = self._worker.settings.client_timeout
        self._lean: tuple[Target, str, dict[bytes, bytes]] | None = None  # of the request being read
        self._lean_cycle = _Cycle()
        self._exchange: Exchange | None = None
        self._most = min(SMALL, self._worker.settings.max_body)
        self._body = b""
        self._head = -1  # bytes of the head being read; -1 between heads
        self._whole = False  # whether the last request has arrived to its end
        self._since = monotonic()  # when that one began or was answered
        self._unsent = 0, 0.0  # the size of the write buffer, and since when
        self._timer = self.loop.call_later(self._patience / 4, self._watch)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if self._exchange:
            self._exchange.abandon()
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
        if self._head >= 0 and self.headers is headers:  # so all of `data` was of one head
            self._head += len(data)
            if self._head > MAX_HEAD:
                self.send_400_response(f"The request's headers are over the limit of {MAX_HEAD} bytes.")

    def on_message_begin(self) -> None:
        self.url, self.headers, self.expect_100_continue = b"", [], False
        self._head, self._whole, self._since = 0, False, monotonic()

    def on_headers_complete(self) -> None:
        self._head = -1
        if self.parser.should_upgrade():
            self._lean = None
            return
        self._lean = self._short_cut()
        if self._lean:
            self._body = b""
            self.cycle = self._lean_cycle = _Cycle()
            if not self.parser.should_keep_alive() or self._since >= self.deadline:
                self.cycle.keep_alive = False
            return
        begun = self.url, self.headers, self.expect_100_continue
        super().on_message_begin()
        self.url, self.headers[:], self.expect_100_continue = begun
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._lean:
            self._body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._whole = True
        if not self._lean:
            if not self.parser.should_upgrade():
                super().on_message_complete()
            return
        (kind, _, query), name, headers = self._lean
        worker = self._worker
        self._exchange = kind(name, query, headers, self._body, worker.settings, self._send)
        worker.scorer.submit(self._exchange)

    def on_response_complete(self) -> None:
        self._since = monotonic()
        super().on_response_complete()

    def _without_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 by default, and at that the parser drops the body. So start again."""
        method, self.parser = self.parser.get_method(), httptools.HttpRequestParser(self)
        head = b"".join([b"%b: %b\r\n" % line for line in self.headers if line[0] != b"upgrade"])
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self.url, head)

    def _short_cut(self) -> tuple[Target, str, dict[bytes, bytes]] | None:
        parser, worker = self.parser, self._worker
        if parser.get_method() != b"POST" or len(self.url) > 2048 or not (target := _target(self.url)):
            return None
        headers = dict(self.headers)
        if (
            not _UNUSUAL.isdisjoint(headers)
            or int(headers.get(b"content-length", 0)) > self._most
            or (self.cycle and not self.cycle.response_complete)
            or self.flow.write_paused
            or parser.get_http_version() != "1.1"
        ):
            return None
        try:
            worker.access.check_caller(headers)
            return (
                target,
                target.name or target.kind.default_name(worker.registry, worker.settings),
                headers,
            )
        except VotaryError:
            return None

    def _send(self, exchange: Exchange, reply: Reply) -> None:
        chunks, media_type, status, headers = reply
        cycle, self._exchange = self._lean_cycle, None
        cycle.response_started = cycle.response_complete = True
        if self.transport.is_closing():
            return
        body, more = b"".join(chunks), b"" if cycle.keep_alive else b"connection: close\r\n"
        if headers := headers or HEADERS.get(status):
            more += "".join([f"{name}: {value}\r\n" for name, value in headers.items()]).encode()
        date = self.server_state.default_headers[0][1] if self.server_state.default_headers else b""
        self.transport.write(_REPLY % (STATUS_LINE[status], date, media_type.encode(), len(body), more, body))
        self._since = monotonic()
        self._worker.monitor.request(exchange.route, exchange.name, status, perf_counter() - exchange.began)
        if not cycle.keep_alive:
            self.transport.close()
        elif self.pipeline:
            self.on_response_complete()

    def _watch(self) -> None:
        """Drop a client that has stalled. The application watches the pace of the bodies that it reads."""
        now, unsent = monotonic(), self.transport.get_write_buffer_size()
        waited = now - self._since
        if not unsent or unsent != self._unsent[0]:
            self._unsent = unsent, now
        working = self.cycle is not None and not self.cycle.response_complete
        if unsent:
            stalled = now - self._unsent[1] > self._patience
        elif self._whole:
            stalled = not working and waited > KEEP_ALIVE
        else:
            reading = self.cycle is self._lean_cycle and self._exchange is None
            stalled = (reading or not working) and waited > self._patience
        if stalled:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(self._patience / 4, self._watch)

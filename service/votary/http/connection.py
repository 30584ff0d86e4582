"""One client's connection: uvicorn's HTTP/1.1 protocol, with a fast path and a timeout for stalled clients.

ASGI costs more than scoring a row does. So on the fast path a small, plain POST to a scoring route goes from
the parser straight to the scorer, and its reply goes out in one write. Any other request, and any that would
be refused for its URL or its token, goes through the ASGI application, which gives the same replies.

A client sends the same head again and again, so a head that took the fast path is parsed only once.
"""

import asyncio
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from ensembles.errors import VotaryError
from votary.http.half_close import ProbedTransport
from votary.http.replies import WRITE, ReplyResponse, usual_headers
from votary.http.targets import read_target
from votary.scoring.codec import Codec
from votary.scoring.job import Job
from votary.scoring.memory import SMALL_BODY
from votary.scoring.request import Query, Reply, ScoringRequest

if TYPE_CHECKING:
    from votary.worker import Worker

MAX_HEAD = 64 * 1024  # bytes in a request's line and headers, or in its trailers
PIECE = 8 * 1024  # bytes that are parsed at a time, which bounds the pipelined requests that are held parsed
KNOWN_HEADS, KNOWN_HEAD_BYTES = 512, 1024  # how many heads a worker remembers, and the longest
PROBE_SECONDS = 0.05  # between looks at whether a client that closed its side has left

# A request with any of these headers is left to the application.
_ASGI_ONLY = frozenset((b"content-encoding", b"transfer-encoding", b"expect"))
_REPLY = b"%bdate: %b\r\ncontent-length: %d\r\n%b\r\n%b"


def _header_lines(headers: Mapping[str, str]) -> bytes:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()]).encode()


@cache
def _opening(status: int, media_type: str) -> bytes:
    return STATUS_LINE[status] + _header_lines(usual_headers(status, media_type))


class _PipelineFlow(FlowControl):
    """Reads nothing while pipelined requests wait. uvicorn alone would read on after every reply."""

    def __init__(self, transport: asyncio.Transport, pipeline: deque[Any]) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if not self._pipeline:
            super().resume_reading()


class _Cycle:
    """Stands in for uvicorn's `RequestResponseCycle` on the fast path.

    It has the attributes that uvicorn reads to queue a pipelined request, or to close the connection.
    """

    response_started = response_complete = disconnected = False
    keep_alive = True
    message_event = asyncio.Event()


@dataclass(slots=True)
class _Head:
    """The head of a request that may take the fast path. All of it follows from the head's bytes alone."""

    codec_type: type[Codec]
    name: str | None
    query: Query
    headers: Mapping[bytes, bytes]
    length: int  # of the body
    keep_alive: bool


class Connection(HttpToolsProtocol):
    cycle: Any  # of the last request whose head was parsed
    transport: Any

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _PipelineFlow(transport, self.pipeline)
        self._worker: Worker = self.app_state["worker"]
        self._worker.draining |= self.server_state.lame_duck
        self._client_timeout = self._worker.settings.client_timeout
        self._known_heads: dict[bytes, _Head] = self.app_state.setdefault("known_heads", {})
        self._fast_head: _Head | None = None  # of the request being read, if it takes the fast path
        self._name = ""  # of that request's ensemble
        self._fast_cycle = _Cycle()
        self._job: Job | None = None  # of the scoring request that awaits its reply
        self._asgi_cycle: Any = None  # the last that was started. Others may wait behind it
        self._max_fast_body = min(SMALL_BODY, self._worker.settings.max_body)
        self._body = b""
        self._unparsed = memoryview(b"")  # what came behind the pipelined requests that wait
        self._head_bytes = 0  # parsed since the last start of a head, or the last byte of a body
        self._body_left = 0  # the bytes that Content-Length still promises, on the ASGI path
        self._reading_body = self._half_closed = False
        self._refusal: str | None = None  # the 400 to send once the requests before it are answered
        self._request_complete = False  # whether the last request has arrived to its end
        self._waiting_since = monotonic()  # when the last request began, or was answered
        self._unsent = 0, 0.0  # the size of the write buffer, and when it last changed
        self._timer = self.loop.call_later(self._client_timeout / 4, self._drop_if_stalled)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if self._job:
            self._job.cancel()
        if (cycle := self._asgi_cycle) and not cycle.response_complete:  # uvicorn tells only the last one
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)

    def eof_received(self) -> bool:  # type: ignore[override]
        """Stay open to answer a request that has arrived whole."""
        if self._reading_body or not self._working():
            return False
        self._half_closed, self.cycle.keep_alive = True, False
        self._probe()
        return True

    def retire(self, within: float) -> None:
        self._worker.draining = True
        super().retire(within)

    def data_received(self, data: bytes) -> None:
        if self.timeout_keep_alive_task:
            self._unset_keepalive_if_required()
        if len(data) > PIECE:
            self._unparsed = memoryview(data)
            self._parse_pieces()
        elif not self._request_complete or self._refusal:
            self._parse(data)
        else:  # The parser is between requests, so it can do without a whole one.
            text, _, body = data.partition(b"\r\n\r\n")
            head = self._known_heads.get(text)
            if head and len(body) == head.length and self._start_fast_path(head):
                self._submit(head, body)
                return
            self._fast_head = None
            self._parse(data)
            self._remember_head(text, body)

    def on_message_begin(self) -> None:
        self.url, self.headers = b"", []
        self._head_bytes, self._request_complete, self._waiting_since = 0, False, monotonic()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self._head_bytes, self._fast_head = 0, None
        if self.parser.should_upgrade():
            return
        if (head := self._read_head()) and self._start_fast_path(head):
            self._fast_head, self._reading_body, self._body = head, True, b""
            return
        # uvicorn's own start of a request was put off until now, so it is told again what has been parsed.
        url, headers = self.url, self.headers
        super().on_message_begin()
        self.url = url
        for name, value in headers:
            super().on_header(name, value)
        self.scope["watch_job"] = self._watch  # type: ignore[typeddict-unknown-key]
        super().on_headers_complete()
        self._body_left = int(dict(headers).get(b"content-length", 0))
        self._reading_body, self.headers = True, []  # trailers must not join the request's headers

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._fast_head:
            self._body += body
        else:
            self._body_left -= len(body)
            if len(body) > SMALL_BODY and not self.cycle.body:
                self.cycle.body = b""  # uvicorn adds to this, and would copy a bytearray twice
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._request_complete, self._reading_body = True, False
        if self._fast_head:
            self._submit(self._fast_head, self._body)
        elif not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._waiting_since, self._job = monotonic(), None
        super().on_response_complete()
        if self._refusal:
            self._refuse(self._refusal)
        self._parse_pieces()
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._asgi_cycle = cycle
        super()._start_asgi_task(cycle, app)

    def _working(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _parse_pieces(self) -> None:
        """Parse until a request has to wait for an earlier one. A parsed one is far larger than its text."""
        while self._unparsed and not self.pipeline and not self.transport.is_closing():
            size = max(PIECE, self._body_left)  # No request can begin within a body.
            piece, self._unparsed = self._unparsed[:size], self._unparsed[size:]
            self._parse(piece)
        if not self._unparsed:
            self._unparsed = memoryview(b"")  # an empty slice would keep the whole read in memory

    def _parse(self, data: bytes | memoryview) -> None:
        if self._refusal:
            return
        self._head_bytes += len(data)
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
            self._refuse("This is not a plain HTTP/1.1 request.")
            return
        if self._head_bytes > MAX_HEAD:
            self._refuse(f"The request's headers are over the limit of {MAX_HEAD} bytes.")

    def _refuse(self, message: str) -> None:
        """Send 400 and close, but only after the replies to earlier requests, or it would pass for theirs."""
        self._refusal = message
        earlier = bool(self.pipeline) if self._reading_body else self._working()
        if not earlier and not self.transport.is_closing():
            self.send_400_response(message)

    def _watch(self, job: Job) -> None:
        self._job = job
        if self._half_closed:
            self._probe()

    def _probe(self) -> None:
        """Cancel a job that may take a while, if the client that closed its side has in fact left."""
        job = self._job
        if job is None or job.ended or not job.queued or self.transport.is_closing():
            return
        if not isinstance(self.transport, ProbedTransport):
            self.transport = self.cycle.transport = ProbedTransport(self.transport)
        if self.transport.was_reset():
            job.cancel()
            self.transport.abort()
        else:
            self.loop.call_later(PROBE_SECONDS, self._probe)

    def _without_upgrade(self) -> bytes:
        """Start a new parser, and return the request's head without its Upgrade header to feed to it.

        Java's client offers an upgrade to HTTP/2 by default, and httptools then skips the body.
        """
        method, self.parser = self.parser.get_method(), httptools.HttpRequestParser(self)
        head = b"".join([b"%b: %b\r\n" % line for line in self.headers if line[0] != b"upgrade"])
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self.url, head)

    def _read_head(self) -> _Head | None:
        """The head that has just been parsed, or None if its request must go through the application."""
        parser = self.parser
        if parser.get_method() != b"POST" or len(self.url) > 2048 or not (target := read_target(self.url)):
            return None
        headers = dict(self.headers)
        if (
            not _ASGI_ONLY.isdisjoint(headers)
            or (length := int(headers.get(b"content-length", 0))) > self._max_fast_body
            or parser.get_http_version() != "1.1"
        ):
            return None
        try:
            self._worker.access.check_caller(headers)
        except VotaryError:
            return None
        return _Head(*target, headers, length, parser.should_keep_alive())

    def _remember_head(self, text: bytes, body: bytes) -> None:
        """Keep the head that has just been parsed, if `text` and `body` were exactly its request."""
        head = self._fast_head
        if (
            head
            and head.length
            and len(body) == head.length == len(self._body)
            and len(text) <= KNOWN_HEAD_BYTES
        ):
            if len(self._known_heads) >= KNOWN_HEADS:
                self._known_heads.clear()
            self._known_heads[text] = head

    def _start_fast_path(self, head: _Head) -> bool:
        """Returns False if the request must go through the application this time."""
        if (self.cycle and not self.cycle.response_complete) or self.flow.write_paused:
            return False
        try:
            self._name = head.name or head.codec_type.default_name(
                self._worker.registry, self._worker.settings
            )
        except VotaryError:
            return False
        self.cycle = self._fast_cycle = _Cycle()
        if not head.keep_alive or monotonic() >= self.deadline:
            self.cycle.keep_alive = False
        return True

    def _submit(self, head: _Head, body: bytes) -> None:
        worker = self._worker
        request = ScoringRequest(self._name, head.query, head.headers, body, perf_counter())
        job = worker.scorer.submit(head.codec_type(request, worker.settings), self._send)
        self._job = None if job.ended else job

    def _send(self, codec: Codec, reply: Reply) -> None:
        cycle, self._job = self._fast_cycle, None
        if self.transport.is_closing():
            reply.close()
            return
        request, status, body = codec.request, reply.status, b"".join(reply.chunks)
        is_long = reply.stream or len(body) > WRITE
        if not is_long:
            cycle.response_started = cycle.response_complete = True
            extra = b"" if cycle.keep_alive else b"connection: close\r\n"
            if reply.headers:
                extra += _header_lines(reply.headers)
            usual = self.server_state.default_headers
            date = usual[0][1] if usual else b""
            self.transport.write(_REPLY % (_opening(status, reply.media_type), date, len(body), extra, body))
            self._waiting_since = monotonic()
        self._worker.monitor.request(codec.route, request.name, status, perf_counter() - request.received_at)
        if is_long:
            self._send_over_asgi(reply)
        elif not cycle.keep_alive:
            self.transport.close()
        elif self.pipeline or self._refusal:
            self.on_response_complete()

    def _send_over_asgi(self, reply: Reply) -> None:
        """A short request can have a long reply, which must wait for the client as on the ASGI path."""
        scope: Any = {"type": "http", "method": "POST", "http_version": "1.1"}
        cycle = RequestResponseCycle(
            scope,
            self.transport,
            self.flow,
            self.logger,
            self.access_logger,
            access_log=False,
            default_headers=self.server_state.default_headers,
            message_event=asyncio.Event(),
            expect_100_continue=False,
            keep_alive=self._fast_cycle.keep_alive,
            on_response=self.on_response_complete,
        )
        if self.cycle is self._fast_cycle:
            self.cycle = cycle
        self._start_asgi_task(cycle, ReplyResponse(reply, self._worker.memory))

    def _drop_if_stalled(self) -> None:
        """Drop a client that has stopped sending or reading. On the ASGI path, limits.py times the body."""
        now, unsent = monotonic(), self.transport.get_write_buffer_size()
        waited = now - self._waiting_since
        if not unsent or unsent != self._unsent[0]:
            self._unsent = unsent, now
        working = self._working()
        if unsent:  # the client must keep reading
            stalled = now - self._unsent[1] > self._client_timeout
        elif self._request_complete:  # it may stay idle between requests for longer
            stalled = not working and waited > self.timeout_keep_alive
        else:  # it must finish sending the head, and on the fast path the body
            reading = self.cycle is self._fast_cycle and self._job is None
            stalled = (reading or not working) and waited > self._client_timeout
        if stalled:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(self._client_timeout / 4, self._drop_if_stalled)

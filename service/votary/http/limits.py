"""Enforces the limits on each request body's size and pace, and counts bodies against memory."""

import asyncio
import secrets
import zlib
from collections.abc import AsyncIterator
from time import perf_counter

import pyarrow as pa
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ensembles.errors import LimitError, quoted
from votary.errors import BadRequestError, MediaTypeError, SlowClientError
from votary.logs import request_id
from votary.monitoring.monitor import Monitor
from votary.scoring.memory import SMALL_BODY, MemoryBudget
from votary.scoring.request import Chunk
from votary.settings import MIB, Settings

MAX_COMMAND = 4 * MIB  # bytes in a body that is neither rows nor a file
MIN_RATE = 16 * 1024  # bytes a second; a client that sends more slowly runs out of time
GROWTH = 8  # times the bytes that have arrived, which a body's buffer makes room for


async def read_rows_body(request: Request, settings: Settings) -> Chunk:
    """Read a body of rows, within the limit for those. A compressed one is inflated."""
    stream: _LimitedStream = request.scope["limited_stream"]
    stream.limit, stream.setting = settings.max_body, "VOTARY_MAX_BODY"
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return await _joined(request.stream(), stream.declared or stream.limit)
    if encoding not in ("gzip", "deflate"):
        raise MediaTypeError(f"A body cannot be encoded as {quoted(encoding)}. Use gzip or deflate.")
    try:
        return await _joined(_inflated(request, stream), stream.limit)
    except zlib.error as error:
        raise BadRequestError(
            f"The body is not whole {encoding} data ({error}). Mend it, or drop Content-Encoding.",
            code="bad_encoding",
        ) from None


async def _joined(chunks: AsyncIterator[bytes], most: int) -> Chunk:
    """Copy the chunks into one buffer as they arrive. It grows with them, to at most `most` bytes.

    Arrow's pool reuses its pages. Fresh ones, as `join` takes, cost more than receiving the bytes does.
    """
    body, size = memoryview(bytearray()), 0
    async for chunk in chunks:
        if (end := size + len(chunk)) > len(body):
            grown = memoryview(pa.allocate_buffer(max(end, min(GROWTH * end, most)))).cast("B")
            grown[:size] = body[:size]
            body = grown
        body[size:end] = chunk
        size = end
    return body[:size].toreadonly()


async def _inflated(request: Request, stream: "_LimitedStream") -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # accepts a gzip or a zlib header
    size = 0
    async for packed in request.stream():
        while packed:
            if inflater.eof:  # gzip files may be joined end to end
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            chunk = inflater.decompress(packed, MIB)
            stream.admit(size := size + len(chunk))
            yield chunk
            packed = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            await asyncio.sleep(0)
    if not inflater.eof:
        raise zlib.error("it ends early")


class LimitsMiddleware:
    """ASGI middleware that holds every request to the limits, and tells the monitor how it ended."""

    def __init__(self, app: ASGIApp, memory: MemoryBudget, monitor: Monitor) -> None:
        self._app, self._memory, self._monitor = app, memory, monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, headers = perf_counter(), dict(scope["headers"])
        request_id.set(headers.get(b"x-request-id", b"")[:128].decode("latin-1") or secrets.token_hex(8))
        declared = int(headers.get(b"content-length", 0))
        stream = scope["limited_stream"] = _LimitedStream(self._memory, receive, send, declared)
        try:
            await self._app(scope, stream.receive, stream.send)
        finally:
            stream.release()
            if route := scope.get("route"):
                name = scope.get("ensemble") or scope["path_params"].get("name", "")
                self._monitor.request(route.name, name, stream.status, perf_counter() - began)


class _LimitedStream:
    """Wraps one request's ASGI `receive` and `send`, to limit its body and count the memory that it holds."""

    def __init__(self, memory: MemoryBudget, receive: Receive, send: Send, declared: int) -> None:
        self.limit: int = MAX_COMMAND
        self.setting = ""  # the one that raises `limit`, if any does
        self.in_memory = True  # an upload goes to disk instead
        self.held = 0  # this request's part of the memory budget
        self.status = 500
        self._memory, self._receive, self._send = memory, receive, send
        self.declared, self._received = declared, 0
        self._time_left = memory.settings.client_timeout
        self._body_complete = False

    def admit(self, size: int, *, arrived: bool = True) -> None:
        """Raise unless the body may grow to `size` bytes.

        Content-Length reserves no memory; bytes count as they arrive, so a stalled client blocks no other.
        """
        if size > self.limit:
            fix = f"Send less at a time, or raise {self.setting}." if self.setting else "Send less."
            raise LimitError(f"The body is over the limit of {self.limit:,} bytes. {fix}")
        if self.in_memory and size > self.held:
            if size > SMALL_BODY:
                self._memory.check_room(size - self.held, self.held)
            if arrived:
                self._memory.held += size - self.held
                self.held = size

    def allow_upload(self) -> None:
        """Hold the body to the limit for files. Only the code that writes it to disk may call this."""
        self.limit, self.setting = self._memory.settings.max_upload, "VOTARY_MAX_UPLOAD"
        self.in_memory = False

    def release(self) -> None:
        self._memory.held -= self.held
        self.held = 0

    async def receive(self) -> Message:
        if self._body_complete:
            return await self._receive()
        if not self._received:
            self.admit(self.declared, arrived=False)
        began = perf_counter()
        try:
            async with asyncio.timeout(self._time_left):
                message = await self._receive()
        except TimeoutError:
            raise SlowClientError("The body stopped arriving, or came too slowly. Send it again.") from None
        size = len(message.get("body", b""))
        earned = size / MIN_RATE - (perf_counter() - began)
        self._time_left = min(self._time_left + earned, self._memory.settings.client_timeout)
        self._received += size
        self._body_complete = not message.get("more_body")
        self.admit(self._received)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            self.release()  # the body has been dealt with, however long the reply takes to read
        await self._send(message)

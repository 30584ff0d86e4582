"""What a worker takes in: each body's size and pace, and the memory that bodies and replies hold together."""

import asyncio
import re
import secrets
import zlib
from time import perf_counter

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ensembles.errors import LimitError, quoted
from votary.errors import BadRequestError, MediaTypeError, SlowClientError
from votary.logs import request_id
from votary.monitoring.monitor import Monitor
from votary.scoring.memory import SMALL, MemoryBudget
from votary.settings import MIB, Settings

MAX_COMMAND = 4 * MIB  # a body that is neither rows nor a file
LEAST_RATE = 16 * 1024  # bytes that buy a client one more second

_UPLOAD = re.compile(r"/v1/files$|/members/[^/]+$")


async def read_rows_body(request: Request, settings: Settings) -> bytes:
    """A body of rows, inflated if it came compressed."""
    visit: _Visit = request.scope["visit"]
    visit.limit, visit.setting = settings.max_body, "VOTARY_MAX_BODY"
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return b"".join([chunk async for chunk in request.stream()])
    if encoding not in ("gzip", "deflate"):
        raise MediaTypeError(f"A body cannot be encoded as {quoted(encoding)}. Use gzip or deflate.")
    try:
        return await _inflate(request, visit)
    except zlib.error as error:
        raise BadRequestError(
            f"The body is not whole {encoding} data ({error}). Mend it, or drop Content-Encoding.",
            code="bad_encoding",
        ) from None


async def _inflate(request: Request, visit: "_Visit") -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # takes either header
    chunks, size = [], 0
    async for packed in request.stream():
        while packed:
            if stream.eof:  # gzip files may be joined end to end
                stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
            chunks.append(stream.decompress(packed, MIB))
            size += len(chunks[-1])
            visit.admit(size)
            packed = stream.unused_data if stream.eof else stream.unconsumed_tail
            await asyncio.sleep(0)
    if not stream.eof:
        raise zlib.error("it ends early")
    return b"".join(chunks)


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
        visit = scope["visit"] = _Visit(self._memory, receive, send, int(headers.get(b"content-length", 0)))
        if _UPLOAD.search(scope["path"]):
            visit.limit, visit.setting = self._memory.settings.max_upload, "VOTARY_MAX_UPLOAD"
            visit.in_memory = False
        try:
            await self._app(scope, visit.receive, visit.send)
        finally:
            self._memory.held -= visit.held
            self._memory.unsent -= visit.unsent
            if route := scope.get("route"):
                name = scope.get("ensemble") or scope["path_params"].get("name", "")
                self._monitor.request(route.name, name, visit.status, perf_counter() - began)


class _Visit:
    """One request's way in and out."""

    def __init__(self, memory: MemoryBudget, receive: Receive, send: Send, declared: int) -> None:
        self.limit: int = MAX_COMMAND
        self.setting = ""
        self.in_memory = True
        self.held = self.unsent = 0
        self.status = 500
        self._memory, self._receive, self._send = memory, receive, send
        self._declared, self._received = declared, 0
        self._patience = memory.settings.client_timeout
        self._whole = False

    def admit(self, size: int, *, arrived: bool = True) -> None:
        """Let the body be this long. Only bytes that have arrived are held, so a promise blocks nobody."""
        if size > self.limit:
            fix = f"Send less at a time, or raise {self.setting}." if self.setting else "Send less."
            raise LimitError(f"The body is over the limit of {self.limit:,} bytes. {fix}")
        if self.in_memory and size > self.held:
            if size > SMALL:
                self._memory.check_room(size - self.held, self.held)
            if arrived:
                self._memory.held += size - self.held
                self.held = size

    async def receive(self) -> Message:
        if self._whole:
            return await self._receive()
        if not self._received:
            self.admit(self._declared, arrived=False)
        began = perf_counter()
        try:
            async with asyncio.timeout(self._patience):
                message = await self._receive()
        except TimeoutError:
            raise SlowClientError("The body stopped arriving, or came too slowly. Send it again.") from None
        size = len(message.get("body", b""))
        earned = size / LEAST_RATE - (perf_counter() - began)
        self._patience = min(self._patience + earned, self._memory.settings.client_timeout)
        self._received += size
        self._whole = not message.get("more_body")
        self.admit(self._received)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            self.unsent = int(dict(message.get("headers", ())).get(b"content-length", 0))
            self._memory.unsent += self.unsent
        await self._send(message)

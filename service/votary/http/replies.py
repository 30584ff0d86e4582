"""Sends a scoring reply over ASGI, no faster than the client reads it."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import closing

from starlette.concurrency import iterate_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from votary.errors import HEADERS
from votary.scoring.memory import REPLY_BYTES, MemoryBudget
from votary.scoring.request import Chunk, Reply

WRITE = 2**20  # the most bytes in one write


def usual_headers(status: int, media_type: str) -> dict[str, str]:
    """The headers of every reply with this status and media type."""
    charset = "; charset=utf-8" if media_type.startswith("text/") else ""
    return {"content-type": media_type + charset, **HEADERS.get(status, {})}


async def disconnection(receive: Receive) -> None:
    """Wait until the client has left. Call it only once the body is no longer needed."""
    while (await receive())["type"] != "http.disconnect":
        pass


class ReplyResponse(Response):
    """If a streamed reply fails, its last chunk is never sent, so a client cannot take it for a whole one."""

    def __init__(self, reply: Reply, memory: MemoryBudget) -> None:
        self.status_code, self.background = reply.status, None
        self._reply, self._memory = reply, memory
        headers = {**usual_headers(reply.status, reply.media_type), **(reply.headers or {})}
        self.raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = self._reply
        length = None if reply.stream else sum(map(len, reply.chunks))
        unsent = REPLY_BYTES if length is None else min(length, REPLY_BYTES)
        self._memory.unsent += unsent
        try:
            if length is not None:
                await self._send(send, length, _each(iter(reply.chunks)))
            else:
                await self._stream(scope, receive, send)
        finally:
            self._memory.unsent -= unsent
            reply.close()

    async def _stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        gone = asyncio.ensure_future(disconnection(receive))

        async def chunks() -> AsyncIterator[Chunk]:
            assert self._reply.stream
            with closing(self._reply.stream()) as stream:
                async for chunk in iterate_in_threadpool(_gathered(stream)):
                    if gone.done():
                        raise ClientDisconnect
                    yield chunk

        try:
            length = None
            if scope["http_version"] == "1.0":
                # It has no chunked encoding, so the reply is encoded twice, first to measure it.
                length = sum([len(chunk) async for chunk in chunks()])
            await self._send(send, length, chunks())
        except ClientDisconnect:
            pass
        finally:
            gone.cancel()

    async def _send(self, send: Send, length: int | None, chunks: AsyncIterator[Chunk]) -> None:
        headers = self.raw_headers + ([] if length is None else [(b"content-length", b"%d" % length)])
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        async for chunk in chunks:
            for start in range(0, len(chunk), WRITE):
                body = bytes(chunk[start : start + WRITE])
                await send({"type": "http.response.body", "body": body, "more_body": True})
                if len(body) > WRITE // 16:
                    await asyncio.sleep(0)  # lets other requests run between large writes
        await send({"type": "http.response.body"})


def _gathered(chunks: Iterator[Chunk]) -> Iterator[bytes]:
    """Joins short chunks, since each costs a trip to a thread and a write."""
    held, size = [], 0
    for chunk in chunks:
        held.append(chunk)
        if (size := size + len(chunk)) >= WRITE:
            yield b"".join(held)
            held, size = [], 0
    yield b"".join(held)


async def _each(chunks: Iterator[Chunk]) -> AsyncIterator[Chunk]:
    for chunk in chunks:
        yield chunk

"""Tells a client that has left from one that has only closed its sending side, as `nc` does.

Both send the same FIN. They differ only when data reaches them: one that has left answers with a reset. Every
reply begins with the same bytes, so those can be sent early to find out.
"""

import asyncio
import socket
from typing import Any

OPENING = b"HTTP/1.1 "


class ProbedTransport:
    """Sends the opening of the next reply at once, and then leaves it out of that reply."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._sent = transport, len(OPENING)
        transport.write(OPENING)

    def was_reset(self) -> bool:
        return bool(self._transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def write(self, data: bytes) -> None:
        sent, self._sent = self._sent, 0
        self._transport.write(data[sent:])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

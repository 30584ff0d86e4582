"""The worker's end of one process that runs native members. One thread uses it at a time."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import psutil

from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.errors import MemberError, VotaryError
from ensembles.members.member import Output
from votary.errors import DeadlineError
from votary.isolation.expendable import cause_of_death
from votary.isolation.fork_server import ForkServer
from votary.isolation.messages import Channel, pack_rows, unpack_output
from votary.isolation.sources import Sources


class MemberProcess:
    def __init__(self, forks: ForkServer) -> None:
        self.ended = False
        self.used_at = time.monotonic()
        self._forks = forks
        self._pid, connection = forks.fork()
        self._channel = Channel(connection)
        self._schemas: dict[str, Schema] = {}  # by member, the one that the process has
        self._cause: str | None = None  # why it was ended

    def load(self, load: bytes, sources: Sources, path_of: Callable[[str], Path], timeout: float) -> None:
        """Have the process open the members of a pickled `Load`."""
        self._channel.socket.settimeout(timeout)
        self._channel.socket.sendall(load)
        self._channel.send(sources)
        while digest := self._reply(timeout):
            self._channel.send(str(path_of(digest).absolute()))

    def await_warm(self, member: str, timeout: float) -> None:
        """After `load`, wait for the next of its members to answer its example."""
        self._channel.socket.settimeout(timeout)
        try:
            self._reply(timeout)
        except MemberError as error:
            error.member = member
            raise

    def await_sources(self, timeout: float) -> Sources:
        """Once all members are warm, the user's own modules that they have imported."""
        sources: Sources = self._reply(timeout)
        return sources

    def run(
        self,
        key: str,
        table: Table,
        timeout: float,
        stall_after: float,
        stalled: Callable[[], AbstractContextManager[None]],
    ) -> Output:
        """One member's output. Raises ConnectionError only if the process died before it got the rows.

        Any wait beyond `stall_after` seconds is spent within `stalled`.
        """
        rows = pack_rows(key, table, with_schema=self._schemas.get(key) is not table.schema)
        self._schemas[key] = table.schema
        self._channel.socket.settimeout(timeout)
        try:
            self._channel.send(rows)
        except TimeoutError:
            raise self._overdue(timeout) from None
        if stall_after < timeout and not self._channel.await_reply(stall_after):
            self._channel.socket.settimeout(timeout - stall_after)
            with stalled():
                return unpack_output(self._reply(timeout))
        return unpack_output(self._reply(timeout))

    def memory(self) -> int | None:
        """The bytes that it holds, or None if it has died."""
        with suppress(psutil.Error):
            return int(psutil.Process(self._pid).memory_info().rss) or None
        return None

    def end(self, cause: str | None = None) -> str:
        """Kill the process, from any thread. Returns the first cause that is known of its end."""
        self._cause = self._cause or cause
        if not self.ended:
            self.ended = True
            found = cause_of_death(self._forks.end(self._pid))
            self._cause = self._cause or found
        return self._cause or "killed"

    def close(self) -> None:
        """End the process and free its socket, which no thread may be using."""
        self.end()
        self._channel.close()

    def _reply(self, timeout: float) -> Any:
        try:
            reply = self._channel.receive()
        except TimeoutError:
            raise self._overdue(timeout) from None
        except EOFError:
            raise MemberError(f"lost its process ({self.end()}).", code="member_crashed") from None
        if isinstance(reply, VotaryError):
            raise reply
        return reply

    def _overdue(self, timeout: float) -> DeadlineError:
        self.end()
        return DeadlineError(f"gave no answer within {timeout:.3g} s, so its process was ended.")

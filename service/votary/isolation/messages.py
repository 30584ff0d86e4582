"""What a worker and a member's process say to each other, as pickles over a socket.

The worker sends a `Load`, and the `Sources` to import from. The child asks for each file by its digest, as a
string, and gets its path. It sends None once all members are open, again as each has answered its example,
and then its own `Sources`. After that the worker sends one `Rows` at a time, and gets an `Answer`. In the
place of any reply there may be a VotaryError.

Arrays travel as bytes in plain tuples, which takes a fraction of the time that pickling an array does.
"""

import pickle
import select
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.data.cells import Word
from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.members.member import Loading, Output
from ensembles.members.native import NativeMember
from votary.logs import LogFormat

# The member's key, the schema unless it is that of the last rows, the number of rows, their values and words.
Rows = tuple[str, Schema | None, int, bytearray, Sequence[Word]]
Answer = tuple[tuple[int, ...], bytearray, bytearray | None]  # the values' shape, the values and the votes

BUFFER = 1 << 16
LONGEST_POLL = 2_000_000  # seconds, since `poll` takes its milliseconds as a 32-bit number


@dataclass(frozen=True)
class Load:
    members: tuple[NativeMember, ...]
    loading: Loading  # its `files` stay with the worker, which may have to download or check one
    threads: int
    log: tuple[LogFormat, str] | None  # a server's format and level; None leaves logging to the members' code


class Channel:
    """One end of the socket. It raises TimeoutError past its timeout, and EOFError once it is closed."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._reader = connection.makefile("rb", BUFFER)
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def send(self, message: object) -> None:
        self.socket.sendall(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def await_reply(self, seconds: float) -> bool:
        """Whether one begins in time. Unlike a timeout in `receive`, this leaves the channel usable."""
        return bool(self._poll.poll(1000 * min(seconds, LONGEST_POLL)))

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except (pickle.UnpicklingError, ConnectionError) as error:  # the other end died in mid-message
            raise EOFError from error

    def close(self) -> None:
        self._reader.close()
        self.socket.close()


def pack_rows(key: str, table: Table, *, with_schema: bool) -> Rows:
    if len(table.words) > len(table) * len(table.schema.coded):
        table = table.compacted()
    return key, table.schema if with_schema else None, len(table), bytearray(table.values.data), table.words


def unpack_rows(rows: Rows, schema: Schema) -> Table:
    _, _, count, values, words = rows
    return Table(schema, np.frombuffer(values).reshape(count, len(schema)), words)


def pack_output(output: Output) -> Answer:
    values, votes = output
    indices = None if votes is None else bytearray(votes.astype(np.intp, copy=False).data)
    return values.shape, bytearray(values.data), indices


def unpack_output(answer: Answer) -> Output:
    shape, values, votes = answer
    return Output(
        np.frombuffer(values).reshape(shape), None if votes is None else np.frombuffer(votes, np.intp)
    )

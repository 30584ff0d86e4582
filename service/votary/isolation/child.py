"""A member's process: it loads the native members of one version, and answers one batch at a time."""

import faulthandler
import gc
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ensembles import threads
from ensembles.data.schema import Schema
from ensembles.errors import MemberError, VotaryError
from ensembles.files import Files
from ensembles.members.introspection import cause
from votary.isolation.messages import Channel, Load, Rows, pack_output, unpack_rows
from votary.isolation.sources import import_from, own_sources
from votary.logs import configure_logging


@dataclass(frozen=True)
class _WorkersFiles(Files):
    worker: Channel

    def path(self, digest: str) -> Path:
        self.worker.send(digest)
        return Path(self.worker.receive())


def serve(connection: socket.socket) -> None:
    """Returns when the worker has gone."""
    np.random.seed()  # or every child would draw the same numbers
    worker = Channel(connection)
    with suppress(EOFError, ConnectionError):
        load: Load = worker.receive()
        if load.log:
            configure_logging(*load.log)
            faulthandler.enable()
        import_from(worker.receive())
        threads.set_budget(load.threads)
        loading = replace(load.loading, files=_WorkersFiles(Path(), worker))
        with _reporting(worker):
            for member in load.members:
                member.open(loading)
            worker.send(None)
            for member in load.members:
                member.warm(loading)
                worker.send(None)
            worker.send(own_sources())
        gc.freeze()
        members = {member.key: member for member in load.members}
        schemas: dict[str, Schema] = {}
        while True:
            rows: Rows = worker.receive()
            key, schema = rows[:2]
            if schema is not None:
                schemas[key] = schema
            with _reporting(worker):
                worker.send(pack_output(members[key].run(unpack_rows(rows, schemas[key]), {})))


@contextmanager
def _reporting(worker: Channel) -> Iterator[None]:
    """Send the worker any error of the block, as one whose class it can import."""
    try:
        yield
    except VotaryError as error:
        worker.send(error)
    except Exception as error:
        worker.send(MemberError(f"failed ({cause(error)})."))
    sys.stdout.flush()  # this process ends by a kill, which would lose what a member has printed

"""Keeps a server's workers running: replaces one that has died at once, and one that hangs after a while."""

import logging
import time
from socket import socket
from weakref import WeakKeyDictionary

from uvicorn.config import STARTUP_FAILURE, Config
from uvicorn.supervisors.multiprocess import Multiprocess, Process

log = logging.getLogger(__name__)


class Supervisor(Multiprocess):
    """Unlike uvicorn's own supervisor, this never waits for a worker to answer its health check.

    During such a wait it would notice neither a death nor a signal to stop.
    """

    def __init__(self, config: Config, sockets: list[socket]) -> None:
        super().__init__(config, sockets)
        self._pinged_at: WeakKeyDictionary[Process, float] = WeakKeyDictionary()  # of unanswered pings

    def keep_subprocess_alive(self) -> None:
        for place, worker in enumerate(self.processes):
            if self.should_exit.is_set():
                return
            if worker.exitcode == STARTUP_FAILURE:  # Its replacement would fail in the same way.
                self.should_exit.set()
            elif fault := self._fault(worker):
                log.warning("The worker %s %s, and is being replaced", worker.pid, fault)
                worker.kill()
                worker.join()
                self.processes[place] = Process(self.config, self.sockets)
                self.processes[place].start()

    def _fault(self, worker: Process) -> str | None:
        """Why the worker must be replaced, or None if it is well."""
        if (status := worker.exitcode) is not None:
            return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        if worker not in self._pinged_at:
            worker.parent_conn.send(b"ping")
            self._pinged_at[worker] = time.monotonic()
        elif worker.parent_conn.poll():
            worker.parent_conn.recv()
            del self._pinged_at[worker]
        elif time.monotonic() - self._pinged_at[worker] > self.config.timeout_worker_healthcheck:
            return f"has hung for {self.config.timeout_worker_healthcheck} s"
        return None

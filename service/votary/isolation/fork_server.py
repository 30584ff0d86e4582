"""The process that forks, and ends, the processes in which a worker's native members run.

It imports the libraries once, so a child starts in milliseconds and shares their memory. It runs no user's
code, so it is safe to fork and always responds: when its worker dies, it ends every child and exits.

The fork server of `multiprocessing` would run the program's main module again in each child, needs a socket
in the temporary folder, and leaves a child that hangs behind when its parent is killed.
"""

import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NoReturn

from votary.isolation.expendable import child_environment, make_expendable

PRELOADED = ("votary.isolation.child", "ensembles.builds.versions", "pandas", "sklearn.pipeline")
FORK = 0  # a request is this, with a socket for the new child, or else the id of a child to end
OOM_SCORE = 500  # below a build's, since a member has requests waiting for it
SIZE = 8  # of a request or a reply, each of which is one integer


class ForkServer:
    """The worker's end. The server is started when it is first needed, and again if it has died."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: tuple[subprocess.Popen[bytes] | _Copy, socket.socket] | None = None
        self._closed = False

    def start_as_copy(self) -> None:
        """Start the server as a fork of this process, which spares it the imports that this one has made.

        That is safe only while this process has run no user's code and has started no thread.
        """
        ours, theirs = socket.socketpair()
        with theirs:
            if not (pid := os.fork()):
                try:
                    ours.close()
                    os.setpgid(0, 0)
                    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                    for name in os.environ.keys() - child_environment().keys():
                        del os.environ[name]
                    main(theirs.fileno())
                finally:
                    os._exit(1)  # never return into the caller's code
        self._server = _Copy(pid), ours

    def fork(self) -> tuple[int, socket.socket]:
        """A new child's id, and a socket to it. Raises OSError if none can be made."""
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            try:
                if self._closed:
                    raise OSError("The server is stopping")
                if self._server is None or self._server[0].poll() is not None:
                    self._stop()
                    self._server = _start()
                return self._ask(FORK, [theirs.fileno()]), ours
            except OSError:
                ours.close()
                raise

    def end(self, pid: int) -> int:
        """Kill a child with all that it has started. Returns its exit status, as `subprocess` gives it."""
        with self._lock, suppress(OSError):
            return self._ask(pid, [])
        return -signal.SIGKILL  # it died with the fork server

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()

    def _ask(self, request: int, descriptors: list[int]) -> int:
        if self._server:
            socket.send_fds(self._server[1], [_encode(request)], descriptors)
            if reply := self._server[1].recv(SIZE, socket.MSG_WAITALL):
                if (answer := int.from_bytes(reply, signed=True)) < 0 and request == FORK:
                    raise OSError(-answer, os.strerror(-answer))
                return answer
        raise OSError("The fork server has ended")

    def _stop(self) -> None:
        if self._server:
            (process, channel), self._server = self._server, None
            with channel, suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)  # a fork that user's code made may hold the socket too
            process.wait()


@dataclass
class _Copy:
    """A forked process, with the methods of `Popen` that a ForkServer calls."""

    pid: int

    def poll(self) -> int | None:
        return self.wait(os.WNOHANG)

    def wait(self, options: int = 0) -> int | None:
        """None if it still runs."""
        try:
            pid, status = os.waitpid(self.pid, options)
        except ChildProcessError:  # it has been waited for already
            return 0
        return status if pid else None


def _start() -> tuple["subprocess.Popen[bytes]", socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as server; server.main({theirs.fileno()})"],
            env=child_environment(),
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            process_group=0,  # it must outlive a kill of the worker's group, to end the children
        )
    return process, ours


def main(descriptor: int) -> NoReturn:
    # A service manager signals every process at once, and the worker needs its members while it drains.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: None)
    worker = socket.socket(fileno=descriptor)
    children: set[int] = set()
    try:
        while True:
            request, descriptors, _, _ = socket.recv_fds(worker, SIZE, 1)
            if not request:
                break
            if (pid := int.from_bytes(request, signed=True)) == FORK:
                _preload()  # not sooner, since a server that was started early may never be needed
                worker.sendall(_encode(_fork(worker, descriptors[0], children)))
            else:
                worker.sendall(_encode(_end(pid, children)))
    finally:
        for pid in list(children):
            _end(pid, children)
        os._exit(0)


@cache
def _preload() -> None:
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # a collection in a child would write to these objects, and so copy their memory


def _fork(worker: socket.socket, descriptor: int, children: set[int]) -> int:
    """The new child's id, or minus the number of the error that prevented it."""
    with socket.socket(fileno=descriptor) as channel:
        try:
            pid = os.fork()
        except OSError as error:
            return -(error.errno or 1)
        if not pid:
            worker.close()
            _run_child(channel)
    os.setpgid(pid, pid)
    children.add(pid)
    return pid


def _run_child(channel: socket.socket) -> NoReturn:
    status = 1
    try:
        make_expendable(OOM_SCORE)
        channel.set_inheritable(False)
        importlib.import_module(PRELOADED[0]).serve(channel)
        status = 0
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # never return into the fork server's loop


def _end(pid: int, children: set[int]) -> int:
    """A child is waited for only here, so no other process can have taken its id."""
    if pid not in children:  # it belonged to an earlier fork server
        return -signal.SIGKILL
    children.remove(pid)
    for kill in (os.killpg, os.kill):  # a member's code may have left the group
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _encode(number: int) -> bytes:
    return number.to_bytes(SIZE, signed=True)

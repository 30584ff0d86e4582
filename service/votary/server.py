"""Runs the application under uvicorn, in this process or in several workers on one socket."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import uvicorn
from uvicorn.config import STARTUP_FAILURE

from ensembles import threads
from ensembles.errors import VotaryError
from votary.logs import configure_logging
from votary.settings import Settings
from votary.supervisor import Supervisor
from votary.tokens import advertised

if TYPE_CHECKING:
    from fastapi import FastAPI

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")

log = logging.getLogger(__name__)


def serve(settings: Settings, on_ready: Callable[[str], None] | None = None) -> None:
    """Serve until SIGTERM or Ctrl+C. `on_ready` is given the server's URL once it answers as ready."""
    configure_logging(settings.log_format, settings.log_level)
    with _listen(settings) as listener, advertised(settings, listener.getsockname()[1]):
        if on_ready:
            threading.Thread(target=_announce, args=(listener, on_ready), daemon=True).start()
        if settings.workers == 1:
            server = uvicorn.Server(_configure(settings, partial(_create_app, settings, None)))
            for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has drained
                signal.signal(stop, server.handle_exit)
            server.run([listener])
            return
        for variable in THREAD_VARIABLES:  # they size the thread pools of native members' libraries
            os.environ.setdefault(variable, str(_cores_per_worker(settings)))
        with TemporaryDirectory(prefix="votary-") as shared:
            supervisor = Supervisor(
                _configure(settings, partial(_create_app_in_child, settings, Path(shared))), [listener]
            )
            supervisor.run()
        if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
            raise VotaryError("A worker could not start. The log above has the cause.")


def _configure(settings: Settings, make_app: Callable[[], "FastAPI"]) -> uvicorn.Config:
    return uvicorn.Config(
        make_app,
        factory=True,
        workers=settings.workers,
        http="votary.http.connection:Connection",
        ws="none",
        lifespan="on",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        log_config=None,
        timeout_keep_alive=settings.idle_timeout,
        timeout_lame_duck=settings.drain_delay,
        timeout_graceful_shutdown=settings.drain_timeout,
        timeout_worker_healthcheck=60,
    )


def _cores_per_worker(settings: Settings) -> int:
    return max(1, threads.cores() // settings.workers)


def _create_app(settings: Settings, shared: Path | None) -> "FastAPI":
    gc.set_threshold(5000)  # imports and replies make many objects, and next to no cycles
    from votary.app import create_app

    threads.set_budget(_cores_per_worker(settings))
    # While another thread is busy, a small request waits this long to get the GIL back after each kernel
    # call and each write. Python's default is 5 ms.
    sys.setswitchinterval(0.0001)
    return create_app(settings, shared)


def _create_app_in_child(settings: Settings, shared: Path) -> "FastAPI":
    configure_logging(settings.log_format, settings.log_level)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        return _create_app(settings, shared)
    except Exception as error:
        log.error("%s", error, exc_info=not isinstance(error, VotaryError | OSError))
        sys.exit(STARTUP_FAILURE)  # with any other status, the supervisor would restart it forever


def _stop_with_parent() -> None:
    """Stop this worker when its supervisor dies, or it would go on holding the port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise VotaryError(
            f"Cannot listen on {settings.host}:{settings.port}: {str(error.strerror).partition(' (')[0]}. "
            "Choose another --port or --host."
        ) from None


def _announce(listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    while not _is_ready(host, port):
        time.sleep(0.05)
    on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")


def _is_ready(host: str, port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(host, port)) as connection:
        connection.request("GET", "/health/ready")
        return connection.getresponse().status == 200
    return False

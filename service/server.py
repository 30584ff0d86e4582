"""Runs the application under uvicorn, in this process or in several workers on one socket."""

import socket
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
from uvicorn.supervisors import Multiprocess

from ensembles.errors import VotaryError
from service.monitoring.logs import configure_logging
from service.settings import Settings

if TYPE_CHECKING:
    from fastapi import FastAPI


def serve(settings: Settings, on_ready: Callable[[str], None] | None = None) -> None:
    """Serve until SIGTERM or Ctrl+C. `on_ready` is given the server's URL once it answers as ready."""
    configure_logging(settings.log_format, settings.log_level)
    with _listen(settings) as listener:
        if on_ready:
            threading.Thread(target=_announce, args=(listener, on_ready), daemon=True).start()
        if settings.workers == 1:
            uvicorn.Server(_configure(settings, None)).run([listener])
            return
        with TemporaryDirectory(prefix="votary-") as shared:
            Multiprocess(_configure(settings, Path(shared)), sockets=[listener]).run()


def _configure(settings: Settings, shared: Path | None) -> uvicorn.Config:
    return uvicorn.Config(
        partial(_worker, settings, shared),
        factory=True,
        workers=settings.workers,
        ws="none",
        lifespan="on",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        log_config=None,
        timeout_graceful_shutdown=settings.drain_timeout,
        timeout_worker_healthcheck=60,
    )


def _worker(settings: Settings, shared: Path | None) -> "FastAPI":
    from service.app import create_app

    configure_logging(settings.log_format, settings.log_level)
    return create_app(settings, shared)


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

"""Builds a version in a child process, so that no model file can hang, crash or bloat a worker.

The child (service/build_child.py) is a fresh interpreter at low priority. It is killed, with whatever it
started, once it passes the time or the memory limit, and it dies with this process.
"""

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from ensembles import errors
from ensembles.errors import BuildError
from service.errors import UnavailableError
from service.room import disk_full
from service.settings import Settings
from service.store import Store

Json = dict[str, Any]
Progress = Callable[[str], None]

AT_ONCE = 2  # more than one, so that a build that hangs does not hold up other ensembles


class Builder:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._places = threading.Semaphore(AT_ONCE)
        self._closed = False

    def build(self, definition: Json, live: Json | None, allow: Collection[str], progress: Progress) -> Json:
        """The manifest of a definition whose files are in the local folder. New files are written there."""
        settings = self._settings
        job = {
            "definition": definition,
            "live": live,
            "allow": sorted(allow),
            "files": str(self._store.files.local.root),
            "pickle": not settings.no_pickle,
            "imports": settings.imports,
            "trusted": settings.trusted_types,
            "nice": settings.build_nice,
        }
        with self._places, self._store.presence.scratch() as scratch:
            self.check_open()
            (scratch / "job.json").write_text(json.dumps(job))
            with _child(scratch) as child:
                return self._await(child, scratch, progress)

    def close(self) -> None:
        """Give up the builds under way."""
        self._closed = True

    def check_open(self) -> None:
        if self._closed:
            raise UnavailableError("The server is stopping, and nothing was changed.", code="stopping")

    def _await(self, child: subprocess.Popen[bytes], scratch: Path, progress: Progress) -> Json:
        step = "Starting the build"
        progress(step)
        deadline = time.monotonic() + self._settings.build_timeout
        for event in _events(child):
            match event:
                case {"manifest": dict(manifest)}:
                    return manifest
                case {"disk_full": True}:
                    raise disk_full()
                case {"kind": kind, "message": message, "fields": fields}:
                    raise getattr(errors, kind, BuildError)(message, **fields)
                case {"step": str(step)}:
                    progress(step)
            self.check_open()
            if time.monotonic() > deadline:
                raise BuildError(
                    f"The build was stopped after {self._settings.build_timeout:g} s, at this step: {step}. "
                    "If the model is sound and only slow, raise VOTARY_BUILD_TIMEOUT.",
                    code="build_timeout",
                )
            if _memory(child) > self._settings.build_memory:
                raise BuildError(
                    f"The build took more than {self._settings.build_memory.human_readable()} of memory, "
                    f"at this step: {step}. If the model is only large, raise VOTARY_BUILD_MEMORY.",
                    code="build_memory",
                )
        raise BuildError(
            f"The build crashed ({_cause(child.wait(), scratch)}) at this step: {step}. "
            "Check that the file loads in a Python with the server's libraries.",
            code="build_crashed",
        )


@contextmanager
def _child(scratch: Path) -> Iterator[subprocess.Popen[bytes]]:
    # The child finds the modules that this process finds, and leaves its temporary files in `scratch`.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(scratch)}
    command = [sys.executable, "-P", "-m", "service.build_child", str(scratch / "job.json")]
    pipe = subprocess.PIPE
    with (
        (scratch / "output").open("wb") as output,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=output, env=environment, process_group=0
        ) as child,
    ):
        try:
            yield child
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)


def _events(child: subprocess.Popen[bytes]) -> Iterator[Json | None]:
    """What the child reports until it ends, and None for every moment of silence."""
    assert child.stdout
    pipe = child.stdout.fileno()
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    unread = b""
    while True:
        ended = child.poll() is not None
        if poller.poll(50) and (chunk := os.read(pipe, 1 << 20)):
            *lines, unread = (unread + chunk).split(b"\n")
            yield from map(json.loads, lines)
        elif ended:
            return
        else:
            time.sleep(0.005)  # a closed pipe polls ready at once
            yield None


def _memory(child: subprocess.Popen[bytes]) -> int:
    try:
        return int(psutil.Process(child.pid).memory_info().rss)
    except psutil.Error:
        return 0


def _cause(status: int, scratch: Path) -> str:
    if status == -signal.SIGKILL:
        return "killed, most likely for want of memory"
    if status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    with (scratch / "output").open("rb") as output:
        output.seek(max(0, output.seek(0, os.SEEK_END) - 300))
        last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"exit status {status}: {last}" if last else f"exit status {status}"

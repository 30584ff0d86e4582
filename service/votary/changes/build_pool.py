"""Builds a version in a child process, so that no model file can hang, crash or bloat a worker.

The child (build_child.py) is a fresh interpreter at low priority. It is killed, with whatever it
started, once it passes the time or the memory limit, and it dies with this process. Most of a small build
is spent on imports, so a child that has done well waits a little for the next one.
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
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, Self, cast

import psutil

from ensembles import errors
from ensembles.builds.manifest import Manifest
from ensembles.errors import BuildError, GuardError
from votary.errors import DiskFullError, UnavailableError
from votary.periodic import PeriodicTask
from votary.settings import Settings
from votary.store import Store

Json = dict[str, Any]
Progress = Callable[[str], None]

AT_ONCE = 2  # more than one, so that a build that hangs does not hold up other ensembles
LINGER = 30  # seconds that a child waits for another build
LEAN = 600 * 2**20  # a child that holds more memory than this does not wait


class Child:
    def __init__(self, store: Store, nice: int) -> None:
        self.idle_since = time.monotonic()
        with ExitStack() as stack:
            scratch = stack.enter_context(store.presence.scratch())
            self._output = stack.enter_context((scratch / "output").open("w+b"))
            # It finds the modules that this process finds, and leaves its temporary files in `scratch`.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "votary.changes.build_child", str(nice)],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(scratch)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._output,
                process_group=0,
            )
            stack.enter_context(self._process)
            self._stack = stack.pop_all()

    def run(self, job: Json) -> Iterator[Json | None]:
        """What the child reports until it ends, and None for every moment of silence."""
        process = self._process
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(job).encode() + b"\n")
            process.stdin.flush()
        poller = select.poll()
        poller.register(process.stdout, select.POLLIN)
        unread = b""
        while True:
            ended = process.poll() is not None
            if poller.poll(50) and (chunk := os.read(process.stdout.fileno(), 1 << 20)):
                *lines, unread = (unread + chunk).split(b"\n")
                yield from map(json.loads, lines)
            elif ended:
                return
            else:
                time.sleep(0.005)  # a closed pipe polls ready at once
                yield None

    def memory(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self._process.pid).memory_info().rss)
        return 0

    def cause_of_death(self) -> str:
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return "killed, most likely for want of memory"
        if status < 0:
            return signal.strsignal(-status) or f"signal {-status}"
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 300))
        last = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"exit status {status}: {last}" if last else f"exit status {status}"

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(BrokenPipeError):
            self._stack.close()


class BuildPool:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._places = threading.Semaphore(AT_ONCE)
        self._idle: list[Child] = []
        self._lock = threading.Lock()
        self._closed = False
        # Linux kills a child when the thread that started it ends, and this one lasts.
        self._parent = ThreadPoolExecutor(1, "Builder")
        self._reaper = PeriodicTask("Ending idle builds", lambda: self._end_idle(LINGER), 5)

    def __enter__(self) -> Self:
        self._reaper.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        """Give up the builds under way."""
        self._closed = True
        self._reaper.__exit__()
        self._end_idle(0)

    def build(
        self, definition: Json, live: Manifest | None, allow: Collection[str], progress: Progress
    ) -> Manifest:
        """The manifest of a definition whose files are in the local folder. New files are written there."""
        job = {
            "definition": definition,
            "live": live,
            "allow": sorted(allow),
            "files": str(self._store.files.local.root),
            "pickle": not self._settings.no_pickle,
            "imports": self._settings.imports,
            "trusted": self._settings.trusted_types,
        }
        with self._places:
            self.check_open()
            with self._lock:
                used = self._idle.pop() if self._idle else None
            if used:
                try:
                    return self._use(used, job, progress)
                except BuildError as error:
                    # An earlier build may be to blame.
                    if error.code not in ("build_crashed", "build_memory"):
                        raise
            child = self._parent.submit(Child, self._store, self._settings.build_nice).result()
            return self._use(child, job, progress)

    def expect(self) -> None:
        """Have a child import the libraries while a model is still being uploaded."""
        with self._lock:
            if not (self._idle or self._closed):
                self._idle.append(self._parent.submit(Child, self._store, self._settings.build_nice).result())

    def check_open(self) -> None:
        if self._closed:
            raise UnavailableError("The server is stopping, and nothing was changed.", code="stopping")

    def _use(self, child: Child, job: Json, progress: Progress) -> Manifest:
        # After a failure the operator may install or edit a library, which only a new child would see.
        sound = False
        try:
            manifest, sound = self._await(child, job, progress), True
            return manifest
        except GuardError:
            sound = True
            raise
        finally:
            with self._lock:
                if lingers := sound and not self._closed and child.memory() < LEAN:
                    child.idle_since = time.monotonic()
                    self._idle.append(child)
            if not lingers:
                child.close()

    def _end_idle(self, seconds: float) -> None:
        with self._lock:
            while self._idle and self._idle[0].idle_since <= time.monotonic() - seconds:
                self._idle.pop(0).close()

    def _await(self, child: Child, job: Json, progress: Progress) -> Manifest:
        settings, step = self._settings, "Starting the build"
        progress(step)
        deadline = time.monotonic() + settings.build_timeout
        for event in child.run(job):
            match event:
                case {"manifest": dict(manifest)}:
                    return cast(Manifest, manifest)
                case {"disk_full": True}:
                    raise DiskFullError
                case {"kind": kind, "message": message, "fields": fields}:
                    raise getattr(errors, kind, BuildError)(message, **fields)
                case {"step": str(step)}:
                    progress(step)
            self.check_open()
            if time.monotonic() > deadline:
                raise BuildError(
                    f"The build was stopped after {settings.build_timeout:g} s, at this step: {step}. "
                    "If the model is only slow, raise VOTARY_BUILD_TIMEOUT.",
                    code="build_timeout",
                )
            if child.memory() > settings.build_memory:
                raise BuildError(
                    f"The build took more than {settings.build_memory.human_readable()} of memory, "
                    f"at this step: {step}. If the model is only large, raise VOTARY_BUILD_MEMORY.",
                    code="build_memory",
                )
        raise BuildError(
            f"The build crashed ({child.cause_of_death()}) at this step: {step}. "
            "Check that the file loads in a Python with the server's libraries.",
            code="build_crashed",
        )

"""Builds a version in a child process, so that no model file can hang, crash or bloat a worker.

The child (build_child.py) is a fresh interpreter at low priority. It is killed, with whatever it
started, once it passes the time or the memory limit, and it dies with this process. Most of a small build
is spent on imports, so after a successful build the child is kept for a while, and reused. Applying a
bundle is nearly all imports, so a worker that serves anything keeps a fresh child on standby.
"""

import json
import os
import select
import signal
import site
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self, cast

import psutil

from ensembles import errors
from ensembles.builds.manifest import STARTING_LIVE, Manifest
from ensembles.errors import BuildError, GuardError
from votary.changes.build_child import BuildJob
from votary.errors import DiskFullError, UnavailableError
from votary.isolation.expendable import cause_of_death, child_environment
from votary.json_types import Json
from votary.periodic import PeriodicTask
from votary.settings import Settings
from votary.store import Store

Progress = Callable[[str], None]

MAX_CONCURRENT_BUILDS = 2  # more than one, so that a build that hangs does not hold up other ensembles
IDLE_SECONDS = 30  # how long a child is kept for another build
MAX_IDLE_MEMORY = 600 * 2**20  # a child that holds more bytes than this is not kept


class LiveVersionError(BuildError):
    """The live version hung or crashed the build that was to replace it. Build again without `run_live`."""


def _install_times() -> list[int]:
    """When each folder of installed libraries last gained or lost an entry."""
    times = []
    for folder in (*site.getsitepackages(), site.getusersitepackages()):
        with suppress(OSError):  # It may not exist, or may be in another user's home.
            times.append(Path(folder).stat().st_mtime_ns)
    return times


class BuildProcess:
    """One child process, which builds one version at a time."""

    def __init__(self, store: Store, nice: int, standby: bool) -> None:
        self.idle_since, self.standby = time.monotonic(), standby
        self._install_times = _install_times()
        with ExitStack() as stack:
            scratch = stack.enter_context(store.presence.scratch())
            self._output = stack.enter_context((scratch / "output").open("w+b"))
            # The child finds the modules that this process finds, and puts temporary files in `scratch`.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "votary.changes.build_child", str(nice), *["standby"] * standby],
                env=child_environment() | {"TMPDIR": str(scratch)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._output,
                process_group=0,
            )
            stack.enter_context(self._process)
            self._stack = stack.pop_all()

    def run(self, job: BuildJob) -> Iterator[Json | None]:
        """Send a job, and yield the child's reports. None is yielded while it is silent, to check limits."""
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
                time.sleep(0.005)  # polling a closed pipe returns at once, which would spin
                yield None

    def predates_an_install(self) -> bool:
        """If so, it may hold a library's earlier version, and would not find an editable install."""
        return self._install_times != _install_times()

    def has_ended(self) -> bool:
        """An idle child is the first that the kernel kills when memory runs short."""
        return self._process.poll() is not None

    def memory(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self._process.pid).memory_info().rss)
        return 0

    def cause_of_death(self) -> str:
        status = self._process.wait()
        if status < 0:
            return cause_of_death(status)
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 300))
        last = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"{cause_of_death(status)}: {last}" if last else cause_of_death(status)

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(BrokenPipeError):
            self._stack.close()


class BuildPool:
    """Runs builds in child processes, a few at a time, under the limits of time and memory."""

    def __init__(
        self, store: Store, settings: Settings, is_serving: Callable[[], bool] = lambda: False
    ) -> None:
        self._store, self._settings, self._is_serving = store, settings, is_serving
        self._slots = threading.Semaphore(MAX_CONCURRENT_BUILDS)
        self._idle: list[BuildProcess] = []
        self._building = 0
        self._lock = threading.Lock()
        self._closed = False
        # PR_SET_PDEATHSIG kills a child when the thread that started it ends, so a lasting one starts them.
        self._spawner = ThreadPoolExecutor(1, "Builder")
        self._reaper = PeriodicTask("Tending idle builds", self.tend, 5)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.callback(self._close_idle, lambda child: True)
        self._stack.enter_context(self._reaper)
        return self

    def __exit__(self, *_: object) -> None:
        """Abort the builds under way, and end the idle children."""
        self._closed = True
        self._stack.close()

    def build(
        self,
        definition: Json,
        live: Manifest | None,
        allow: Collection[str],
        progress: Progress,
        *,
        renew: bool = False,
        run_live: bool = True,
    ) -> Manifest:
        """Build a definition whose files are in the store's local folder. New files are written there too."""
        job: BuildJob = {
            "definition": definition,
            "live": live,
            "allow": sorted(allow),
            "renew": renew,
            "run_live": run_live,
            "files": str(self._store.files.local.root),
            "pickle": not self._settings.no_pickle,
            "imports": list(self._settings.imports),
            "trusted": list(self._settings.trusted_types),
        }
        with self._slot():
            self.check_open()
            self._close_idle(BuildProcess.predates_an_install)
            with self._lock:
                idle = self._idle.pop() if self._idle else None
            if idle:
                try:
                    return self._build_in(idle, job, progress)
                except BuildError as error:
                    # An earlier build in this child may have caused these two, so a new child tries again.
                    if error.code not in ("build_crashed", "build_memory"):
                        raise
            return self._build_in(self._spawn(), job, progress)

    def tend(self) -> None:
        """End the children that have been idle for long, and keep one on standby while that is wanted."""
        wanted = self._settings.build_standby and self._is_serving()
        expired = time.monotonic() - IDLE_SECONDS
        self._close_idle(BuildProcess.has_ended)
        self._close_idle(lambda child: child.idle_since <= expired and not (wanted and child.standby))
        if wanted:
            self.prestart(standby=True)

    def prestart(self, *, standby: bool = False) -> None:
        """Start a child ahead of a build, so that it imports the libraries while a model is uploaded."""
        with self._lock:
            # The imports of a child on standby would take a core from a build that is under way.
            if not (self._idle or self._closed or (standby and self._building)):
                self._idle.append(self._spawn(standby))

    def check_open(self) -> None:
        if self._closed:
            raise UnavailableError("The server is stopping, and nothing was changed.", code="stopping")

    @contextmanager
    def _slot(self) -> Iterator[None]:
        with self._slots:
            with self._lock:
                self._building += 1
            try:
                yield
            finally:
                with self._lock:
                    self._building -= 1

    def _spawn(self, standby: bool = False) -> BuildProcess:
        return self._spawner.submit(BuildProcess, self._store, self._settings.build_nice, standby).result()

    def _build_in(self, child: BuildProcess, job: BuildJob, progress: Progress) -> Manifest:
        # After a failure the operator may install or edit a library, which only a new child would see.
        reusable = False
        try:
            manifest = self._supervise(child, job, progress)
            reusable = True
            return manifest
        except GuardError as error:
            reusable = error.code != "other_version"  # its advice is to install another version
            raise
        finally:
            with self._lock:
                keep = reusable and not self._closed and child.memory() < MAX_IDLE_MEMORY
                if keep:
                    child.idle_since, child.standby = time.monotonic(), False
                    self._idle.append(child)
            if not keep:
                child.close()

    def _close_idle(self, is_spent: Callable[[BuildProcess], bool]) -> None:
        with self._lock:
            for child in list(filter(is_spent, self._idle)):
                self._idle.remove(child)
                child.close()

    def _supervise(self, child: BuildProcess, job: BuildJob, progress: Progress) -> Manifest:
        settings, step = self._settings, "Starting the build"
        progress(step)
        step_began = time.monotonic()
        deadline = step_began + settings.build_timeout
        for event in child.run(job):
            match event:
                case {"manifest": dict(manifest)}:
                    return cast(Manifest, manifest)
                case {"disk_full": True}:
                    raise DiskFullError
                case {"kind": kind, "message": message, "fields": fields}:
                    raise getattr(errors, kind, BuildError)(message, **fields)
                case {"step": str(step)}:
                    step_began = time.monotonic()
                    progress(step)
            self.check_open()
            if step == STARTING_LIVE and time.monotonic() > step_began + settings.warm_timeout:
                raise LiveVersionError(f"The live version gave no answer within {settings.warm_timeout:g} s")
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
        if step == STARTING_LIVE:
            raise LiveVersionError(f"The live version crashed ({child.cause_of_death()})")
        raise BuildError(
            f"The build crashed ({child.cause_of_death()}) at this step: {step}. "
            "Check that the file loads in a Python with the server's libraries.",
            code="build_crashed",
        )

"""Runs other programs for tests: commands that must succeed, and servers such as Prometheus or etcd."""

import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
import psutil

from tests.servers import wait_for


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def run(command, **options):
    """Run a command that must succeed, and return its standard output."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-8000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def fetch(url, **options):
    """The reply if it is a 200, else None."""
    with suppress(httpx.TransportError):
        reply = httpx.get(url, trust_env=False, verify=False, **options)
        return reply if reply.status_code == 200 else None


def kill(process):
    """kill -9 a process and all that it started."""
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def children_named(process, title):
    """Its children whose command line has this text."""
    found = []
    for each in process.children():
        with suppress(psutil.NoSuchProcess):  # an idle one may be ended at any moment
            found += [each] if title in " ".join(each.cmdline()) else []
    return found


class Program:
    """A program that runs in the background until the `with` block ends, with its output in `log`."""

    def __init__(self, command, **options):
        self._log = NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        self.process = psutil.Popen(list(map(str, command)), stdout=self._log, stderr=self._log, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        kill(self.process)
        self.process.wait()
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def wait_for(self, condition):
        """Poll until `condition()` is true. Fails at once, with the log, if the program stops first."""

        def met():
            assert self.process.poll() is None, "The program has stopped"
            return condition()

        return self._poll(met)

    def wait(self):
        """Its exit status."""
        self._poll(lambda: self.process.poll() is not None)
        return self.process.returncode

    def _poll(self, condition):
        try:
            return wait_for(condition, timeout=300)
        except AssertionError as error:
            error.add_note(f"The program's log ends with:\n{self.log[-4000:]}")
            raise

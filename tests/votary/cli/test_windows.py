"""The commands on a simulated Windows: a Python that says it is, and lacks what only POSIX has."""

import subprocess
import sys

import pytest

from tests.needs import ROOT
from tests.servers import TOKEN

AS_ON_WINDOWS = """
import os, signal, sys

sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "uvloop"]))
# Under the name win32, these would load parts of Windows that are not here.
import asyncio, httpx, rich.console, ssl, subprocess, tempfile, typer, zoneinfo
httpx.Client().close()

del os.fork, os.getuid, os.killpg, os.nice, signal.SIGKILL, signal.SIGURG
sys.platform = "win32"
from votary.cli import main
main()
"""


def votary(*arguments, cwd=ROOT):
    command = [sys.executable, "-c", AS_ON_WINDOWS, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_a_command_that_serves_says_what_to_use_instead(command, tmp_path):
    done = votary(command, "--port", "0", cwd=tmp_path)
    message = "Error: The server does not run on Windows. Run it in WSL, or use the Docker image.\n"
    assert (done.returncode, done.stdout, done.stderr) == (1, "", message)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("arguments", "shown"), [(["--help"], "rollback"), (["serve", "-h"], "--workers")])
def test_help_is_shown(arguments, shown):
    done = votary(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    assert shown in done.stdout


def test_the_commands_that_call_a_server_work(server, monkeypatch):
    monkeypatch.setenv("VOTARY_URL", server.url)
    monkeypatch.setenv("VOTARY_ADMIN_TOKEN", TOKEN)
    member = server.folder / "churn/linear.joblib"
    for arguments, shown in [
        (["list"], "churn"),
        (["versions", "churn"], "folder"),
        (["swap", "churn", "linear", member, "--dry-run"], "nothing to change"),
        (["apply", server.folder / "churn.yaml", "--dry-run"], "nothing to change"),
    ]:
        done = votary(*arguments)
        assert done.returncode == 0, done.stderr
        assert shown in done.stdout

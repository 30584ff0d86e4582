"""What all of a worker's child processes have in common, whether they run a member or a build."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

PR_SET_PDEATHSIG = 1
# The URLs of the database and of the files may hold a password.
SECRETS = {f"VOTARY_{name}" for name in ("ADMIN_TOKEN", "API_KEYS", "FEEDBACK_KEYS", "DATABASE", "FILES")}


def child_environment() -> dict[str, str]:
    """This process's environment and module path, without the server's own secrets.

    Users' code and its libraries may print or report their environment. Other variables stay, since a member
    may need one to call a service.
    """
    kept = {name: value for name, value in os.environ.items() if name.upper() not in SECRETS}
    return kept | {"PYTHONPATH": os.pathsep.join(sys.path)}


def make_expendable(oom_score: int) -> None:
    """Have this process die with its parent, and be chosen by the out-of-memory killer before any worker."""
    if sys.platform == "linux":  # this works even while a model's code holds the GIL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(str(oom_score))


def cause_of_death(status: int) -> str:
    """An exit status, as `subprocess` gives it, in words."""
    if status == -signal.SIGKILL:
        return "killed, most likely for lack of memory"
    if status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    return f"exit status {status}"

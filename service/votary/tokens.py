"""The admin token: the configured one, or else one made at first start in the state folder."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ensembles.errors import VotaryError

if TYPE_CHECKING:
    from votary.settings import Settings


def token_file(state: Path) -> Path:
    return state / "admin-token"


def admin_token(settings: "Settings") -> str:
    if settings.admin_token:
        return settings.admin_token
    path = token_file(settings.state)
    if not path.exists():
        settings.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        if settings.state.name == ".votary":  # it is inside the models folder, which people commit
            (settings.state / ".gitignore").write_text("*\n")
        # Only its owner can read the draft. Linking is atomic, so all workers get one complete token.
        with tempfile.NamedTemporaryFile("w", dir=settings.state) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return path.read_text().strip()


@contextmanager
def advertised(settings: "Settings", port: int) -> Iterator[None]:
    """Let this user's commands find the token of the server on `port`, from whatever folder they run in."""
    with ExitStack() as stack:
        if not settings.admin_token:
            with suppress(OSError, RuntimeError):  # no home, or a read-only one
                pointer = _pointer_file(port)
                pointer.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                pointer.write_text(f"{os.getpid()} {token_file(settings.state).absolute()}")
                stack.callback(pointer.unlink, missing_ok=True)
        yield


def local_token(port: int | None) -> str | None:
    """The token of this user's server on `port`, or else the one in the state folder of the settings."""
    with suppress(OSError, RuntimeError, ValueError):
        pid, _, path = _pointer_file(port).read_text().partition(" ")
        # A killed server leaves its pointer file behind, and another program may since have taken its port.
        os.kill(int(pid), 0)
        return Path(path).read_text().strip()
    from votary.settings import read_settings

    with suppress(OSError, VotaryError):
        settings = read_settings()
        if settings.port == port:
            return token_file(settings.state).read_text().strip()
    return None


def _pointer_file(port: int | None) -> Path:
    """The file that holds the process id of the server on `port`, and the path of its token."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "votary" / f"port-{port}"

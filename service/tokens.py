"""The admin token: the configured one, or else one made at first start in the state folder."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from service.settings import Settings


def token_file(state: Path) -> Path:
    return state / "admin-token"


def admin_token(settings: "Settings") -> str:
    if settings.admin_token:
        return settings.admin_token
    path = token_file(settings.state)
    if not path.exists():
        settings.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The draft is readable by its owner only, and linking it lets exactly one worker win, whole.
        with tempfile.NamedTemporaryFile("w", dir=settings.state) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return path.read_text().strip()

"""What all of `Client`'s methods share: the connection, probes and typed replies.

Reply types are written `votary.replies.X`, which imports pydantic only when a reply is first read.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import votary
from ensembles.errors import VotaryError
from votary.client.connection import Connection, Progress, ReplyError

if TYPE_CHECKING:
    from pydantic import BaseModel

Reply = TypeVar("Reply", bound="BaseModel")

_NOT_THERE = ("unreachable", "timeout", "unknown_ensemble", "unknown_version")


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float | None = 60,
        retries: int = 5,
        progress: Progress | None = None,
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise VotaryError(f"`timeout` is a positive number or None, not {timeout}.", code="bad_setting")
        self._connection = Connection(url, token, timeout, retries, progress or (lambda _: None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._connection.url!r})"

    def close(self) -> None:
        """Close the connections."""
        self._connection.close()

    def _probe(self, path: str, *, as_text: bool = False) -> bool:
        try:
            (self._connection.text if as_text else self._connection.call)("GET", path, repeatable=False)
        except VotaryError as error:
            if error.code in _NOT_THERE or getattr(error, "status", None) == 503:
                return False
            raise
        return True

    def _get(self, kind: type[Reply], path: str, **params: Any) -> Reply:
        return self._typed(kind, self._connection.call("GET", path, params=params))

    def _typed(self, kind: type[Reply], reply: Any) -> Reply:
        from pydantic import ValidationError

        try:
            return kind.model_validate(reply)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise ReplyError(
                f"{self._connection.url} answered, but not as Votary {votary.__version__} does: "
                f"see `{field}`. Check the URL, and install the server's release of Votary here.",
                200,
                {"code": "bad_reply"},
            ) from None


def check_known(options: Mapping[str, Any], kind: type) -> None:
    """Python does not check `**options`, and a misspelt `dry_run` would make a real change."""
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"There is no option {min(unknown)!r}. Use {', '.join(kind.__annotations__)}.")

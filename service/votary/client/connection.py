"""HTTP for the client: the address and token, timeouts, retries, streamed progress and errors.

Whatever goes wrong, in the network or on the server, is raised as a VotaryError.
"""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from ensembles.atomic_output import atomic_output
from ensembles.errors import VotaryError, quoted
from votary.tokens import local_token

Progress = Callable[[str], object]
Read = TypeVar("Read")

DEFAULT_URL = "http://127.0.0.1:8000"
LOOPBACK = ("127.0.0.1", "localhost", "::1", "0.0.0.0")
NDJSON = "application/x-ndjson"
CONNECT_SECONDS = 10
STEP_SECONDS = 30  # a server repeats the step of a long change every 10 seconds
LONGEST_PAUSE = 60  # a longer Retry-After is not waited for


class ReplyError(VotaryError):
    """The server refused a call, or failed. `status` is the HTTP status, and `body` the whole JSON reply."""

    def __init__(self, message: str, status: int = 0, body: Mapping[str, Any] = {}) -> None:
        super().__init__(message, **{key: body.get(key) for key in ("code", "row", "column", "member")})
        self.status, self.body = status, dict(body)


def ensemble_path(name: str, *parts: str) -> str:
    if "/" in name:  # The server would take it for another route.
        raise VotaryError(
            f"{quoted(name)} is a path. Give the ensemble's name, as `votary list` shows it.",
            code="unknown_ensemble",
        )
    return route_path("/v1/ensembles", name, *parts)


def route_path(prefix: str, *parts: str) -> str:
    if "" in parts:  # the path would name another route
        raise VotaryError("A name or an id is empty.", code="bad_request")
    # Dots are escaped too, or ".." would name another route.
    return "/".join([prefix, *(quote(part, safe="").replace(".", "%2E") for part in parts)])


class Connection:
    def __init__(
        self, url: str | None, token: str | None, timeout: float | None, retries: int, progress: Progress
    ) -> None:
        # An empty argument, as from an unset variable, must not reach another server or use a stronger token.
        address = _address(os.environ.get("VOTARY_URL") or DEFAULT_URL if url is None else url)
        local = address.host in LOOPBACK
        if token is None:
            token = os.environ.get("VOTARY_ADMIN_TOKEN") or (local_token(address.port) if local else None)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self.progress = progress
        self._timeout, self._retries = timeout, retries
        self._http = httpx.Client(
            base_url=address,
            headers={b"authorization": f"Bearer {token.strip()}".encode()} if token else {},
            trust_env=not local,  # never send a local server's token through a proxy
            verify=address.scheme
            == "https",  # plain HTTP has no use for certificates, which are slow to load
        )

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, **request: Any) -> Any:
        """The JSON that a route answers."""
        return self.send(method, path, self._json, **request)

    def text(self, method: str, path: str, **request: Any) -> str:
        """The text that a route answers."""
        return self.send(method, path, lambda reply: reply.read().decode(errors="replace"), **request)

    def send(
        self,
        method: str,
        path: str,
        read: Callable[[httpx.Response], Read],
        *,
        repeatable: bool | None = None,
        steps: bool = False,
        params: Mapping[str, Any] = {},
        headers: Mapping[str, str] = {},
        **body: Any,
    ) -> Read:
        """What `read` makes of a successful reply. `body` is httpx's `content` or `files`.

        A `repeatable` request, by default a GET or a HEAD, is sent again after a 503. With `steps`, the
        server is asked to report its progress. Parameters that are None are left out.
        """
        repeatable = method in ("GET", "HEAD") if repeatable is None else repeatable
        seconds = self._timeout and max(self._timeout, STEP_SECONDS if steps else 0)
        request: dict[str, Any] = body | {
            "params": {key: value for key, value in params.items() if value is not None},
            "headers": {"accept": f"application/json, {NDJSON}" if steps else "application/json", **headers},
            "timeout": httpx.Timeout(seconds, connect=min(seconds or math.inf, CONNECT_SECONDS)),
        }
        attempts = count(1)
        while True:
            with (
                self._reporting_network_errors(repeatable, seconds),
                self._http.stream(method, path, **request) as reply,
            ):
                try:
                    if not reply.is_success:
                        raise self._refusal(reply.status_code, _parsed(reply.read()))
                    return read(reply)
                except ReplyError as error:
                    pause = _pause(reply.headers.get("retry-after", ""))
                    worthwhile = next(attempts) <= self._retries and pause <= LONGEST_PAUSE
                    if not (error.status == 503 and repeatable and worthwhile):
                        raise
            self.progress("Waiting for the server")
            time.sleep(pause)

    def download(self, path: str, target: Path) -> None:
        """Write a route's reply to a file, which appears whole or not at all."""

        def write(reply: httpx.Response) -> None:
            if reply.headers.get("content-type") != "application/zip":
                raise self.not_votary(reply.status_code)
            with atomic_output(target) as file:
                for chunk in reply.iter_bytes(1 << 20):
                    file.write(chunk)
                    self.progress(f"Downloading {target.name}: {reply.num_bytes_downloaded / 1e6:.1f} MB")

        self.send("GET", path, write)

    def not_votary(self, status: int) -> ReplyError:
        return ReplyError(
            f"{self.url} answered {status} {httpx.codes.get_reason_phrase(status)}, and not as Votary does. "
            "Check the URL, and the limits of any proxy in between.",
            status,
            {"code": "bad_reply"},
        )

    def _json(self, reply: httpx.Response) -> Any:
        """In a streamed reply, the status and the body come last, after the steps."""
        if not reply.headers.get("content-type", "").startswith(NDJSON):
            if (body := _parsed(reply.read())) is None:
                raise self.not_votary(reply.status_code)
            return body
        for line in map(_parsed, reply.iter_lines()):
            match line:
                case {"status": 200, "body": body}:
                    return body
                case {"status": int(status), "body": body}:
                    raise self._refusal(status, body)
                case {"step": str(step)}:
                    self.progress(step)
        raise httpx.ReadError("the reply ended early")

    def _refusal(self, status: int, body: Any) -> ReplyError:
        if isinstance(body, dict) and "error" in body:
            return ReplyError(str(body["error"]), status, body)
        return self.not_votary(status)

    @contextmanager
    def _reporting_network_errors(self, repeatable: bool, seconds: float | None) -> Iterator[None]:
        doubt = "" if repeatable else " A change may still have been made: `votary versions` tells."
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise VotaryError(
                f"No server answers at {self.url} ({error}). Start one with `votary serve`, or give its URL.",
                code="unreachable",
            ) from None
        except httpx.TimeoutException:
            raise VotaryError(
                f"{self.url} was silent for {seconds:g} seconds.{doubt}", code="timeout"
            ) from None
        except httpx.LocalProtocolError:  # its message would show the token
            raise VotaryError(
                "The token has a character that no header allows.", code="bad_setting"
            ) from None
        except httpx.InvalidURL as error:
            raise VotaryError(f"The request cannot be sent: {error}.", code="bad_request") from None
        except httpx.HTTPError as error:
            raise VotaryError(
                f"The connection to {self.url} broke ({error}).{doubt}", code="unreachable"
            ) from None


def _parsed(content: bytes | str) -> Any:
    try:
        return json.loads(content)
    except ValueError:
        return None


def _pause(retry_after: str) -> float:
    """The seconds that a Retry-After header asks for. It holds a number or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 1


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
        if address.scheme in ("http", "https") and address.host:
            return address
    except httpx.InvalidURL:
        pass
    raise VotaryError(f"{quoted(url)} is not a server's address, like {DEFAULT_URL}.", code="bad_setting")

"""A client for a running server, on which the commands are built. An error reply raises VotaryError."""

import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import quote

import httpx

from ensembles.errors import VotaryError, quoted
from ensembles.files import digest_of, with_names, write_archive
from votary.tokens import local_token

Json = dict[str, Any]

DEFAULT_URL = "http://127.0.0.1:8000"
LOOPBACK = ("127.0.0.1", "localhost", "::1", "0.0.0.0")


def ensemble_path(name: str, *parts: str) -> str:
    # Dots are escaped too, or ".." would name another route.
    return "/v1/ensembles/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in (name, *parts))


class Client:
    """`url` and `token` default to VOTARY_URL and VOTARY_ADMIN_TOKEN, or a local server's own token."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        progress: Callable[[str], object] | None = None,
    ) -> None:
        address = _address(url or os.environ.get("VOTARY_URL") or DEFAULT_URL)
        local = address.host in LOOPBACK
        token = (
            token or os.environ.get("VOTARY_ADMIN_TOKEN") or (local_token(address.port) if local else None)
        )
        self._progress = progress or (lambda _: None)
        self._file_names: dict[str, str] = {}
        self._http = httpx.Client(
            base_url=address,
            headers={b"authorization": f"Bearer {token.strip()}".encode()} if token else {},
            timeout=httpx.Timeout(900, connect=10),
            trust_env=not local,  # never send a local server's token through a proxy
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def call(self, method: str, path: str, *, headers: Mapping[str, str] = {}, **request: Any) -> Any:
        """The JSON that a route answers. The other arguments are those of httpx."""
        headers = {"accept": "application/json, application/x-ndjson", **headers}
        with (
            self._reporting_network_errors(),
            self._http.stream(method, path, headers=headers, **request) as reply,
        ):
            status, body = self._read(reply)
        if status < 300 and body is not None:
            return body
        if isinstance(body, dict) and "error" in body:
            raise VotaryError(with_names(str(body["error"]), self._file_names), code=body.get("code"))
        raise VotaryError(
            f"{self._url} answered {status} {reply.reason_phrase}, and not as Votary does. "
            "Check --url, and the limits of any proxy in between.",
            code="bad_reply",
        )

    def ensembles(self) -> Any:
        return self.call("GET", "/v1/ensembles")

    def versions(self, name: str) -> Any:
        return self.call("GET", ensemble_path(name, "versions"))

    def upload(self, path: Path) -> str:
        """Upload this file or folder unless the server has it, and return its digest."""
        self._progress(f"Reading {path.name}")
        digest = digest_of(path)
        with self._reporting_network_errors():
            status = self._http.head(f"/v1/files/{digest}").status_code
        if status in (401, 403):
            # An empty POST gets the error's message. A HEAD has none, and a refused upload may be cut off.
            self.call("POST", "/v1/files")
        if status != 200:
            with _opened(path) as file:
                size = os.fstat(file.fileno()).st_size
                if not size:
                    raise VotaryError(f"{path} is empty. Save it again.", code="bad_file")
                headers = {"content-length": str(size), "content-type": "application/octet-stream"}
                chunks = self._chunks(file, path.name, size)
                sent = self.call("POST", "/v1/files", content=chunks, headers=headers)
            if sent["file"] != digest:
                raise VotaryError(f"{path} changed while it was uploaded. Try again.", code="bad_file")
        self._file_names[digest] = path.name
        return digest

    def upload_definition(self, path: Path) -> Json:
        """Upload the files of a definition, and return it with their digests."""
        from ensembles.definition.yaml_file import read_definition

        definition = read_definition(path)
        digests = {file: self.upload(Path(file)) for file in definition.files()}
        return definition.map_files(digests.__getitem__).to_json()

    def change(
        self,
        method: str,
        path: str,
        *,
        allow: Collection[str] = (),
        dry_run: bool = False,
        if_match: int | None = None,
        **request: Any,
    ) -> Any:
        """Call a route that changes an ensemble, and return its outcome."""
        headers = {} if if_match is None else {"if-match": f'"{if_match}"'}
        return self.call(
            method, path, params={"allow": list(allow), "dry_run": dry_run}, headers=headers, **request
        )

    @property
    def _url(self) -> str:
        return str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")

    def _chunks(self, file: IO[bytes], name: str, size: int) -> Iterator[bytes]:
        while chunk := file.read(min(1 << 20, size - file.tell())):
            yield chunk
            self._progress(f"Uploading {name}: {file.tell() / size:.0%} of {size / 1e6:.1f} MB")

    def _read(self, reply: httpx.Response) -> tuple[int, Any]:
        """The status and the JSON body. In a streamed reply they come last, after the steps."""
        if reply.headers.get("content-type", "").startswith("application/x-ndjson"):
            for line in map(json.loads, reply.iter_lines()):
                if "status" in line:
                    return line["status"], line["body"]
                self._progress(line["step"])
            raise httpx.ReadError("the reply ended early")
        try:
            return reply.status_code, json.loads(reply.read())
        except ValueError:
            return reply.status_code, None

    @contextmanager
    def _reporting_network_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise VotaryError(
                f"No server answers at {self._url} ({error}). Start one with `votary serve`, or give --url.",
                code="unreachable",
            ) from None
        except httpx.LocalProtocolError:  # its message would show the token
            raise VotaryError(
                "The token has a character that no header allows.", code="bad_setting"
            ) from None
        except httpx.HTTPError as error:
            raise VotaryError(
                f"The connection to {self._url} broke ({error}). A change may still have been made: "
                "`votary versions` tells.",
                code="unreachable",
            ) from None


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
        if address.scheme in ("http", "https") and address.host:
            return address
    except httpx.InvalidURL:
        pass
    raise VotaryError(f"{quoted(url)} is not a server's address, like {DEFAULT_URL}.", code="bad_setting")


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() if path.is_dir() else path.open("rb") as file:
        if path.is_dir():
            write_archive(path, file)
            file.seek(0)
        yield file

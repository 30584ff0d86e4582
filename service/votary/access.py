"""Authentication. Every route depends on `ADMIN` or `CALLER`, except for the few that are always open.

Changes, history and reports need the admin token. Predictions, feedback and metadata need a key or the
admin token, unless the server is public, or listens on loopback and has no keys. In that last case any
program on the machine may call, but not on behalf of somebody else: `Origin` reveals a web page's cross-site
request, `Host` reveals DNS rebinding, and `FORWARDING_HEADERS` reveal a proxy.
"""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from votary.errors import ForbiddenError, UnauthorizedError
from votary.settings import Settings, is_loopback
from votary.tokens import admin_token

Headers = Mapping[bytes, bytes]

# Proxies, tunnels and service meshes add at least one of these. What they say does not matter.
FORWARDING_HEADERS = frozenset(
    b"""forwarded via x-forwarded x-forwarded-for x-forwarded-host x-forwarded-port x-forwarded-prefix
    x-forwarded-proto x-forwarded-scheme x-forwarded-server x-original-forwarded-for x-real-ip x-client-ip
    x-envoy-external-address x-envoy-internal cf-connecting-ip fastly-client-ip true-client-ip""".split()
)


class Access:
    def __init__(self, settings: Settings) -> None:
        # Tokens are compared by their hashes, which defeats timing attacks.
        self._admin = _hash(admin_token(settings).encode())
        self._trusted = {self._admin, *(_hash(key.encode()) for key in settings.feedback_keys)}
        self._tokens = {*self._trusted, *(_hash(key.encode()) for key in settings.api_keys)}
        self._public = settings.public
        self._open_locally = settings.local_only

    def is_admin(self, headers: Headers) -> bool:
        return _bearer(headers) == self._admin

    def is_trusted(self, headers: Headers) -> bool:
        """Whether this caller's feedback is trusted, so that no other caller's can replace it."""
        return _bearer(headers) in self._trusted or (self._open_locally and _is_local(headers))

    def check_admin(self, headers: Headers) -> None:
        if self.is_admin(headers):
            return
        if _bearer(headers) in self._tokens:
            raise ForbiddenError("This call needs the admin token; an API key is not enough.")
        raise UnauthorizedError(
            "This call needs the admin token, as `Authorization: Bearer TOKEN`. It is VOTARY_ADMIN_TOKEN, "
            "or else the file admin-token in the server's state folder."
        )

    def check_caller(self, headers: Headers) -> None:
        if self._public or (self._open_locally and _is_local(headers)):
            return
        if _bearer(headers) in self._tokens:
            return
        reason = (
            "This call comes through a proxy, from a web page or under another host name, so it"
            if self._open_locally
            else "This call"
        )
        raise UnauthorizedError(
            f"{reason} needs one of VOTARY_API_KEYS or the admin token, as `Authorization: Bearer TOKEN`."
        )


def _hash(token: bytes) -> bytes:
    return hashlib.blake2s(token.strip()).digest()


def _bearer(headers: Headers) -> bytes | None:
    """The hash of the request's token, if it has one."""
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return _hash(token) if scheme.lower() == b"bearer" and token.strip() else None


def _is_local(headers: Headers) -> bool:
    """Whether a request is straight from a program on this machine, or from one of the server's own pages."""
    direct = FORWARDING_HEADERS.isdisjoint(headers)
    return direct and _names_loopback(headers.get(b"host"), headers.get(b"origin"))


@lru_cache(maxsize=64)
def _names_loopback(host: bytes | None, origin: bytes | None) -> bool:
    if host is None:
        return origin is None
    name = host[1:].partition(b"]")[0] if host.startswith(b"[") else host.partition(b":")[0]
    return is_loopback(name.decode("latin-1")) and origin in (None, b"http://" + host)


# This only declares the scheme in OpenAPI. `Access` reads the header itself.
_Scheme = Annotated[
    object,
    Depends(HTTPBearer(scheme_name="token", description="An API key or the admin token.", auto_error=False)),
]


async def admin(request: Request, _: _Scheme) -> None:
    request.app.state.worker.access.check_admin(dict(request.headers.raw))


async def caller(request: Request, _: _Scheme) -> None:
    request.app.state.worker.access.check_caller(dict(request.headers.raw))


ADMIN = Depends(admin)
CALLER = Depends(caller)

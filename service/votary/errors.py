"""The service's errors, and the one place where any error gets its HTTP status and its JSON body."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ensembles.errors import LimitError, MemberError, VotaryError

log = logging.getLogger(__name__)

FULL_DISK_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


class BadRequestError(VotaryError):
    """The request cannot be read at all."""


class UnauthorizedError(VotaryError):
    """The request has no token, or an unknown one."""


class ForbiddenError(VotaryError):
    """The token is valid, but does not allow this call."""


class NotFoundError(VotaryError):
    """No such ensemble, version, member or experiment."""


class SlowClientError(VotaryError):
    """The client stopped sending its request."""


class ConflictError(VotaryError):
    """The ensemble's current state, such as a running experiment, forbids this change."""


class PreconditionError(VotaryError):
    """`If-Match` names a version that is not the live one."""


class MediaTypeError(VotaryError):
    """The body is of a type or an encoding that the route does not read."""


class QuotaError(VotaryError):
    """Callers have stored all that they may, until some of it expires."""


class InternalError(VotaryError):
    """A bug in the server. Its cause goes to the log, never to the caller."""


class UnavailableError(VotaryError):
    """The server is overloaded or its store is down. The same request may succeed in a moment."""


class DeadlineError(MemberError):
    """A native member did not answer in time."""

    code = "deadline"


class DiskFullError(VotaryError):
    """A write to a file or to the database failed for lack of space."""

    code = "disk_full"

    def __init__(self) -> None:
        super().__init__("The server's disk is full, so nothing was changed. Free some space and try again.")


# The HTTP status of each class, and the code for an error that was raised without one.
KINDS: dict[type[VotaryError], tuple[int, str]] = {
    BadRequestError: (400, "bad_request"),
    UnauthorizedError: (401, "unauthorized"),
    ForbiddenError: (403, "forbidden"),
    NotFoundError: (404, "not_found"),
    SlowClientError: (408, "slow_client"),
    ConflictError: (409, "conflict"),
    PreconditionError: (412, "precondition_failed"),
    LimitError: (413, "too_large"),
    MediaTypeError: (415, "unsupported_media_type"),
    VotaryError: (422, "invalid"),
    QuotaError: (429, "over_quota"),
    InternalError: (500, "internal"),
    MemberError: (502, MemberError.code),
    UnavailableError: (503, "unavailable"),
    DeadlineError: (504, DeadlineError.code),
    DiskFullError: (507, DiskFullError.code),
}
HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def describe_error(error: BaseException) -> tuple[int, dict[str, Any]]:
    """The status and body that answer an error. An unexpected one is logged with its traceback."""
    if isinstance(error, OSError) and is_disk_full(error):
        error = DiskFullError()
    if not isinstance(error, VotaryError):
        log.error("A request failed unexpectedly", exc_info=error)
        error = InternalError("The server failed on this request. Its log has the cause.")
    status, code = next(KINDS[kind] for kind in type(error).__mro__ if kind in KINDS)
    body = error.to_json()
    return status, body | {"code": code} if error.code == VotaryError.code else body


def is_disk_full(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, is a write that failed for lack of space."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in FULL_DISK_ERRNOS:
            return True
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def reporting_full_disk() -> Iterator[None]:
    """Raise DiskFullError in place of the OSError that a full disk causes."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise DiskFullError from error
        raise

"""The service's errors, and the one place where any error gets its HTTP status and its JSON body."""

import errno
import logging
from typing import Any

from ensembles.errors import LimitError, VotaryError

log = logging.getLogger(__name__)


class BadRequestError(VotaryError):
    """The request cannot be read at all."""


class UnauthorizedError(VotaryError):
    """No token came, or an unknown one."""


class ForbiddenError(VotaryError):
    """The caller is known and may not do this."""


class NotFoundError(VotaryError):
    """No such ensemble, version, member or experiment."""


class SlowClientError(VotaryError):
    """The client stopped sending its request."""


class ConflictError(VotaryError):
    """The present state forbids this change."""


class PreconditionError(VotaryError):
    """`If-Match` names a version that is no longer live."""


class MediaTypeError(VotaryError):
    """The body is of a type or an encoding that the route does not read."""


class InternalError(VotaryError):
    """A fault of ours. Its cause goes to the log, never to the caller."""


class UnavailableError(VotaryError):
    """The server is overloaded or its store is away; the same request may work in a moment."""


class DeadlineError(VotaryError):
    """A native member did not answer in time."""


class StorageFullError(VotaryError):
    """There is no room left to write."""


# For each class: its status, and the code of an error that names none.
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
    InternalError: (500, "internal"),
    UnavailableError: (503, "unavailable"),
    DeadlineError: (504, "deadline"),
    StorageFullError: (507, "storage_full"),
}
HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def describe_error(error: BaseException) -> tuple[int, dict[str, Any]]:
    """The status and body that answer an error. An unexpected one is logged with its traceback."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        error = StorageFullError("The server's disk is full. Free some space and try again.")
    if not isinstance(error, VotaryError):
        log.error("A request failed unexpectedly", exc_info=error)
        error = InternalError("The server failed on this request. Its log has the cause.")
    status, code = next(KINDS[kind] for kind in type(error).__mro__ if kind in KINDS)
    body = error.to_json()
    return status, body | {"code": code} if error.code == VotaryError.code else body

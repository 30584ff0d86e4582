"""A full disk, told from other faults and worded once."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from votary.errors import StorageFullError

NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


def lacks_room(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, is a write that found no room."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            return True
        error = error.__cause__ or error.__context__
    return False


def disk_full() -> StorageFullError:
    return StorageFullError(
        "The server's disk is full, so nothing was changed. Free some space and try again.", code="disk_full"
    )


@contextmanager
def needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if lacks_room(error):
            raise disk_full() from error
        raise

"""Temporary storage for one request's answers, from when they are scored until the client has read them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from tempfile import SpooledTemporaryFile

IN_MEMORY = 4 * 2**20  # bytes; a spool that grows past this moves to a temporary file

Place = tuple[int, int]  # an offset and a size


class Spool:
    """Any thread may use it. Its file has no name, so a worker that is killed leaves nothing behind."""

    def __init__(self, check_room: Callable[[int, int], None]) -> None:
        """`check_room` gets the spool's size and what is about to be added, and raises to refuse that."""
        self.size = 0
        self._check_room = check_room
        self._file = SpooledTemporaryFile(IN_MEMORY, prefix="votary-")  # noqa: SIM115
        self._lock = threading.Lock()

    def put(self, data: bytes) -> Place:
        with self._lock:
            self._check_room(self.size, len(data))
            offset = self._file.seek(self.size)
            self._file.write(data)
            self._file.flush()  # so that a full disk fails this call, and not a later read
            self.size += len(data)
        return offset, len(data)

    def get(self, place: Place) -> bytes:
        with self._lock:
            self._file.seek(place[0])
            return self._file.read(place[1])

    def close(self) -> None:
        with self._lock, suppress(OSError):  # a write that failed is tried again, and fails again
            self.size = 0
            self._file.close()

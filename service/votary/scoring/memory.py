"""Backpressure by memory: a budget for the bytes that request bodies and unsent replies hold together."""

from votary.errors import UnavailableError
from votary.settings import Settings

SMALL = 64 * 1024  # a body up to this size is never refused for lack of memory


class MemoryBudget:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.held = 0  # bytes of bodies
        self.unsent = 0  # bytes of replies

    def check_room(self, wanted: int, own: int) -> None:
        """Refuse a request that holds `own` bytes and wants more. Alone, any allowed size gets in."""
        if self.held > own and self.held + wanted > self.settings.max_queue_bytes:
            raise _busy()

    def check_replies(self) -> None:
        """Refuse to make another large reply while too many wait to be read."""
        if self.unsent > self.settings.max_queue_bytes:
            raise _busy()


def _busy() -> UnavailableError:
    return UnavailableError(
        "The server is busy with large requests. Try again in a moment.", code="overloaded"
    )

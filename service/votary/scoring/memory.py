"""Backpressure by memory: one budget for the bytes of all request bodies, and one for unsent replies."""

from votary.errors import UnavailableError
from votary.settings import Settings

SMALL_BODY = 64 * 1024  # a body up to this size is never refused for lack of memory


class MemoryBudget:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.held = 0  # bytes of request bodies
        self.unsent = 0  # bytes of replies that clients have yet to read

    def check_room(self, wanted: int, own: int) -> None:
        """Raise if a request that holds `own` bytes cannot have `wanted` more.

        A request that is alone is never refused, so a body of the largest allowed size can always get in.
        """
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

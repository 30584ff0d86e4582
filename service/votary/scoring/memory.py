"""Backpressure by space: budgets for the bytes of request bodies, of unsent replies, and of spools."""

import threading
from weakref import WeakSet

from ensembles.errors import LimitError
from votary.errors import UnavailableError
from votary.scoring.spool import Spool
from votary.settings import MIB, Settings

SMALL_BODY = 64 * 1024  # a body up to this size is never refused for lack of memory
SMALL_REPLY_CELLS = 4096  # nor is a reply with up to this many values
REPLY_BYTES = 8 * MIB  # about the most memory that one reply holds, since a larger one is streamed


class MemoryBudget:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.held = 0  # bytes of request bodies
        self.unsent = 0  # bytes of replies that clients have yet to read, at most REPLY_BYTES for each
        self._spools: WeakSet[Spool] = WeakSet()
        self._spools_lock = threading.Lock()

    def check_room(self, wanted: int, own: int) -> None:
        """Raise if a request that holds `own` bytes cannot have `wanted` more.

        A request that is alone is never refused, so a body of the largest allowed size can always get in.
        """
        if self.held > own and self.held + wanted > self.settings.max_queue_bytes:
            raise _busy()

    def check_replies(self, cells: int) -> None:
        """Refuse to make another large reply while too many wait to be read. One is never too many."""
        if cells > SMALL_REPLY_CELLS and self.unsent > max(self.settings.max_queue_bytes, REPLY_BYTES):
            raise _busy()

    def new_spool(self) -> Spool:
        spool = Spool(self._check_spools)
        with self._spools_lock:
            self._spools.add(spool)
        return spool

    @property
    def spooled(self) -> int:
        """The bytes in all open spools."""
        with self._spools_lock:
            return sum(spool.size for spool in self._spools)

    def _check_spools(self, size: int, more: int) -> None:
        """One request may have half of the space, so that its download never shuts out the next request."""
        if size + more > (limit := self.settings.max_spool // 2):
            raise LimitError(
                f"The answers to these rows take over {limit:,} bytes. "
                "Send fewer at a time, or raise VOTARY_MAX_SPOOL."
            )
        if self.spooled + more > self.settings.max_spool:
            raise _busy()


def _busy() -> UnavailableError:
    return UnavailableError(
        "The server is busy with large requests. Try again in a moment.", code="overloaded"
    )

"""Ignores the warnings of one thread, and leaves those of every other thread as they are.

Before Python 3.14 a process has a single list of warning filters, so `warnings.catch_warnings` would silence
all threads. Instead, the list is headed by a filter that matches only on the threads which asked for it.

The libraries call `catch_warnings` themselves, which is not thread-safe: two such calls that overlap can
leave the wrong list behind, or empty one. So the libraries only ever see a stand-in for the host program's
list, and the last thread to leave puts the real one back.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, SupportsIndex

from ensembles.threads import hold_across_forks


class _ThisThread(threading.local):
    ignoring = 0  # how many blocks this thread has open


_thread = _ThisThread()


class _MatchesOnIgnoringThreads(type):
    # This is `lambda category: _thread.ignoring` without a Python frame. A frame could yield the GIL while
    # the interpreter walks the list of filters, to which it holds no reference of its own.
    __subclasscheck__ = staticmethod(partial(getattr, _thread, "ignoring"))


class _AnyWarningOnIgnoringThreads(Warning, metaclass=_MatchesOnIgnoringThreads):
    """The thread is tested by the category, since scikit-learn rebuilds filters from their patterns' text."""


_IGNORE = ("ignore", None, _AnyWarningOnIgnoringThreads, None, 0)


# `catch_warnings(record=True)` replaces these too. If it leaves them replaced, no warning is shown again.
_RECORDER = "_showwarnmsg_impl"
_DISPLAY = ("showwarning", _RECORDER)


def _without_ignore(filters: list[Any]) -> list[Any]:
    return [item for item in filters if item != _IGNORE]


class _Scratch(list[Any]):
    """Filters that are discarded in the end, as is each copy that an ignoring thread makes of them."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        # `catch_warnings` makes its copy by slicing.
        return _Scratch(found) if isinstance(index, slice) and _thread.ignoring else found

    def __reduce__(self) -> tuple[Any, ...]:
        # scikit-learn sends the filters to its worker processes, which should not have to import Votary.
        return list, (_without_ignore(self),)


class _StandIn(_Scratch):
    """The host's filters behind `_IGNORE`. A filter that one of the host's threads adds is passed on."""

    def __init__(self, host: Any) -> None:
        super().__init__([_IGNORE, *host])
        self.host = host
        self._display = {name: getattr(warnings, name) for name in _DISPLAY}

    def insert(self, index: SupportsIndex, item: Any) -> None:
        super().insert(index, item)
        if not _thread.ignoring:
            self.host[:] = [item, *(other for other in self.host if other != item)]

    def append(self, item: Any) -> None:
        super().append(item)
        if not _thread.ignoring and item not in self.host:
            self.host.append(item)

    def retire(self) -> None:
        # Any other list is there because the host entered or left a `catch_warnings` block of its own.
        current: Any = warnings.filters
        if current is self or type(current) is _Scratch:
            warnings.filters = self.host
            if getattr(warnings, _RECORDER) is not self._display[_RECORDER]:
                vars(warnings).update(self._display)
        else:
            current[:] = _without_ignore(current)
        # When such a block ends, it may reinstall this list.
        self[:], self.host = self.host, []


_lock = threading.Lock()
_stand_in = _StandIn([])
_open_blocks = 0


@contextmanager
def ignoring_warnings() -> Iterator[None]:
    """Ignore every warning that the calling thread issues inside this block, even under `-W error`."""
    global _stand_in, _open_blocks
    _thread.ignoring += 1
    with _lock:
        current: Any = warnings.filters
        if not _open_blocks:
            warnings.filters = _stand_in = _StandIn(current)
        elif next(iter(current), None) != _IGNORE:
            current[:] = [_IGNORE, *_without_ignore(current)]
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _stand_in.retire()
        _thread.ignoring -= 1


def _close_other_threads_blocks() -> None:
    global _open_blocks
    if _open_blocks and not _thread.ignoring:
        _stand_in.retire()
    _open_blocks = _thread.ignoring


hold_across_forks(_lock, _close_other_threads_blocks)

"""Gives a version stand-ins for its native members, wherever in it they are, and keeps their pools."""

import math
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ensembles.data.table import Table
from ensembles.errors import MemberError
from ensembles.members.member import Loading, Member, Output
from ensembles.members.native import NativeMember
from ensembles.stored_parts import replace_parts
from votary.errors import DeadlineError
from votary.isolation.failures import MemberFailures
from votary.isolation.fork_server import ForkServer
from votary.isolation.pool import MemberPool
from votary.settings import Settings

if TYPE_CHECKING:
    from ensembles.ensemble import Ensemble

SHORT_TIMEOUT = 0.1  # the part of the timeout that a divisible batch gets, unless the member is that slow
STALL = 0.2  # the part of the timeout, or of the longest wait in a queue, after which a call has stalled

# Whether the batch that is being scored is divisible, and whether its failures are reported.
_batch: ContextVar[tuple[bool, bool]] = ContextVar("batch", default=(False, True))


@contextmanager
def divisible_batch(*, reported: bool) -> Iterator[None]:
    """The block scores rows that the caller will try again in halves, so a member that hangs is ended early.

    `reported` is whether a failure is logged and counted.
    """
    token = _batch.set((True, reported))
    try:
        yield
    finally:
        _batch.reset(token)


@dataclass
class _LastCall:
    rows: int = 1
    seconds: float = 0  # in the member's process, without any wait for one

    def allowance(self, rows: int) -> float:
        """Twice the time that this many rows would take at the same pace."""
        return 2 * self.seconds * rows / self.rows


@dataclass(frozen=True, kw_only=True, eq=False)
class StandIn(Member):
    """Stands in for a native member, which runs in a pool's process."""

    pool: MemberPool
    timeout: float
    name: str  # of the ensemble's member that this is, or is inside
    last: _LastCall = field(default_factory=_LastCall)

    def warm(self, loading: Loading) -> None:
        self.pool.warm()

    def call(self, table: Table, timeout: float, stall_after: float = math.inf) -> Output:
        try:
            output, seconds = self.pool.run(self.key, table, timeout, stall_after)
        except MemberError as error:
            error.member = self.name
            raise
        self.last.rows, self.last.seconds = max(1, len(table)), seconds
        return output


@dataclass(frozen=True, kw_only=True, eq=False)
class IsolatedMember(StandIn):
    """A server's stand-in."""

    stall_after: float
    report: Callable[[MemberError], None]

    def run(self, table: Table, shared: dict[Any, Any]) -> Output:
        timeout, last = self.timeout, self.last
        divisible, reported = _batch.get()
        slow = last.allowance(max(len(table), last.rows))  # fewer rows may take just as long
        if divisible:
            timeout = min(timeout, max(SHORT_TIMEOUT * timeout, slow))
        try:
            return self.call(table, timeout, max(self.stall_after, slow))
        except MemberError as error:
            if reported:
                self.report(error)
            raise _for_callers(error) from None


def _for_callers(error: MemberError) -> MemberError:
    """The error without its cause, which may name a host or a path."""
    if isinstance(error, DeadlineError):
        message = f"{error.message} Try again, send fewer rows, or raise VOTARY_MEMBER_TIMEOUT."
        return DeadlineError(message, member=error.member)
    message = "failed, and no row is shown to be the cause. Try again; the server's log tells why."
    return MemberError(message, code=error.code, member=error.member)


class Isolation:
    """A worker's pools. Versions of an ensemble that have the same native members share one."""

    def __init__(self, loading: Loading, settings: Settings, shared: Path | None) -> None:
        self.failures = MemberFailures(shared)
        self._loading, self._settings = loading, settings
        self._forks = ForkServer()
        self._extras = threading.Semaphore(settings.extra_processes)
        self._lock = threading.Lock()
        self._pools: dict[tuple[str, frozenset[str]], MemberPool] = {}
        # The stand-ins of the versions that are still in memory, which show what pools are in use.
        self._users: WeakSet[IsolatedMember] = WeakSet()

    def isolate(self, name: str, number: int, ensemble: "Ensemble") -> tuple["Ensemble", MemberPool | None]:
        """This version, which is not yet warm, with a stand-in for each native member; and their pool."""
        if ensemble.compiled:
            return ensemble, None
        natives, settings = natives_of(ensemble), self._settings
        # A member that is built again after its code has changed keeps its key, but needs other processes.
        key = name, frozenset(f"{each.key} {each.kept and each.kept.versions}" for each in natives)
        report = partial(self.failures.report, name, number)
        stall_after = STALL * min(settings.member_timeout, settings.max_wait)

        def stand_in(called: str, member: NativeMember) -> IsolatedMember:
            isolated = IsolatedMember(
                **common_fields(member),
                pool=pool,
                timeout=settings.member_timeout,
                name=called,
                stall_after=stall_after if settings.extra_processes else math.inf,
                report=report,
            )
            self._users.add(isolated)
            return isolated

        with self._lock:
            if key not in self._pools:
                self._pools[key] = MemberPool(
                    natives,
                    self._loading,
                    lambda: nullcontext(self._loading.path),
                    self._forks,
                    self._extras,
                    settings,
                )
            pool = self._pools[key]
            return with_natives_replaced(ensemble, stand_in), pool

    def tend(self, serving: Collection[MemberPool | None]) -> None:
        """Keep the pools within their limits, and drop those that no version needs. Call it at intervals."""
        with self._lock:
            pools, used = self._pools.copy(), {member.pool for member in self._users}
            unused = {key: pool for key, pool in pools.items() if pool not in used}
            self._pools = {key: pool for key, pool in pools.items() if key not in unused or not pool.empty}
        for pool in unused.values():
            pool.close()
        for pool in pools.values():
            pool.tend(serving=pool in serving)
        self.failures.exchange()

    def close(self) -> None:
        """End every process. The calls that are under way fail."""
        self._forks.close()
        for pool in self._pools.copy().values():
            pool.close()


def common_fields(member: Member) -> dict[str, Any]:
    return {each.name: getattr(member, each.name) for each in fields(Member)}


def natives_of(ensemble: "Ensemble") -> dict[NativeMember, str]:
    """One native member for each key, with the name of the ensemble's member that it is, or is inside."""
    natives: dict[str, tuple[NativeMember, str]] = {}

    def note(called: str, member: NativeMember) -> NativeMember:
        natives.setdefault(member.key, (member, called))
        return member

    with_natives_replaced(ensemble, note)
    return dict(natives.values())


def with_natives_replaced(
    ensemble: "Ensemble", substitute: Callable[[str, NativeMember], Member]
) -> "Ensemble":
    """`substitute` also gets the name of the ensemble's member that each is, or is inside."""
    members = tuple(
        member if member.compiled else replace_parts(member, NativeMember, partial(substitute, called))
        for called, member in zip(ensemble.names, ensemble.members, strict=True)
    )
    combiner = replace_parts(ensemble.combiner, NativeMember, partial(substitute, "(combiner)"))
    return replace(ensemble, roster=replace(ensemble.roster, members=members), combiner=combiner)

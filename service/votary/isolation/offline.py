"""Isolates the native members of `votary predict`, on this machine or on a node of a Ray cluster.

A run has no caller who waits, so a member may be as slow as it likes over a batch. Rows on which it hangs or
crashes are tried again in halves, and the run ends only at a row on which it does so alone.
"""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

import numpy as np
import psutil

from ensembles import stored, threads
from ensembles.api import import_libraries
from ensembles.data.table import Table
from ensembles.ensemble import Ensemble
from ensembles.errors import InputError, MemberError
from ensembles.files import Files
from ensembles.members.member import Loading, Output
from ensembles.members.native import NativeMember
from votary.errors import DeadlineError
from votary.isolation.fork_server import ForkServer
from votary.isolation.members import SHORT_TIMEOUT, StandIn, common_fields, natives_of, with_natives_replaced
from votary.isolation.pool import TEND_SECONDS, MemberPool, is_lost_call
from votary.periodic import PeriodicTask
from votary.settings import Settings

LIMITS = {"member_timeout", "member_memory", "member_threads", "build_timeout"}
# A call's time predicts that of up to this many times its rows. It may be mostly a fixed cost, which scaled
# from one row to a whole batch would let a row hang for hours.
MAX_GROWTH = 4

# By the reference that a native member has to a file, what adds that file to a folder and gives its digest.
Copiers = Mapping[str, Callable[[Files], str]]


def member_limits(settings: Settings) -> dict[str, Any]:
    """The settings that apply to a run, of those that the user has set. None is a secret."""
    return {name: getattr(settings, name) for name in LIMITS & settings.model_fields_set}


@contextmanager
def early_forks(definition: Path) -> Iterator[ForkServer]:
    """A fork server for `isolated`. Enter the block before the build, which runs users' code.

    It shares the imports that the build needs too, which take longer than scoring a million rows does.
    """
    import_libraries(definition)
    with closing(ForkServer()) as forks:
        if hasattr(os, "fork"):
            forks.start_as_copy()
        yield forks


@contextmanager
def isolated(
    ensemble: Ensemble,
    loading: Loading,
    files: Copiers,
    limits: dict[str, Any],
    forks: ForkServer | None = None,
) -> Iterator[Ensemble]:
    """The ensemble, whose native members run in child processes until the block ends."""
    if ensemble.compiled or not hasattr(os, "fork"):  # Windows cannot fork.
        yield ensemble
        return

    @contextmanager
    def opener() -> Iterator[Callable[[str], Path]]:
        # Each process gets its own copies, so that none is left on disk if this one is killed later.
        with TemporaryDirectory(prefix="votary-") as folder:
            copies = Files(Path(folder))
            yield cache(lambda reference: copies.path(files[reference](copies)))

    settings = Settings.model_construct(**{"member_threads": _affordable_processes(), **limits})
    forks, extras = forks or ForkServer(), threading.Semaphore(settings.member_threads)
    natives = {_as_stored(member): name for member, name in natives_of(ensemble).items()}
    pool = MemberPool(natives, loading, opener, forks, extras, settings, logs=False)
    tender = PeriodicTask("Checking on members' processes", lambda: pool.tend(serving=True), TEND_SECONDS)
    with closing(pool), closing(forks), tender:
        pool.warm()
        yield with_natives_replaced(
            ensemble,
            lambda name, member: _Bisecting(
                **common_fields(member), pool=pool, timeout=settings.member_timeout, name=name
            ),
        )


def _as_stored(member: NativeMember) -> NativeMember:
    """A copy without what this process has opened or cached for it, which may not pickle."""
    with NamedTemporaryFile() as file:  # its memory map outlives it
        stored.write(member, file)
        file.flush()
        copy: NativeMember = stored.read(Path(file.name))
    return copy


def _affordable_processes() -> int:
    """One for each core, if half the free memory holds that many copies of this process and its models."""
    copies = psutil.virtual_memory().available // 2 // psutil.Process().memory_info().rss
    return max(1, min(threads.budget(), int(copies)))


@dataclass(frozen=True, kw_only=True, eq=False)
class _Bisecting(StandIn):
    def run(self, table: Table, shared: dict[Any, Any]) -> Output:
        parts = list(self._outputs(table, 0, self.timeout))
        if len(parts) == 1:
            return parts[0]
        values, votes = zip(*parts, strict=True)
        return Output(np.concatenate(values), None if votes[0] is None else np.concatenate(votes))

    def _outputs(self, table: Table, start: int, timeout: float) -> Iterator[Output]:
        """The outputs for consecutive parts of `table`, which begins at row `start`."""
        count = len(table)
        slow = self.last.allowance(min(count, MAX_GROWTH * self.last.rows))
        try:
            output = self.call(table, max(timeout, slow) if count > 1 else self.timeout)
        except InputError as error:
            raise error.shifted(start) from None
        except MemberError as error:
            if not count or not is_lost_call(error):
                raise
            if count == 1:
                raise _blame(error, start) from None
        else:
            yield output
            return
        middle = count // 2
        yield from self._outputs(table[:middle], start, SHORT_TIMEOUT * self.timeout)
        yield from self._outputs(table[middle:], start + middle, SHORT_TIMEOUT * self.timeout)


def _blame(error: MemberError, row: int) -> InputError:
    patience = ", raise VOTARY_MEMBER_TIMEOUT" if isinstance(error, DeadlineError) else ""
    message = (
        f"given this row alone, the member {error.message} Mend its code{patience} or leave the row out."
    )
    return InputError(message, code=error.code, row=row, member=error.member)

"""Checks a learned cascade on live rows. Its bound was shown on `data`, and can lapse when the rows shift.

A background thread runs the full vote on rows of the drift sample, and counts where the served answer
differs. Repeats, the window and the workers are handled as for drift.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from ensembles.errors import VotaryError
from ensembles.members.outputs import Outputs
from votary.isolation.members import divisible_batch
from votary.monitoring.sample import Drawn, joined, window
from votary.monitoring.significance import chance_of_excess
from votary.monitoring.snapshot import Block, Snapshot
from votary.periodic import PeriodicTask
from votary.registry import Version
from votary.replies import CascadeDrift

if TYPE_CHECKING:  # Importing it would load Numba before the server listens.
    from ensembles.combiners.cascade import Cascade

log = logging.getLogger(__name__)

BUSY = 0.02  # the share of the time that checking may take
NATIVE_SHARE = 0.05  # of the sampled rows, if a member is native: its calls may be paid for one by one
ALPHA = 0.01  # the chance of an alarm when the true share is right at the limit; it is usually well below


def limit_of(version: Version) -> float | None:
    """The `max_disagreement` of the version's combiner, if it has one."""
    limit: float | None = version.ensemble.description["combiner"].get("max_disagreement")
    return limit


class CascadeChecker:
    def __init__(self, on_checked: Callable[[Version, Block], None]) -> None:
        self.task = PeriodicTask("Checking cascades", self.check, 1)
        self._on_checked = on_checked
        self._waiting: dict[str, tuple[Version, Drawn]] = {}  # only the newest rows of each ensemble
        self._resting_until = 0.0
        self._random = np.random.default_rng()

    def offer(self, version: Version, drawn: Drawn) -> None:
        if limit_of(version):
            self._waiting[version.name] = version, drawn
            self.task.wake()

    def check(self) -> None:
        while self._waiting and (started := time.monotonic()) >= self._resting_until:
            version, drawn = self._waiting.pop(next(iter(self._waiting.copy())))
            try:
                if block := self._compare(version, drawn):
                    self._on_checked(version, block)
            except VotaryError as error:
                # The cascade may have spared a member a row that it refuses. No caller is affected.
                log.debug("The full vote failed (%s)", error.code, extra={"ensemble": version.name})
            self._resting_until = started + (time.monotonic() - started) / BUSY

    def _compare(self, version: Version, drawn: Drawn) -> Block | None:
        ensemble, cascade = version.ensemble, cast("Cascade", version.ensemble.combiner)
        rows = self._random.binomial(len(drawn.table), 1 if ensemble.compiled else NATIVE_SHARE)
        if not (rows := min(rows, max(1, int(BUSY * 1e9 / ensemble.cost)))):
            return None
        table, served = drawn.table[:rows], drawn.predictions[:rows]
        # A member that hangs is ended early, since requests need its process.
        with divisible_batch(reported=False):
            full = replace(ensemble, combiner=cascade.full_vote()).answer(table, Outputs(table)).predictions
        differing = int(((served != full) & (served >= 0) & (full >= 0)).sum())
        return Block(time.time(), [[differing]], drawn.hashes[:rows])


def measure_disagreement(snapshot: Snapshot, version: Version, *, are_unique: bool) -> CascadeDrift | None:
    """`are_unique` is whether equal rows are repeats, which are no evidence."""
    if not (limit := limit_of(version)):
        return None
    if not (blocks := window(snapshot.checked.get((version.name, version.number), ()))):
        return CascadeDrift(max_disagreement=limit)
    checked = joined(blocks)
    rows = len(checked.hashes)
    share, distinct = checked.counts[0][0] / rows, len(set(checked.hashes)) if are_unique else rows
    found = CascadeDrift(max_disagreement=limit, rows=rows, disagreement=share)
    if share > limit and chance_of_excess(round(share * distinct), distinct, limit) < ALPHA:
        found.lapsed = True
        found.why = (
            f"The cascade differs from the full vote on {100 * share:.2g}% of recent rows, against its "
            f"`max_disagreement` of {100 * limit:.2g}%. Put recent rows in `data`, so that it learns again."
        )
    return found

"""Which arm of a split answers each row: a pure function of the plan and the unit, so every worker agrees."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence

from votary.experiments.bodies import CONTROL
from votary.experiments.plan import plan_of
from votary.registry import RunningExperiment
from votary.scoring.batches import RequestRows


def assign(running: RunningExperiment, rows: RequestRows) -> list[str]:
    """Each row's arm. A row without a unit is assigned by its own id and position."""
    plan = plan_of(running)
    units = [
        unit or (f"{row_id}\0{row}" if row else row_id)
        for unit, (row_id, row) in zip(rows.each_unit(), rows.keys(), strict=True)
    ]
    arms = {unit: plan.arms[pick(plan.cumulative_shares, draw(unit, plan.salt))] for unit in set(units)}
    if plan.retired:
        arms = {unit: CONTROL if arm in plan.retired else arm for unit, arm in arms.items()}
    return [arms[unit] for unit in units]


def draw(unit: str, salt: str) -> float:
    """A number in [0, 1), from the first bits of the unit's salted hash."""
    digest = hashlib.sha256(f"{salt}\0{unit}".encode(errors="surrogatepass")).digest()
    return (int.from_bytes(digest[:8]) >> 11) / 2.0**53


def pick(cumulative_shares: Sequence[float], drawn: float) -> int:
    """The first arm whose cumulative share exceeds the draw."""
    return bisect_right(cumulative_shares, drawn)

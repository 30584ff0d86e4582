"""Which arm of a split answers each row: a pure function of the plan and the unit, so every worker agrees."""

from votary.experiments.plan import plan_of
from votary.experiments.statistics import draw, pick
from votary.registry import RunningExperiment
from votary.scoring.batches import RequestRows


def assign(running: RunningExperiment, rows: RequestRows) -> list[str]:
    plan = plan_of(running)
    units = [
        unit or (f"{row_id}\0{row}" if row else row_id)
        for unit, (row_id, row) in zip(rows.each_unit(), rows.keys(), strict=True)
    ]
    arms = {unit: plan.arms[pick(plan.cumulative_shares, draw(unit, plan.salt))] for unit in set(units)}
    return [arms[unit] for unit in units]

"""Which arm of a split answers each row: a pure function of the plan and the unit, so every worker agrees."""

from service.calls import Rows
from service.experiments.plan import plan_of
from service.experiments.statistics import draw, pick
from service.registry import Running


def assign(running: Running, rows: Rows) -> list[str]:
    plan = plan_of(running)
    units = [
        unit or (f"{row_id}\0{row}" if row else row_id)
        for unit, (row_id, row) in zip(rows.each_unit(), rows.keys(), strict=True)
    ]
    arms = {unit: plan.arms[pick(plan.cumulative_shares, draw(unit, plan.salt))] for unit in set(units)}
    return [arms[unit] for unit in units]

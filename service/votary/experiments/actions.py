"""The rules by which an experiment with `auto` acts. They are pure functions of its plan and its report.

The report must count trusted labels only. Its verdicts stay valid however often it is read, so acting on the
first one keeps their error rates. Nothing here raises a share or promotes on traffic alone.
"""

import math
from datetime import UTC, datetime

from ensembles.errors import quoted
from votary.experiments.analysis.summary import difference_clause
from votary.experiments.bodies import CONTROL
from votary.experiments.plan import Plan
from votary.experiments.tallies import Tallies
from votary.replies import Action, ActionKind, ArmReport, Cause, Mode, Report

# A canary's shares, each with the observations of its own that it must have to get that share.
CANARY_STEPS = ((0.01, 0), (0.05, 20), (0.25, 200), (0.5, 500))
STANDARD_ERRORS = 3  # about how many make up half of a confidence sequence's interval
FAILURE_LOG_ODDS = math.log(1000)  # An arm as reliable as control reaches this with a chance of 1 in 1,000.
CONTROL_FAILURES = 0.2  # If an arm is faulty, control has at most this part of its fair share of failures.


def on_report(plan: Plan, report: Report, now: float) -> Action | None:
    """What the labels call for, if anything."""
    arms = {name: report.arms[name] for name in plan.challengers}

    def evidence(name: str) -> str:
        return difference_clause(report, plan.row_metric, arms[name])

    better = [name for name, arm in arms.items() if arm.verdict == "better"]
    if best := max(better, key=lambda name: abs(arms[name].difference or 0), default=None):
        return _action(now, "promote", best, "better", f"Promoted {quoted(best)}: {evidence(best)}.")
    for name, arm in arms.items():
        if arm.verdict == "worse":
            return _take_out(plan, name, "worse", evidence(name), now)
    if plan.mode != "canary":
        return None
    ((name, arm),) = arms.items()
    if arm.verdict == "equivalent":
        text = f"Promoted {quoted(name)}, which is no worse than the margin allows: {evidence(name)}."
        return _action(now, "promote", name, "no_worse", text)
    return _step(plan, name, arm, now)


def on_failures(plan: Plan, tallies: Tallies, now: float) -> Action | None:
    """Take out an arm that fails on more requests than its share explains. That needs no label.

    This is a sequential probability ratio test of which arm, this or control, each failure falls on. It
    counts requests, since one bad row fails all the rows that came with it. A request of many rows calls
    every arm, so a member that they share and that fails now and then falls on a small arm as often as on
    control. An arm's share of the answered requests therefore counts, where that is the larger.
    """
    for name in plan.challengers:
        own, control = (int(tallies[arm, "own_failures"]) for arm in (name, CONTROL))
        if not own:
            continue
        index = plan.arms.index(name)
        share = max(shares[index] / (shares[index] + shares[0]) for shares in plan.shares_by_stage)
        answered = tallies[name, "requests"]
        share = max(share, answered / (answered + tallies[CONTROL, "requests"] or 1))
        faulty = 1 - CONTROL_FAILURES * (1 - share)
        if own * math.log(faulty / share) + control * math.log(CONTROL_FAILURES) >= FAILURE_LOG_ODDS:
            why = f"it failed on {own:,} requests, and control on {control:,}"
            return _take_out(plan, name, "failures", why, now)
    return None


def at_deadline(plan: Plan, started_at: float, now: float) -> Action | None:
    if plan.deadline is None or now < started_at + plan.deadline:
        return None
    text = "Stopped at the deadline, with no arm shown to be fit for promotion, so control stays live."
    return _action(now, "stop", plan.arms[1] if plan.mode == "canary" else None, "deadline", text)


def time_waiting(mode: Mode, label_delay: float | None) -> float:
    """How much of the time to a deadline may go on waiting for labels. A canary waits at each share."""
    return (label_delay or 0) * (len(CANARY_STEPS) if mode == "canary" else 1)


def plan_after(plan: Plan, action: Action) -> Plan:
    stages = [*plan.stages, [action.shares[arm] for arm in plan.arms]] if action.shares else plan.stages
    retired = [*plan.retired, action.arm] if action.action == "retire" else plan.retired
    changed = {"stages": stages, "retired": retired, "actions": [*plan.actions, action]}
    return Plan.model_validate(plan.model_dump() | changed)


def has_only_untrusted_labels(report: Report) -> bool:
    return report.untrusted > 0 and report.labelled == report.defaulted


def _step(plan: Plan, name: str, arm: ArmReport, now: float) -> Action | None:
    """Raise a canary's share once it has enough observations, unless they point beyond the margin."""
    if len(plan.stages) == len(CANARY_STEPS) or arm.verdict != "undecided":
        return None
    share, needed = CANARY_STEPS[len(plan.stages)]
    observations = arm.own_observations or 0
    if observations < needed or arm.interval is None or arm.difference is None:
        return None
    gain, best = plan.row_metric.sign * arm.difference, max(plan.row_metric.sign * e for e in arm.interval)
    if gain + (best - gain) / STANDARD_ERRORS < -plan.margin:
        return None
    text = f"Raised the share of {quoted(name)} to {share:.0%}, after {observations:,} observations of it."
    return _action(now, "step", name, "observations", text, {CONTROL: 1 - share, name: share})


def _take_out(plan: Plan, name: str, cause: Cause, why: str, now: float) -> Action:
    """The arm's units go to control, so that no other unit changes its arm."""
    if plan.challengers == [name]:
        return _action(now, "stop", name, cause, f"Stopped {quoted(name)}, so control stays live: {why}.")
    shares = None
    if plan.stages:
        shares = dict(zip(plan.arms, plan.stages[-1], strict=True))
        shares |= {CONTROL: shares[CONTROL] + shares[name], name: 0}
    return _action(now, "retire", name, cause, f"Took {quoted(name)} out of traffic: {why}.", shares)


def _action(
    now: float,
    kind: ActionKind,
    arm: str | None,
    cause: Cause,
    summary: str,
    shares: dict[str, float] | None = None,
) -> Action:
    at = datetime.fromtimestamp(now, UTC)
    return Action(at=at, action=kind, arm=arm, cause=cause, summary=summary, shares=shares)

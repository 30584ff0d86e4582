"""Reaches a challenger's verdict: from the evidence to an interval, and through the validity checks."""

from collections.abc import Callable
from functools import partial

from ensembles.data.table import Floats
from votary.experiments.analysis import validity
from votary.experiments.analysis.comparison import Comparison, claims, compare
from votary.experiments.analysis.dataset import Dataset
from votary.experiments.analysis.evidence import Evidence, paired_evidence, split_evidence
from votary.experiments.analysis.measures import Measured
from votary.experiments.analysis.queued import Queue
from votary.experiments.plan import Plan
from votary.replies import Look, Reached, Verdict

Gather = Callable[[Floats, Floats], Evidence]  # takes the arm's scores and control's


def judge(
    data: Dataset, queue: Queue | None, arm: Measured, control: Measured, invalid: str | None, given_up: int
) -> None:
    """Fill in the rest of an arm's report. `invalid` is a reason to withhold every arm's verdict."""
    plan, report = data.plan, arm.report
    report.observations = report.own_observations = report.counted = 0
    report.skipped = queue.skipped(arm.index) if queue else None
    report.verdict = "undecided"
    clipping = validity.check_clipping(plan, report, control.report)
    against_any = invalid or clipping or validity.check_failures(report, control.report, given_up)
    # An arm can be found worse through its failures, and clipping its own errors only flatters it.
    against_worse = invalid or (
        clipping if plan.metric == "reward" else validity.check_clipping(plan, control.report)
    )
    if found := _best_comparison(data, queue, arm, control):
        gather, evidence, comparison = found
        report.history, last = comparison.history, comparison.history[-1]
        report.difference, report.interval = last.difference, last.interval
        report.observations = len(evidence)
        report.own_observations = len(evidence) if evidence.own is None else evidence.own
        report.counted = evidence.counted
        if report.clipped or control.report.clipped:
            report.unclipped_difference = gather(arm.unclipped, control.unclipped).mean
        unscored = (arm.unrecorded_errors + given_up) / (report.rows + given_up or 1)
        unscored -= control.unrecorded_errors / (control.report.rows or 1)
        check = validity.VerdictCheck(data, arm, control, unscored)
        for look in report.history:
            report.verdict, report.reason = _verdict(plan, look, check)
            if reason := against_worse if report.verdict == "worse" else against_any:
                report.verdict, report.reason = "withheld", reason
            if report.verdict not in ("undecided", "withheld", *report.first_reached):
                report.first_reached[report.verdict] = Reached(at=look.at, observations=look.observations)
        if report.verdict == "undecided" and comparison.growth_needed and evidence.counted:
            needed = (comparison.growth_needed - 1) * (evidence.counted if queue else len(data.labelled))
            report.labels_needed = max(int(float(f"{needed:.2g}")), 1)  # two significant digits
    elif against_any:
        report.verdict, report.reason = "withheld", against_any


def _best_comparison(
    data: Dataset, queue: Queue | None, arm: Measured, control: Measured
) -> tuple[Gather, Evidence, Comparison] | None:
    """None if there is no observation. Of several that the queue offers, the first with a verdict counts."""
    ways: list[Gather]
    if queue:
        ends = queue.ends(arm.index, arm.scores, control.scores)
        ways = [partial(queue.evidence, arm.index, end) for end in ends]
    elif data.plan.mode == "shadow":
        ways = [partial(paired_evidence, data)]
    else:
        ways = [partial(split_evidence, data, arm.index)]
    first = None
    for gather in ways:
        if len(evidence := gather(arm.scores, control.scores)):
            comparison = compare(data.plan, evidence)
            if any(claims(data.plan, *comparison.history[-1].interval).values()):
                return gather, evidence, comparison
            first = first or (gather, evidence, comparison)
    return first


def _verdict(plan: Plan, look: Look, check: validity.VerdictCheck) -> tuple[Verdict, str | None]:
    """The strongest verdict that passes the check, and else the reason to withhold one."""
    reason = None
    for verdict, is_supported in claims(plan, *look.interval).items():
        if is_supported:
            if not (objection := check(verdict, look.interval)):
                return verdict, None
            reason = reason or objection
    return "withheld" if reason else "undecided", reason

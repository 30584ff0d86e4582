"""A report's summary where the verdicts do not tell all: under `auto`, and after a promotion is undone."""

from ensembles.errors import quoted
from votary.experiments.actions import has_only_untrusted_labels
from votary.experiments.plan import Plan
from votary.replies import Report

UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def undone_summary(report: Report, live: int | None) -> str:
    """For a promotion that was rolled back."""
    assert report.promoted
    version = report.versions[report.promoted]
    again = f"rollback {report.ensemble} {version}"
    if live == report.versions["control"]:
        again = f"experiment promote {report.ensemble} {report.name} {report.promoted}"
    return (
        f"{quoted(report.promoted)} was promoted and then rolled back, and "
        f"{f'version {live}' if live else 'no version'} is live: start a new experiment to test it afresh, "
        f"or make it live again with `votary {again}`."
    )


def auto_summary(plan: Plan, report: Report, now: float) -> str:
    if report.status != "running":
        last = plan.actions[-1] if plan.actions else None
        ended_itself = last and last.action == {"promoted": "promote", "stopped": "stop"}.get(report.status)
        return last.summary if last and ended_itself else report.summary
    if has_only_untrusted_labels(report):
        return (
            f"Send labels with the admin token or a feedback key: this experiment acts only on trusted ones, "
            f"and {report.untrusted:,} rows have only an untrusted label."
        )
    arms = [report.arms[name] for name in plan.challengers]
    needed = min((arm.labels_needed for arm in arms if arm.labels_needed), default=None)
    if needed is None or report.queued or any(arm.verdict != "undecided" for arm in arms):
        return report.summary
    state = f"no arm has a verdict after {report.labelled:,} trusted labels"
    if plan.mode == "canary":
        share = plan.stages[-1][1]
        state = f"the canary has {share:.0%} of the traffic after {report.labelled:,} trusted labels"
    if report.untrusted:
        state += f" ({report.untrusted:,} untrusted ones do not count)"
    elapsed = now - report.started_at.timestamp()
    remaining = needed * max(elapsed - (plan.label_delay or 0), 0) / report.labelled
    late = ", which is past the deadline" if plan.deadline and elapsed + remaining > plan.deadline else ""
    return (
        f"Wait, since it acts by itself: {state}, and a verdict may take {needed:,} more, or "
        f"{duration(remaining)} at this pace{late}."
    )


def duration(seconds: float) -> str:
    """In the largest unit of which there are at least two."""
    unit, size = next((each for each in UNITS if seconds >= 2 * each[1]), UNITS[-1])
    return f"{max(seconds / size, 2):,.0f} {unit}"

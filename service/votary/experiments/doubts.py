"""Reasons to withhold a verdict: ways in which an interval can be narrow and still wrong."""

import numpy as np

from ensembles.errors import quoted
from votary.experiments.evidence import Evidence
from votary.experiments.plan import Plan
from votary.experiments.shapes import ArmReport
from votary.experiments.statistics import BROKEN_SPLIT, Floats, split_evidence

MANY_UNLABELLED = 0.2
FAR_MIX = 0.2  # of the share of a class, or of the other classes if that is less
MANY_ERRORS = 0.01
MANY_CLIPPED = 0.05
MOST_CLASSES = 300  # for solving a system of that size


def about_experiment(plan: Plan, evidence: Evidence) -> str | None:
    return _broken_split(plan, evidence) or _skewed_labels(plan, evidence)


def about_arm(plan: Plan, arm: ArmReport, control: ArmReport) -> str | None:
    if arm.errors / max(arm.rows, 1) > control.errors / max(control.rows, 1) + MANY_ERRORS:
        return f"it failed on {arm.errors:,} of {arm.rows:,} rows, and the server's log says why"
    # A range that came from `data` may trim a tail. The default for rewards is a guess, and must fit.
    allowed = 0 if plan.metric == "reward" else MANY_CLIPPED
    clipped = arm.clipped + control.clipped
    if not plan.range_given and clipped > allowed * (arm.labelled + control.labelled):
        low, high = plan.range
        return f"{clipped:,} values lie outside [{low:.4g}, {high:.4g}], so start again with a wider `range`"
    return None


def about_verdict(
    plan: Plan, evidence: Evidence, arm: ArmReport, scores: Floats, control: Floats
) -> str | None:
    """Would the rows that still lack a label take this verdict back?"""
    labelled, classes = evidence.labelled, len(plan.classes or ())
    unlabelled = 1 - len(labelled) / max(evidence.due, 1)
    if not (
        arm.verdict in ("better", "worse") and arm.interval and unlabelled and 0 < classes <= MOST_CLASSES
    ):
        return None
    if plan.metric in ("reward", "balanced_accuracy"):  # one has no classes, and the other minds no mix
        return None
    shift = evidence.awaited_shift @ np.nan_to_num(labelled.by_class(scores) - labelled.by_class(control))
    low, high = arm.interval
    if (low + shift > 0) if low > 0 else (high + shift < 0):
        return None
    return (
        f"the {unlabelled:.0%} of rows that have no label seem to have another mix of classes, and could "
        "undo this verdict; wait for them, or set `label_delay`"
    )


def _broken_split(plan: Plan, evidence: Evidence) -> str | None:
    if plan.shares is None:
        return None
    planned = " / ".join(f"{share:.0%}" for share in plan.shares)
    for arms, what, cause in (
        (
            evidence.records["arm"][evidence.first_of_unit],
            "units",
            "look for an arm that fails, or a caller that retries with a new id",
        ),
        (
            evidence.labelled.records["arm"][evidence.observations.first],
            "units with feedback",
            "send feedback for every outcome, or set `label_delay` and `default_label`",
        ),
    ):
        counts = np.bincount(arms, minlength=len(plan.arms)).tolist()
        if split_evidence(counts, plan.shares) >= BROKEN_SPLIT:
            seen = " / ".join(f"{count:,}" for count in counts)
            return f"the split is broken, with {seen} {what} where {planned} were planned; {cause}"
    return None


def _skewed_labels(plan: Plan, evidence: Evidence) -> str | None:
    labelled = evidence.labelled
    if not len(labelled):
        return None
    unlabelled = 1 - len(labelled) / evidence.due
    if plan.metric == "reward":
        if unlabelled > MANY_UNLABELLED and np.ptp(labelled.labels) == 0:
            return (
                f"{unlabelled:.0%} of rows have no reward and all others the same; "
                "send the other outcomes too, or set `label_delay` and `default_label`"
            )
        return None
    if not plan.classes:
        return None
    if plan.metric == "balanced_accuracy" and np.count_nonzero(labelled.class_counts) == 1:
        return "all labels so far are of one class"
    if unlabelled <= MANY_UNLABELLED:
        return None
    if plan.class_shares and plan.data_rows:
        counts, usual, sample = labelled.class_counts, np.array(plan.class_shares), plan.data_rows
        among, against = "of the labels", "in `data`"
    else:
        # With no `data`, skewed labels still show in what was answered for the rows that have them.
        answers, classes = evidence.records["answers"][: evidence.due, 0], len(plan.classes)
        answered = answers >= 0
        counts = np.bincount(answers[answered & evidence.has_label], minlength=classes)
        usual, sample = (
            np.bincount(answers[answered], minlength=classes) / max(answered.sum(), 1),
            len(answers),
        )
        among, against = "of the answers to labelled rows", "overall"
    total = max(int(counts.sum()), 1)
    gap = counts / total - usual
    chance = 3 * np.sqrt(usual * (1 - usual) * (1 / total + 1 / sample))
    excess = np.abs(gap) - np.maximum(FAR_MIX * np.minimum(usual, 1 - usual), chance)
    if excess.max() <= 1 / total:
        return None
    worst = int(np.where(excess > 0, gap, -np.inf).argmax())
    return (
        f"{unlabelled:.0%} of rows have no label, and {quoted(plan.classes[worst])} makes up "
        f"{counts[worst] / total:.0%} {among} against {usual[worst]:.0%} {against}; "
        "wait for the rest, or set `label_delay`"
    )

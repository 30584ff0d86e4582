"""Validity checks. An interval can be narrow and still wrong, so each check may withhold a verdict.

A check returns its reason as a clause for the report's summary, or None if it finds nothing.
"""

import math
from collections.abc import Sequence

import numpy as np

from ensembles.data.table import Floats
from ensembles.errors import quoted
from votary.experiments.analysis.dataset import Dataset
from votary.experiments.plan import Plan
from votary.replies import ArmReport

MANY_UNLABELLED = 0.2  # With a larger share of rows unlabelled, the labels are checked for selection bias.
FAR_MIX = 0.2  # how far a class's share may move, relative to itself or to the other classes' if that is less
MANY_ERRORS = 0.01  # the share of rows by which an arm's failures may exceed control's
MANY_CLIPPED = 0.05  # the share of scores that a default `range` may clip
MAX_CLASSES = 300  # With more, inverting the confusion matrix would slow the report.
MISMATCH_LOG_ODDS = math.log(1000)  # A fair split ever reaches this with a chance of at most 1 in 1,000.
PRIOR_UNITS = 100


def check_experiment(plan: Plan, data: Dataset) -> str | None:
    return _sample_ratio_mismatch(plan, data) or _label_selection_bias(plan, data)


def check_arm(plan: Plan, arm: ArmReport, control: ArmReport) -> str | None:
    if _are_many(arm.errors, arm.rows, control):
        return f"it failed on {arm.errors:,} of {arm.rows:,} rows, and the server's log says why"
    # Other default ranges are meant to trim a tail. That of rewards is only a guess, so it may clip nothing.
    allowed = 0 if plan.metric == "reward" else MANY_CLIPPED
    clipped = arm.clipped + control.clipped
    if not plan.range_given and clipped > allowed * (arm.labelled + control.labelled):
        low, high = plan.range
        return f"{clipped:,} values lie outside [{low:.4g}, {high:.4g}], so start again with a wider `range`"
    return None


def check_given_up(arm: ArmReport, control: ArmReport, given_up: int) -> str | None:
    """The rows that a shadow arm's search gave up are no random sample, and any arm may fail on them."""
    if _are_many(arm.errors + given_up, arm.rows + given_up, control):
        return (
            f"{given_up:,} rows were dropped untried where an arm hung or crashed, which may bias the rest; "
            "the server's log says which arm"
        )
    return None


def _are_many(errors: int, rows: int, control: ArmReport) -> bool:
    return errors / max(rows, 1) > control.errors / max(control.rows, 1) + MANY_ERRORS


def check_verdict(plan: Plan, data: Dataset, arm: ArmReport, scores: Floats, control: Floats) -> str | None:
    """Checks whether the rows that still lack a label could overturn a verdict of better or worse."""
    labelled, classes = data.labelled, len(plan.classes or ())
    unlabelled = 1 - len(labelled) / max(data.due, 1)
    if not (
        arm.verdict in ("better", "worse") and arm.interval and unlabelled and 0 < classes <= MAX_CLASSES
    ):
        return None
    # A reward has no classes, and a macro average does not depend on their mix.
    if plan.metric == "reward" or plan.row_metric.macro_classes:
        return None
    shift = data.expected_label_shift @ np.nan_to_num(labelled.by_class(scores) - labelled.by_class(control))
    low, high = arm.interval
    if (low + shift > 0) if low > 0 else (high + shift < 0):
        return None
    return (
        f"the {unlabelled:.0%} of rows that have no label seem to have another mix of classes, and could "
        "undo this verdict; wait for them, or set `label_delay`"
    )


def _sample_ratio_mismatch(plan: Plan, data: Dataset) -> str | None:
    if plan.shares is None:
        return None
    planned = " / ".join(f"{share:.0%}" for share in plan.shares)
    for arms, what, cause in (
        (
            data.records["arm"][data.first_of_unit],
            "units",
            "look for an arm that fails, or a caller that retries with a new id",
        ),
        (
            data.labelled.records["arm"][data.observations.first],
            "units with feedback",
            "send feedback for every outcome, or set `label_delay` and `default_label`",
        ),
    ):
        counts = np.bincount(arms, minlength=len(plan.arms)).tolist()
        if mismatch_log_odds(counts, plan.shares) >= MISMATCH_LOG_ODDS:
            seen = " / ".join(f"{count:,}" for count in counts)
            return f"the split is broken, with {seen} {what} where {planned} were planned; {cause}"
    return None


def _label_selection_bias(plan: Plan, data: Dataset) -> str | None:
    """Checks whether the labelled rows are unlike the rest, as when one class's labels come sooner."""
    labelled = data.labelled
    if not len(labelled):
        return None
    unlabelled = 1 - len(labelled) / data.due
    if plan.metric == "reward":
        if unlabelled > MANY_UNLABELLED and np.ptp(labelled.labels) == 0:
            return (
                f"{unlabelled:.0%} of rows have no reward and all others the same; "
                "send the other outcomes too, or set `label_delay` and `default_label`"
            )
        return None
    if not plan.classes:
        return None
    macro_classes = plan.row_metric.macro_classes
    if len(macro_classes) == 1:
        # One class's recall needs no other labels, so their mix does not matter.
        (measured,) = macro_classes
        return (
            None
            if labelled.class_counts[measured]
            else f"no label so far is {quoted(plan.classes[measured])}"
        )
    if macro_classes and np.count_nonzero(labelled.class_counts) == 1:
        return "all labels so far are of one class"
    if unlabelled <= MANY_UNLABELLED:
        return None
    if plan.class_shares and plan.data_rows:
        counts, usual, sample = labelled.class_counts, np.array(plan.class_shares), plan.data_rows
        among, against = "of the labels", "in `data`"
    else:
        # With no `data`, skewed labels still show in what was answered for the rows that have them.
        answers, classes = data.records["answers"][: data.due, 0], len(plan.classes)
        answered = answers >= 0
        counts = np.bincount(answers[answered & data.has_label], minlength=classes)
        usual, sample = (
            np.bincount(answers[answered], minlength=classes) / max(answered.sum(), 1),
            len(answers),
        )
        among, against = "of the answers to labelled rows", "overall"
    total = max(int(counts.sum()), 1)
    gap = counts / total - usual
    noise = 3 * np.sqrt(usual * (1 - usual) * (1 / total + 1 / sample))
    excess = np.abs(gap) - np.maximum(FAR_MIX * np.minimum(usual, 1 - usual), noise)
    if excess.max() <= 1 / total:
        return None
    worst = int(np.where(excess > 0, gap, -np.inf).argmax())
    return (
        f"{unlabelled:.0%} of rows have no label, and {quoted(plan.classes[worst])} makes up "
        f"{counts[worst] / total:.0%} {among} against {usual[worst]:.0%} {against}; "
        "wait for the rest, or set `label_delay`"
    )


def mismatch_log_odds(counts: Sequence[int], shares: Sequence[float]) -> float:
    """A sequential test for sample ratio mismatch: the log Bayes factor against the planned shares.

    The alternative is a Dirichlet prior around those shares, with the weight of `PRIOR_UNITS` units.
    """
    log_odds = math.lgamma(PRIOR_UNITS) - math.lgamma(PRIOR_UNITS + sum(counts))
    for count, share in zip(counts, shares, strict=True):
        if share:
            prior = PRIOR_UNITS * share
            log_odds += math.lgamma(prior + count) - math.lgamma(prior) - count * math.log(share)
        elif count:
            return math.inf
    return log_odds

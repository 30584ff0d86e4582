"""Validity checks. An interval can be narrow and still wrong, so each check may withhold a verdict.

A check returns its reason as a clause for the report's summary, or None if it finds nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensembles.data.table import Indices
from ensembles.errors import quoted
from votary.experiments.analysis.comparison import claims
from votary.experiments.analysis.dataset import Dataset
from votary.experiments.analysis.labelled import LabelledRecords
from votary.experiments.analysis.measures import Measured
from votary.experiments.plan import Plan
from votary.records.join import Mask
from votary.records.selection import unlike_the_rest
from votary.replies import ArmReport, Verdict

MANY_UNLABELLED = 0.2  # With a larger share of rows unlabelled, the labels are checked for selection bias.
MANY_ERRORS = 0.01  # the share of rows by which an arm's failures may exceed control's
MANY_CLIPPED = 0.05  # the share of scores that a default `range` may clip
MAX_CLASSES = 300  # With more, inverting the confusion matrix would slow the report.
MISMATCH_LOG_ODDS = math.log(1000)  # A fair split ever reaches this with a chance of at most 1 in 1,000.
PRIOR_UNITS = 100
RARE_RUN = 0.01
FAIR_LABELS = "label the rest or a random sample of them, or start again with `label_delay` if some come late"


def check_experiment(plan: Plan, data: Dataset) -> str | None:
    return _sample_ratio_mismatch(plan, data) or _label_selection_bias(plan, data)


def check_failures(arm: ArmReport, control: ArmReport, given_up: int) -> str | None:
    """The rows that a shadow arm's search gave up are no random sample, and any arm may fail on them."""
    if _are_many(arm.errors, arm.rows, control):
        return f"it failed on {arm.errors:,} of {arm.rows:,} rows, and the server's log says why"
    if _are_many(arm.errors + given_up, arm.rows + given_up, control):
        return (
            f"{given_up:,} rows were dropped untried where an arm hung or crashed, which may bias the rest; "
            "the server's log says which arm"
        )
    return None


def _are_many(errors: int, rows: int, control: ArmReport) -> bool:
    return errors / max(rows, 1) > control.errors / max(control.rows, 1) + MANY_ERRORS


def check_clipping(plan: Plan, *arms: ArmReport) -> str | None:
    # Other default ranges are meant to trim a tail. That of rewards is only a guess, so it may clip nothing.
    allowed = 0 if plan.metric == "reward" else MANY_CLIPPED
    # The queue seeks out the rows with extreme scores, so they are a share of all rows, not of the labelled.
    scored = sum(arm.rows if plan.labels == "queue" else arm.labelled for arm in arms)
    clipped = sum(arm.clipped for arm in arms)
    if not plan.range_given and clipped > allowed * scored:
        return f"{clipped:,} values lie outside {_range(plan)}, so start again with a wider `range`"
    return None


def _range(plan: Plan) -> str:
    return f"[{plan.range[0]:.4g}, {plan.range[1]:.4g}]"


@dataclass
class VerdictCheck:
    """Checks whether what an arm's interval leaves out could overturn a verdict."""

    data: Dataset
    arm: Measured
    control: Measured
    unscored_failures: float  # the share of rows by which its failures without a record exceed control's

    def __call__(self, verdict: Verdict, interval: tuple[float, float]) -> str | None:
        plan, (low, high) = self.data.plan, interval
        for difference in self._unclipped_differences:
            if not claims(plan, difference, difference)[verdict]:
                return (
                    f"it seems {verdict} only because values outside {_range(plan)} are clipped, and without "
                    f"that the difference is {difference:+.4g}; start again with a wider `range`"
                )
        loss = -plan.row_metric.sign * plan.width * max(self.unscored_failures, 0)
        if not claims(plan, low + loss, high + loss)[verdict]:
            return "the rows that it failed on, or that were dropped untried, could undo this verdict"
        if not claims(plan, low + self._label_shift, high + self._label_shift)[verdict]:
            return (
                f"the {1 - len(self.data.labelled) / self.data.due:.0%} of rows that have no label seem to "
                f"have another mix of classes, and could undo this verdict; {FAIR_LABELS}"
            )
        if not claims(plan, low + self._disputed_shift, high + self._disputed_shift)[verdict]:
            return (
                "some rows have only an untrusted label that differs from the default, and could undo this "
                "verdict; send their labels with the admin token or a feedback key"
            )
        doubt = plan.width * self.data.labelled.heaviest * self._passed_over
        if not claims(plan, low - doubt, high + doubt)[verdict]:
            where = "where it differs from control" if plan.mode == "shadow" else "in one arm"
            return (
                f"more rows lack a label {where} than elsewhere, and could undo this verdict; {FAIR_LABELS}"
            )
        return None

    @cached_property
    def _passed_over(self) -> float:
        """How many labels seem to have been left out because of the answers, as a share of those that came.

        People skip the hard rows, on which the arms differ, and which arm was right there cannot be known. In
        a split the same shows as one arm's rows having fewer labels.
        """
        data, plan, index = self.data, self.data.plan, self.arm.index
        if plan.labels == "queue" or len(data.labelled) == data.due:
            return 0
        records = data.records[: data.due]
        if plan.mode == "shadow":
            own, control = records["answers"][:, index], records["answers"][:, 0]
            in_group, compared = own != control, plan.answered(own)
        else:
            in_group = records["arm"] == index
            compared = in_group | (records["arm"] == 0)
        # A unit's other rows are not independent.
        rows = (compared & data.units.assigned[: data.due]).nonzero()[0]
        in_group, has_label = in_group[rows], data.has_label[rows]
        gap = _rate_difference(has_label, in_group, data.units.cohort[rows])
        if not gap:
            return 0
        missing = max(-gap, 0) * in_group.mean() if plan.mode == "shadow" else abs(gap)
        return float(missing / has_label.mean())

    @cached_property
    def _disputed_shift(self) -> float:
        """How far the difference would move if untrusted labels took the place of the default."""
        if self.data.disputed is None:
            return 0

        def difference(rows: LabelledRecords) -> float:
            own, control = (rows.mean(rows.arm_scores(i).clip(*rows.plan.range)) for i in (self.arm.index, 0))
            return 0 if own is None or control is None else own - control

        return difference(self.data.disputed) - difference(self.data.labelled)

    @property
    def _unclipped_differences(self) -> list[float]:
        arm, control = self.arm.report, self.control.report
        if arm.unclipped_difference is None:
            return []
        # The scores also cover a unit's later rows. But under changing shares a trend would show in them.
        if arm.score is None or control.score is None or len(self.data.plan.stages) > 1:
            return [arm.unclipped_difference]
        return [arm.unclipped_difference, arm.score - control.score]

    @cached_property
    def _label_shift(self) -> float:
        """How far the difference is likely to move once every row has its label."""
        plan, labelled = self.data.plan, self.data.labelled
        # A macro average does not depend on the mix of classes, and the queue's weights allow for it.
        if plan.row_metric.macro_classes or plan.labels == "queue":
            return 0
        if len(labelled) == self.data.due or not 0 < len(plan.label_classes or ()) <= MAX_CLASSES:
            return 0
        by_class = labelled.by_class(self.arm.scores) - labelled.by_class(self.control.scores)
        return float(self.data.expected_label_shift @ np.nan_to_num(by_class))


def _rate_difference(has_label: Mask, in_group: Mask, strata: Indices) -> float:
    """A group's rate of labels minus the other rows', or 0 if within chance (the Mantel-Haenszel test)."""
    cells = np.bincount(4 * strata + 2 * in_group + has_label, minlength=4 * (strata.max(initial=0) + 1))
    tables = cells.reshape(-1, 2, 2).astype(np.float64)
    rows, group = tables.sum(axis=(1, 2)).clip(1), tables[:, 1].sum(axis=1)
    rate, weight = tables[:, :, 1].sum(axis=1) / rows, group * (rows - group) / rows
    excess = float((tables[:, 1, 1] - group * rate).sum())
    return excess / weight.sum() if excess**2 > 9 * weight @ (rate * (1 - rate)) + 1 else 0


def _sample_ratio_mismatch(plan: Plan, data: Dataset) -> str | None:
    if plan.mode == "shadow":
        return None
    units = data.units
    for arms, cohorts, what, cause in (
        (
            data.records["arm"][units.assigned],
            units.cohort[units.assigned],
            "units",
            "look for an arm that fails, or a caller that retries with a new id",
        ),
        (
            data.labelled.records["arm"][data.observations.first],
            data.cohorts,
            "units with feedback",
            "send feedback for every outcome, or set `label_delay` and `default_label`",
        ),
    ):
        cells = np.bincount(cohorts * len(plan.arms) + arms, minlength=units.shares.size)
        counts: Indices = cells.reshape(units.shares.shape)
        if sum(map(mismatch_log_odds, counts.tolist(), units.shares.tolist())) >= MISMATCH_LOG_ODDS:
            seen = " / ".join(f"{count:,}" for count in counts.sum(axis=0))
            planned = " / ".join(f"{share:.0%}" for share in counts.sum(axis=1) @ units.shares / counts.sum())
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
    macro_classes = plan.row_metric.macro_classes
    if plan.classes and len(macro_classes) == 1:
        # One class's recall needs no other labels, so their mix does not matter.
        (measured,) = macro_classes
        return (
            None
            if labelled.class_counts[measured]
            else f"no label so far is {quoted(plan.classes[measured])}"
        )
    if macro_classes and np.count_nonzero(labelled.class_counts) == 1:
        return "all labels so far are of one class"
    if unlabelled <= MANY_UNLABELLED or plan.labels == "queue":
        return None
    # The labels cannot be compared with `data`'s, since the live mix of classes may have moved. But a skewed
    # sample shows in what some arm answered for its rows.
    for column in range(plan.first_member):
        answers = np.ascontiguousarray(data.records["answers"][: data.due, column])
        answered = plan.answered(answers)
        if unlike := unlike_the_rest(answers[answered], data.has_label[answered], plan.classes):
            return f"{unlike}; {FAIR_LABELS}"
    if (
        plan.classes
        and np.count_nonzero(labelled.class_counts) == 1
        and _is_rare_run(plan, labelled.class_counts)
    ):
        return f"{unlabelled:.0%} of rows have no label, and all others the same; {FAIR_LABELS}"
    return None


def _is_rare_run(plan: Plan, counts: Indices) -> bool:
    """Whether rows like `data`'s would seldom give this many labels in a row of one class."""
    share = plan.class_shares[counts.argmax()] if plan.class_shares else 0.5
    return bool(share ** int(counts.sum()) < RARE_RUN)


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

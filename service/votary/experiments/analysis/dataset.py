"""The data that a report analyses: an experiment's records with their labels, grouped into observations.

A row is due, and so counts, once it is older than `label_delay`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats
from votary.experiments.analysis.labelled import LabelledRecords
from votary.experiments.analysis.units import Observations, Units
from votary.experiments.plan import Plan
from votary.records.join import Joined, Mask, SentFeedback, decode_labels, join, take
from votary.records.log import Records


@dataclass
class Dataset:
    plan: Plan
    joined: Joined
    due: int  # how many records are old enough to count
    has_feedback: Mask  # for each record, whether a label was sent that is accepted
    has_label: Mask  # for each due row, whether it is among `labelled`
    labelled: LabelledRecords
    defaulted: int
    disputed: LabelledRecords | None  # `labelled` again, with any untrusted labels in place of the default
    borrowed: int  # the rows of `labelled` on which a split's arm failed, and that have another row's label

    @property
    def records(self) -> Records:
        """Oldest first."""
        return self.joined.records

    @cached_property
    def units(self) -> Units:
        return Units(self.plan, self.records)

    @cached_property
    def observations(self) -> Observations:
        """Of the labelled rows: each is the mean of a unit's first `unit_window` that have a label."""
        return self.units.observations(self.has_label)

    @cached_property
    def cohorts(self) -> NDArray[np.intp]:
        """For each observation, its row in `units.shares`."""
        return self.units.cohort[: self.due][self.has_label][self.observations.first]

    @cached_property
    def expected_label_shift(self) -> Floats:
        """How much each class's share is likely to change once every due row has its label.

        This is black-box shift estimation: the labelled rows give the confusion matrix of the served answers,
        and inverting it turns the answers to the unlabelled rows into their mix of classes.
        """
        labelled, classes = self.labelled, len(self.labelled.class_counts)
        answers = self.records["answers"][: self.due, 0].astype(np.intp)
        answers[answers < 0] = classes
        pairs = np.bincount(
            answers[self.has_label] * classes + labelled.labels, None, (classes + 1) * classes
        )
        confusion = pairs.reshape(-1, classes) / np.maximum(labelled.class_counts, 1)
        others = np.bincount(answers[~self.has_label], minlength=classes + 1)
        mix = labelled.class_counts / len(labelled)
        unlabelled_mix = (
            mix + np.linalg.lstsq(confusion, others / others.sum() - confusion @ mix, 0.05)[0]
        ).clip(0)
        shift: Floats = (unlabelled_mix / max(unlabelled_mix.sum(), 1e-9) - mix) * others.sum() / self.due
        return shift


def make_dataset(
    plan: Plan,
    records: Records,
    feedback: SentFeedback,
    period: tuple[float, float],
    now: float,
    *,
    trusted_only: bool = False,
) -> Dataset:
    """`period` is when the experiment ran. With `trusted_only`, other labels change no observation."""
    joined = join(records, feedback, period)
    records = joined.records
    due = len(records)
    if plan.label_delay:
        due = int(records["time"].searchsorted(now - plan.label_delay, side="right"))
    sent_labels, sent = decode_labels(joined.values, plan.label_classes)
    has_feedback = sent & ~joined.untrusted if trusted_only else sent
    labels, has_label, defaulted, borrowed = sent_labels[:due], has_feedback[:due], 0, 0
    if plan.default_label is not None:
        classes, missing = plan.label_classes, ~has_label
        if trusted_only:
            # If the feed of labels has broken, every row since would get the default.
            missing[up_to_last(has_feedback) :] = False
        labels = np.where(
            missing, classes.index(plan.default_label) if classes else plan.default_label, labels
        )
        has_label, defaulted = has_label | missing, int(missing.sum())
    if plan.mode != "shadow" and (failed := ~plan.answered(records["answers"][:due, 0])).any():
        labels, has_label, borrowed = _with_failures(labels, has_label, failed)
    chosen = slice(due) if has_label.all() else has_label.nonzero()[0]
    labelled = LabelledRecords(plan, take(records, chosen), labels[chosen])
    disputed = None
    if defaulted and (differs := (sent & ~has_feedback)[:due] & (sent_labels[:due] != labels)).any():
        disputed = replace(labelled, labels=np.where(differs, sent_labels[:due], labels)[chosen])
    return Dataset(plan, joined, due, has_feedback, has_label, labelled, defaulted, disputed, borrowed)


def up_to_last(has_label: Mask) -> int:
    """How many rows there are up to the last one that has a label."""
    return int(has_label.nonzero()[0].max(initial=-1)) + 1


def _with_failures(labels: NDArray[Any], has_label: Mask, failed: Mask) -> tuple[NDArray[Any], Mask, int]:
    """The labels and the rows that have one, including a split's failed rows; and how many borrowed one.

    Nobody labels a row whose caller got an error. To count all such rows would give them too much weight
    where labels are sparse, so each counts if the last answered row before it does, with that row's label.
    """
    donor = np.maximum.accumulate(np.where(failed, failed.argmin(), np.arange(len(failed))))
    borrows = ~has_label & has_label[donor]
    return np.where(borrows, labels[donor], labels), has_label[donor], int(borrows.sum())

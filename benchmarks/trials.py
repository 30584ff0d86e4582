"""Made-up records and feedback, put through the code that makes every report."""

from collections import defaultdict

import numpy as np

from votary.experiments.analysis.report import make_report
from votary.experiments.label_queue.sampling import draw_chances
from votary.experiments.plan import Plan
from votary.records.feedback_logs import FEEDBACK
from votary.records.join import SentFeedback
from votary.records.keys import class_hashes
from votary.store import StoredExperiment

START, DAY = 1.7e9, 86_400


class Trial:
    """`answers` has a column for each arm. In a split, `arm` says which of them each row was served.

    `chances` are the arms' probabilities, and `settings` are fields of the plan. Every row's label is sent
    `lag` days after its prediction.
    """

    def __init__(
        self,
        answers,
        labels,
        /,
        *,
        arm=None,
        stage=None,
        units=None,
        days=None,
        lag=0,
        chances=None,
        **settings,
    ):
        answers, rows = np.asarray(answers), len(labels)
        defaults = {
            "mode": "shadow" if arm is None else "split",
            "metric": "accuracy",
            "classes": ["no", "yes"],
            "arms": ["control", "b", "c", "d"][: answers.shape[1]],
        }
        self.plan = plan = Plan(**defaults | {"salt": "", "margin": 0, "max_rows": 10**7} | settings)
        self.records = records = plan.blank(rows)
        records["key"] = scattered(np.arange(rows))
        records["time"] = START + (np.arange(rows) if days is None else days * DAY)
        if units is not None:
            records["unit"] = scattered(units)
        if arm is None:
            records["answers"] = answers
        else:
            records["arm"], records["answers"][:, 0] = arm, answers[np.arange(rows), arm]
        if chances is not None:
            records["probabilities"] = chances
        if stage is not None:
            records["stage"] = stage
        if plan.labels == "queue":
            records["chance"] = draw_chances(plan, records)
        self.trusted = np.ones(rows, bool)
        self.feedback = np.zeros(rows, FEEDBACK)
        self.feedback["key"], self.feedback["time"] = records["key"], records["time"] + lag * DAY
        self.feedback["value"] = class_hashes(plan.classes)[labels] if plan.label_classes else labels

    def skip(self, rows):
        """These rows' labels never come."""
        self.feedback["time"][rows] = np.inf

    def report(self, day=10_000, tallies=(), trusted_only=False):
        """As it would read on this day."""
        now, versions = START + day * DAY, {arm: 1 + i for i, arm in enumerate(self.plan.arms)}
        stored = StoredExperiment(
            1, "churn", "trial", self.plan.model_dump(), versions, START, None, None, None
        )
        records, sent = self.records.compress(self.records["time"] <= now), self.feedback["time"] <= now
        trusted, others = ([self.feedback.compress(sent & each)] for each in (self.trusted, ~self.trusted))
        feedback = SentFeedback(trusted, others, START - DAY)
        return make_report(
            stored, records, feedback, defaultdict(float, tallies), now, trusted_only=trusted_only
        )


def scattered(numbers):
    """Stands for a hash: distinct, never 0, and in no order."""
    return (np.asarray(numbers, np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)


def paired(random, rows, control=0.86, arm=0.86, disagreement=0.04):
    """Two arms' answers and the labels, with these accuracies."""
    only_control = (disagreement + control - arm) / 2
    both = control - only_control
    drawn, labels = random.random(rows), random.integers(0, 2, rows)
    right = np.stack(
        [drawn < control, (drawn < both) | ((drawn >= control) & (drawn < both + disagreement))], 1
    )
    return np.where(right, labels[:, None], 1 - labels[:, None]), labels

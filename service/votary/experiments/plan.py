"""What is set at an experiment's start, what `auto` has changed since, and the records' layout.

A plan is stored as JSON, so its fields and the layout are part of the stored format.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ensembles.data.schema import Label, Labels
from ensembles.metrics import RowMetric, cost_metric, metrics_for
from votary.experiments.bodies import Cost, MetricName
from votary.records.log import RecordLog, Records
from votary.registry import RunningExperiment
from votary.replies import Action, Labelling, Mode

# What a record holds in place of an answer. A class is its index, so these are negative.
ABSTAINED, ABSENT, FAILED = -1, -2, -3

# Only experiments have this metric, since a reward follows from the answer that was served.
REWARD = RowMetric("reward", "reward", True, "answers", lambda _, rewards: rewards, (-math.inf, math.inf))


def row_metric(metric: MetricName | Cost, classes: Sequence[Label] | None, positive: int) -> RowMetric:
    """The metric that a plan names. A table of costs must be in the order of the classes."""
    if isinstance(metric, Cost):
        return cost_metric(list(metric.cost.values()))
    found = REWARD if metric == REWARD.name else metrics_for(classes, positive)[metric]
    assert isinstance(found, RowMetric)
    return found


class Plan(BaseModel):
    format: Literal[1] = 1
    mode: Mode
    metric: MetricName | Cost
    salt: str
    arms: list[str]  # control first
    shares: list[float] | None = None
    classes: list[Label] | None = None
    positive: int = 1  # the index of the class whose `recall` is measured
    members: dict[str, str] = {}  # each member's key, by the name that the report gives it
    label_delay: float | None = None
    default_label: Label | None = None
    alpha: float = 0.05
    margin: float
    range: tuple[float, float] = (0, 1)
    range_given: bool = False
    centre: float | None = None  # control's score on `data`, which a split subtracts to narrow its interval
    class_shares: list[float] | None = None  # on `data`
    unit_window: int = 10
    max_rows: int
    labels: Labelling = "all"
    # A macro average needs each class's share, so the queue takes any row with at least this chance.
    least_chance: float = 0.1
    stages: list[list[float]] = []  # if the shares may change, all that have been in force, oldest first
    retired: list[str] = []  # the arms that were taken out of traffic
    auto: bool = False
    deadline: float | None = None  # in seconds from the start
    by_change: bool = False  # whether a change started it as its canary, so that a later one may delete it
    actions: list[Action] = []  # what `auto` has done, oldest first

    @property
    def challengers(self) -> list[str]:
        """The arms other than control that still answer rows."""
        shares = self.shares or [1] * len(self.arms)
        serving = [arm for arm, share in zip(self.arms, shares, strict=True) if share]
        return [arm for arm in serving[1:] if arm not in self.retired]

    @property
    def shares_by_stage(self) -> list[list[float]]:
        return self.stages or ([self.shares] if self.shares else [])

    @cached_property
    def cumulative_shares(self) -> list[float]:
        """The bounds that assign units. Only a canary's move, and those only in the challenger's favour."""
        sums = list(accumulate(self.stages[-1] if self.mode == "canary" else self.shares or ()))
        # Dividing makes the last exactly 1, so rounding never leaves room for an arm of share 0.
        return [partial / sums[-1] for partial in sums]

    @cached_property
    def row_metric(self) -> RowMetric:
        return row_metric(self.metric, self.classes, self.positive)

    @property
    def width(self) -> float:
        """The most by which two clipped scores can differ."""
        return self.range[1] - self.range[0]

    @property
    def worst(self) -> float:
        """The score of a row on which an arm failed."""
        return self.range[0 if self.row_metric.higher_is_better else 1]

    @property
    def is_regression(self) -> bool:
        return self.classes is None

    @property
    def label_classes(self) -> list[Label] | None:
        """The classes, if feedback is one of them rather than a number."""
        return None if self.metric == "reward" else self.classes

    @property
    def needs_probabilities(self) -> bool:
        return self.row_metric.reads == "probabilities"

    @property
    def first_member(self) -> int:
        """The first member's column in `answers`. Before it come all arms, or in a split the one served."""
        return len(self.arms) if self.mode == "shadow" else 1

    def arm_column(self, arm: int) -> int:
        """The column in `answers` that has an arm's answers."""
        return arm if self.mode == "shadow" else 0

    @cached_property
    def member_columns(self) -> dict[str, int]:
        """Each member's column in `answers`, by its key."""
        return {key: column for column, key in enumerate(self.members.values(), self.first_member)}

    @cached_property
    def class_labels(self) -> Labels:
        return Labels(self.classes or ())

    @property
    def absent(self) -> float:
        """What a record holds for a member or a retired arm that did not run."""
        return np.nan if self.is_regression else ABSENT

    @property
    def failed(self) -> float:
        """What a record holds for an arm that gave no answer."""
        return np.inf if self.is_regression else FAILED

    @cached_property
    def layout(self) -> np.dtype[np.void]:
        """One row's record. `key` and `unit` are hashes, and `unit` is 0 if the row has none.

        `stage` is the index in `stages` of the shares that assigned the row. `chance` is the probability with
        which the label queue took it, or 0 if it did not.
        """
        width = self.first_member + len(self.members)
        classes = len(self.classes or ())
        answer = "<f8" if not classes else "i1" if classes < 128 else "<i4"
        fields: list[Any] = [("key", "<u8"), ("unit", "<u8"), ("time", "<f8"), ("arm", "u1")]
        fields.append(("answers", answer, (width,)))
        if self.needs_probabilities:
            fields.append(("probabilities", "<f4", (width, classes)))
        if self.stages:
            fields.append(("stage", "u1"))
        if self.labels == "queue":
            fields.append(("chance", "<f4"))
        return np.dtype(fields)

    def log(self, ensemble: str, experiment_id: int) -> RecordLog:
        return RecordLog(ensemble, f"experiment {experiment_id}", self.layout)

    def answered(self, answers: NDArray[Any]) -> NDArray[np.bool_]:
        return np.isfinite(answers) if self.is_regression else answers > ABSENT

    def blank(self, rows: int) -> Records:
        records = np.zeros(rows, self.layout)
        records["answers"] = self.absent
        if self.needs_probabilities:
            records["probabilities"] = np.nan
        return records


_plans: WeakKeyDictionary[RunningExperiment, Plan] = WeakKeyDictionary()


def plan_of(running: RunningExperiment) -> Plan:
    """The parsed plan, cached because a split needs it for every request."""
    return _plans.get(running) or _plans.setdefault(running, Plan.model_validate(running.plan))

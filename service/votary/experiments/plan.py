"""Everything that is fixed when an experiment starts, and the layout of its records. Stored as JSON."""

from functools import cached_property
from itertools import accumulate
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ensembles.data.schema import Labels
from votary.experiments.shapes import Cost, Label, MetricName, Mode
from votary.registry import RunningExperiment

Records = NDArray[np.void]

# What a record holds in place of an answer. A class is its index, so these are negative.
ABSTAINED, ABSENT, FAILED = -1, -2, -3


class Plan(BaseModel):
    format: Literal[1] = 1
    mode: Mode
    metric: MetricName | Cost
    salt: str
    arms: list[str]  # control first
    shares: list[float] | None = None
    classes: list[Label] | None = None
    members: dict[str, str] = {}  # each member's key, by the name that the report gives it
    label_delay: float | None = None
    default_label: Label | None = None
    alpha: float = 0.05
    margin: float
    range: tuple[float, float] = (0, 1)
    range_given: bool = False
    centre: float | None = None  # control's score on `data`
    class_shares: list[float] | None = None  # on `data`
    data_rows: int | None = None
    unit_window: int = 10
    max_rows: int

    @cached_property
    def cumulative_shares(self) -> list[float]:
        sums = list(accumulate(self.shares or ()))
        # Dividing makes the last exactly 1, so rounding never leaves room for an arm of share 0.
        return [partial / sums[-1] for partial in sums]

    @property
    def higher_is_better(self) -> bool:
        return self.metric in ("accuracy", "balanced_accuracy", "reward")

    @property
    def needs_probabilities(self) -> bool:
        return self.metric in ("brier", "log_loss")

    @property
    def first_member(self) -> int:
        """Answers are those of all arms (or of the one arm served), then those of the members."""
        return len(self.arms) if self.mode == "shadow" else 1

    @cached_property
    def member_columns(self) -> dict[str, int]:
        """By each member's key."""
        return {key: column for column, key in enumerate(self.members.values(), self.first_member)}

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.classes or ())

    @property
    def absent(self) -> float:
        return ABSENT if self.classes else np.nan

    @property
    def failed(self) -> float:
        return FAILED if self.classes else np.inf

    @cached_property
    def layout(self) -> np.dtype[np.void]:
        """One row's record. `key` and `unit` are hashes; a unit of 0 is none."""
        width = self.first_member + len(self.members)
        classes = len(self.classes or ())
        answer = "<f8" if not classes else "i1" if classes < 128 else "<i4"
        fields: list[Any] = [("key", "<u8"), ("unit", "<u8"), ("time", "<f8"), ("arm", "u1")]
        fields.append(("answers", answer, (width,)))
        if self.needs_probabilities:
            fields.append(("probabilities", "<f4", (width, classes)))
        return np.dtype(fields)

    def answered(self, answers: NDArray[Any]) -> NDArray[np.bool_]:
        return answers > ABSENT if self.classes else np.isfinite(answers)

    def blank(self, rows: int) -> Records:
        records = np.zeros(rows, self.layout)
        records["answers"] = self.absent
        if self.needs_probabilities:
            records["probabilities"] = np.nan
        return records


_plans: WeakKeyDictionary[RunningExperiment, Plan] = WeakKeyDictionary()


def plan_of(running: RunningExperiment) -> Plan:
    return _plans.get(running) or _plans.setdefault(running, Plan.model_validate(running.plan))

"""The bodies of the experiment routes' requests and replies. Their names appear in the OpenAPI schema."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from ensembles.data.schema import Label
from ensembles.errors import quoted
from ensembles.metrics import LARGEST_COST, RowMetric, every_metric
from votary.records.feedback import LARGEST_VALUE

CONTROL = "control"
MAX_ARMS = 100
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"
METRIC_NAMES = [name for name, metric in every_metric().items() if isinstance(metric, RowMetric)] + ["reward"]
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

Mode = Literal["shadow", "split"]
MetricName = Annotated[str, WithJsonSchema({"type": "string", "enum": METRIC_NAMES})]
Verdict = Literal["undecided", "better", "worse", "equivalent", "withheld"]
Status = Literal["running", "stopped", "promoted", "rolled_back"]


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (found := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhdw])\s*", value.lower())):
        raise ValueError(
            f'{quoted(value)} is not a duration. Write a number and s, m, h, d or w, such as "90d"'
        )
    return float(found[1]) * SECONDS[found[2]]


def _metric(value: object) -> object:
    if isinstance(value, dict | Cost):
        return Cost.model_validate(value)
    if value in METRIC_NAMES:
        return value
    fault = "is not a metric"
    if isinstance(value, str) and value in every_metric():
        fault = "is not a mean over rows, which an experiment's interval needs"
    raise ValueError(
        f'{quoted(value)} {fault}. Use {", ".join(METRIC_NAMES)} or {{"cost": {{CLASS: NUMBER, …}}}}'
    )


def _name(value: str) -> str:
    if not re.fullmatch(NAME_PATTERN, value):
        raise ValueError('a name has letters and digits, and after the first also "_", "-" and "."')
    return value


Name = Annotated[
    str, Field(max_length=64, json_schema_extra={"pattern": NAME_PATTERN}), AfterValidator(_name)
]
Number = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
Amount = Annotated[float, Field(ge=0, le=LARGEST_COST)]
Duration = Annotated[Amount, BeforeValidator(_seconds, json_schema_input_type=str | float)]


class Cost(BaseModel):
    """The cost of missing each class."""

    model_config = ConfigDict(extra="forbid")

    cost: dict[str, Amount]


class Arm(BaseModel):
    """A kept version, a whole definition, or keys that replace the live definition's.

    `members` is merged with the live members, and null removes one.
    """

    model_config = ConfigDict(extra="allow")

    version: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    definition: dict[str, Any] | None = None
    combiner: dict[str, Any] | None = None
    members: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.version or self.definition is not None) and len(self.model_fields_set) > 1:
            raise ValueError("an arm is just one of a `version`, a `definition` and a change to the live one")
        return self


class Start(BaseModel):
    """A request to start an experiment."""

    model_config = ConfigDict(extra="forbid")

    name: Name
    mode: Mode = "shadow"
    metric: Annotated[MetricName | Cost, BeforeValidator(_metric)]
    arms: dict[Name, Arm] = Field(min_length=1, max_length=MAX_ARMS)
    shares: dict[str, Amount] | None = Field(None, description="Split mode only. Equal by default.")
    label_delay: Duration | None = Field(None, description='Only older predictions count: "90d".')
    default_label: Label | None = Field(None, description="For rows still unlabelled after `label_delay`.")
    alpha: float = Field(0.05, ge=1e-6, le=0.5, description="The chance of any false verdict.")
    margin: Amount | None = Field(None, description="A difference within this is `equivalent`.")
    range: tuple[Number, Number] | None = Field(None, description="What an unbounded metric is clipped to.")
    unit_window: int = Field(10, ge=1, le=10_000, description="How many of a unit's first rows count.")
    max_rows: int | None = Field(None, ge=1, description="Rows past this are dropped, and counted.")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if CONTROL in self.arms:
            raise ValueError('"control" is always the live version. Give this arm another name')
        if self.mode == "shadow" and self.shares is not None:
            raise ValueError('in shadow mode every arm answers every row. Set "mode": "split" to use shares')
        if self.mode == "shadow" and self.metric == "reward":
            raise ValueError('a reward follows only from an answer that was served. Set "mode": "split"')
        if self.default_label is not None and self.label_delay is None:
            raise ValueError(
                '`default_label` needs `label_delay`, the time to wait for a label, such as "30d"'
            )
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("`range` is [lowest, highest], and the first must be below the second")
        if self.shares is not None:
            if set(self.shares) != {CONTROL, *self.arms}:
                raise ValueError(f"`shares` needs exactly these names: {', '.join([CONTROL, *self.arms])}")
            if abs(sum(self.shares.values()) - 1) > 0.011:  # Three shares of 0.33 are near enough.
                raise ValueError(f"`shares` must add up to 1, not {sum(self.shares.values()):g}")
        return self


class Promote(BaseModel):
    model_config = ConfigDict(extra="forbid")

    arm: str


class Experiment(BaseModel):
    """What was set when an experiment began, and how it ended."""

    name: str
    ensemble: str
    status: Status
    mode: Mode
    metric: MetricName | Cost
    higher_is_better: bool
    versions: dict[str, int] = Field(description="Each arm's version, control first.")
    shares: dict[str, float] | None
    label_delay: float | None = Field(description="In seconds.")
    default_label: Label | None
    alpha: float
    margin: float
    range: tuple[float, float]
    unit_window: int
    max_rows: int
    started_at: datetime
    ended_at: datetime | None
    promoted: str | None


class Started(Experiment):
    warnings: list[str]


class Listing(BaseModel):
    experiments: list[Experiment] = Field(description="Newest first.")


class Look(BaseModel):
    """An interim analysis: the interval over the labelled predictions that were made up to a time."""

    at: datetime
    observations: int
    difference: float
    interval: tuple[float, float]


class ArmReport(BaseModel):
    """One arm. From `disagreement` on, the fields compare it with control, and are null for control."""

    version: int
    rows: int
    labelled: int
    errors: int
    score: float | None
    latency_ms: float | None = Field(description="Per row. For a shadow arm, what it adds to control.")
    recall: dict[str, float | None] | None = Field(None, description="By class.")
    positive_rate: float | None = Field(None, description="Of two classes, how often the second is answered.")
    clipped: int = 0
    disagreement: float | None = Field(None, description="Shadow mode only.")
    observations: int | None = Field(None, description="One per unit, and one per row that has no unit.")
    difference: float | None = Field(None, description="This arm minus control, in the metric's units.")
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    reason: str | None = Field(None, description="Why the verdict is withheld.")
    labels_needed: int | None = Field(None, description="Roughly how many more a verdict will take.")
    history: list[Look] = []


class Report(Experiment):
    summary: str = Field(description="One sentence that says what to do.")
    winner: str | None = Field(description="The arm to promote, if any is `better`.")
    arms: dict[str, ArmReport]
    members: dict[str, float | None] = Field(description="Each member's score on the rows it ran for.")
    rows: int
    labelled: int
    untrusted: int = Field(description="Labelled rows whose label is from an untrusted sender.")
    replaced: int = Field(description="Rows whose label took the place of a different one.")
    overruled: int = Field(description="Rows that kept a trusted label against a later, untrusted one.")
    waiting: int = Field(description="Rows younger than `label_delay`.")
    defaulted: int = Field(description="Labelled rows that got `default_label`.")
    without_unit: int
    repeated: int = Field(description="Rows left out because their id had been recorded already.")
    dropped: int = Field(description="Rows that were answered but not recorded.")
    unmatched_feedback: int

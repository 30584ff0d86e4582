"""The bodies of the experiment routes' requests."""

import re
from typing import Annotated, Any, Self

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
from ensembles.options import Duration
from votary.records.feedback import LARGEST_VALUE
from votary.replies import Labelling, Mode

CONTROL = "control"
MAX_ARMS = 100
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"
METRIC_NAMES = [name for name, metric in every_metric().items() if isinstance(metric, RowMetric)] + ["reward"]

MetricName = Annotated[str, WithJsonSchema({"type": "string", "enum": METRIC_NAMES})]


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
    labels: Labelling = Field("all", description="With `queue`, the server picks the rows to label.")
    label_delay: Duration | None = Field(None, description='Only older predictions count: "90d".')
    default_label: Label | None = Field(None, description="For rows still unlabelled after `label_delay`.")
    alpha: float = Field(0.05, ge=1e-6, le=0.5, description="The chance of any false verdict.")
    margin: Amount | None = Field(None, description="A difference within this is `equivalent`.")
    range: tuple[Number, Number] | None = Field(None, description="What an unbounded metric is clipped to.")
    unit_window: int = Field(10, ge=1, le=10_000, description="How many of a unit's first rows count.")
    max_rows: int | None = Field(None, ge=1, description="Rows past this are dropped, and counted.")
    auto: bool | None = Field(None, description="Promote a `better` arm, and take out a `worse` one.")
    deadline: Duration | None = Field(None, description='With `auto`, stop after this long: "3d".')

    @property
    def is_auto(self) -> bool:
        return bool(self.auto) or self.mode == "canary"

    @model_validator(mode="after")
    def _can_act(self) -> Self:
        if self.mode == "canary" and (len(self.arms) > 1 or self.shares is not None or self.auto is False):
            raise ValueError(
                "a canary has one arm, sets its own shares and acts by itself. Give it one arm and neither "
                '`shares` nor `auto`, or set "mode": "split"'
            )
        if self.deadline is not None and not self.is_auto:
            raise ValueError('only an experiment that acts by itself has a `deadline`. Set "auto": true')
        if self.deadline is not None and self.deadline <= (self.label_delay or 0):
            raise ValueError(
                "no label would count before this `deadline`. Make it longer than "
                + ("`label_delay`" if self.label_delay else "0")
            )
        return self

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if CONTROL in self.arms:
            raise ValueError('"control" is always the live version. Give this arm another name')
        if self.mode == "shadow" and self.shares is not None:
            raise ValueError('in shadow mode every arm answers every row. Set "mode": "split" to use shares')
        if self.mode == "shadow" and self.metric == "reward":
            raise ValueError('a reward follows only from an answer that was served. Set "mode": "split"')
        if self.labels == "queue" and self.mode != "shadow":
            raise ValueError('the label queue needs the answer of every arm for a row. Set "mode": "shadow"')
        if self.labels == "queue" and self.default_label is not None:
            raise ValueError(
                "with the label queue, a row without a label is one that nobody has looked at, so a default "
                'would be wrong. Leave out `default_label` or "labels": "queue"'
            )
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

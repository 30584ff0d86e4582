"""Checks an ensemble's description, which the routes, the console and experiments read without checks.

Keys that are not named here are allowed, since later releases add some.
"""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ensembles.data.schema import Label
from ensembles.decisions.learned import Decisions
from ensembles.decisions.options import described_steps
from ensembles.ensemble import Ensemble
from ensembles.errors import quoted
from ensembles.flaws import Flaw, require

Scores = dict[str, float | None]
_Share = Annotated[float, Field(ge=0, le=1 + 1e-9)]

# What a server says of a version, beside its description.
SERVER_KEYS = {"name", "version", "revision", "experiment"}


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Input(_Part):
    name: str
    type: str
    categories: list[Any] = []


class _Reading(_Part):
    reading: str
    why: str


class _Member(_Part):
    digest: str
    type: str
    compiled: bool
    why: str | None = None
    cost: float
    weight: float
    scores: Scores | None = None
    readings: list[_Reading] = []


class _Stage(_Part):
    member: str
    threshold: float | None
    exit_share: float = 0


class _Learned(_Part):
    weights: dict[str, float] = {}
    stages: list[_Stage] = []


class _Combiner(_Part):
    kind: str
    learned: _Learned


class _Point(_Part):
    predicted: _Share
    observed: _Share
    rows: Annotated[int, Field(ge=1, lt=2**63)]


class _Reliability(_Part):
    log_loss: float | None
    brier: float | None
    calibration_error: float
    reliability: Annotated[list[_Point], Field(min_length=1)]


class _Class(_Part):
    """Its other keys are the step's figures."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: Scores = Field(init=False)

    rows: int


class _ByClass(_Part):
    by_class: dict[str, _Class]


class _Calibrated(_ByClass):
    method: str
    slope: float = 1
    intercept: float = 0
    temperature: float = 1
    before: _Reliability
    after: _Reliability


class _Costs(_ByClass):
    before: float | None
    after: float | None


class _Abstained(_ByClass):
    limit: float
    min_confidence: float
    answered: float | None
    error: float | None


class _Covered(_Part):
    level: float
    covered: float | None
    mean_size: float | None = None
    mean_width: float | None = None
    by_class: dict[str, _Class] = {}


class _Achieved(_Part):
    calibrate: _Calibrated | None = None
    costs: _Costs | None = None
    max_error: _Abstained | None = None
    coverage: _Covered | None = None


class _Description(_Part):
    task: Literal["classification", "regression"]
    classes: list[Any] | None
    inputs: list[_Input]
    example: dict[str, str | float | bool]
    combiner: _Combiner
    threshold: dict[str, float] | None
    unknown: str
    members: dict[str, _Member]
    scores: Scores | None
    recall_by_class: Scores | None = None
    data_rows: int
    achieved: _Achieved | None = None
    segments: list[str] = []
    label_delay: Annotated[float, Field(ge=0)] = 0
    default_label: Label | None = None
    warnings: list[str] = []


def audit_description(ensemble: Ensemble) -> None:
    try:
        found = _Description.model_validate_json(json.dumps(ensemble.description, allow_nan=False))
        steps = described_steps(ensemble.description)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise Flaw(f"its description is malformed at {quoted(place)}") from None
    except ValueError:
        raise Flaw("its description holds a number that is not finite") from None
    require(not SERVER_KEYS & ensemble.description.keys(), "its description has keys that are a server's own")
    inputs = [(column.name, column.kind, list(column.categories)) for column in ensemble.schema.inputs]
    members = {name: member.compiled for name, member in zip(ensemble.names, ensemble.members, strict=True)}
    true = {
        "task": (found.task == "regression") == ensemble.is_regression,
        "classes": found.classes == (ensemble.classes and list(ensemble.classes)),
        "inputs": [(column.name, column.type, column.categories) for column in found.inputs] == inputs,
        "example": found.example.keys() == set(ensemble.schema.names),
        "members": {name: member.compiled for name, member in found.members.items()} == members,
        "stages": [stage.member for stage in found.combiner.learned.stages]
        == ensemble.combiner.stage_names(ensemble.names),
        "segments": set(found.segments) <= set(ensemble.schema.names),
        "default_label": found.default_label is None
        or (found.default_label in found.classes if found.classes else type(found.default_label) is float),
        "steps": (ensemble.decisions or Decisions()).are_those_of(steps, ensemble.classes),
    }
    for key, holds in true.items():
        require(holds, f"its description misstates its {key}")

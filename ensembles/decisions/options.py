"""The steps after the combiner as a definition writes them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from ensembles.decisions.rescaling import Rescaling, Transform
from ensembles.errors import quoted
from ensembles.metrics import LARGEST_COST
from ensembles.options import Options

Share = Annotated[float, Field(gt=0, lt=1)]


class Coverage(Options):
    level: Share
    by_class: bool = False


def _shape(value: Any) -> str:
    return "(mapping)" if isinstance(value, Mapping | Coverage) else "(number)"


def _method(value: Any) -> Any:
    if not isinstance(value, bool) and value != "isotonic":
        raise ValueError(f"it must be `true`, `false` or `isotonic`, not {quoted(value)}.")
    return value


def _bounds(ends: list[float | None]) -> list[float | None]:
    given = [end for end in ends if end is not None]
    if len(ends) != 2 or given != sorted(given):
        raise ValueError("give the lower bound and then the upper, as in [0, 100] or [0, null].")
    return ends


class DecisionOptions(Options):
    """`threshold` is not among these keys: it learns nothing, and the combiner itself applies it."""

    output: Transform | None = None
    clip: Annotated[list[float | None], AfterValidator(_bounds)] | None = None
    calibrate: Annotated[bool | Literal["isotonic"], BeforeValidator(_method)] | None = None
    costs: (
        Annotated[dict[str, Annotated[float, Field(ge=0, le=LARGEST_COST)]], Field(min_length=1)] | None
    ) = None
    max_error: Annotated[float, Field(ge=1e-6, lt=1)] | None = None
    coverage: (
        Annotated[
            Annotated[Share, Tag("(number)")] | Annotated[Coverage, Tag("(mapping)")], Discriminator(_shape)
        ]
        | None
    ) = None

    @model_validator(mode="after")
    def _steps_agree(self) -> Self:
        if self.costs and self.calibrate is False:
            raise ValueError("`costs` decides by calibrated probabilities. Leave out `calibrate: false`.")
        return self

    def written_steps(self) -> dict[str, Any]:
        """The keys that ask for a step, with their values as JSON."""
        written = self.model_dump(mode="json", include=set(DecisionOptions.model_fields))
        return {key: value for key, value in written.items() if value}

    @property
    def learned(self) -> list[str]:
        """The keys whose steps are learned from the labels of `data`."""
        return [key for key in ("calibrate", "costs", "max_error", "coverage") if getattr(self, key)]

    @property
    def calibrates(self) -> bool:
        return bool(self.calibrate or self.costs)

    @property
    def wanted_coverage(self) -> Coverage | None:
        return Coverage(level=self.coverage) if isinstance(self.coverage, float) else self.coverage

    @property
    def rescaling(self) -> Rescaling | None:
        if not (self.output or self.clip):
            return None
        low, high = self.clip or (None, None)
        return Rescaling(self.output, -math.inf if low is None else low, math.inf if high is None else high)


NO_STEPS = DecisionOptions()


def described_steps(description: Mapping[str, Any]) -> DecisionOptions:
    """The steps of a version, from its description."""
    keys = description.keys() & DecisionOptions.model_fields.keys()
    return DecisionOptions.model_validate({key: description[key] for key in keys})

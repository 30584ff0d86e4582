"""The pydantic base class and the field types that all parts of a definition share."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from ensembles.errors import quoted

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class Options(BaseModel):
    """A part of a definition. It is immutable, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def as_list(value: Any) -> Any:
    """Lets a definition write one string where a list of them is expected."""
    return [value] if isinstance(value, str) else value


def _printable(name: str) -> str:
    if not name.isprintable() or name != name.strip():
        raise ValueError("a name cannot hold control characters, or begin or end with a space.")
    return name


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (found := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhdw])\s*", value.lower())):
        raise ValueError(
            f'{quoted(value)} is not a duration. Write a number and s, m, h, d or w, such as "90d"'
        )
    if "M" in value:
        raise ValueError(
            f'{quoted(value)} could mean months or minutes. Write days, such as "90d", or "m" for minutes'
        )
    return float(found[1]) * SECONDS[found[2]]


Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
File = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Probability = Annotated[float, Field(ge=0, le=1)]
# In seconds.
Duration = Annotated[
    float, Field(ge=0, le=1e12), BeforeValidator(_seconds, json_schema_input_type=str | float)
]

"""The pydantic base class and the field types that all parts of a definition share."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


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


Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
File = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Probability = Annotated[float, Field(ge=0, le=1)]

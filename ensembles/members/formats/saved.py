"""What the reader of every file format returns."""

from dataclasses import dataclass, field
from typing import Any

from ensembles.data.schema import Kind


@dataclass(frozen=True)
class Saved:
    """The object in a file, and what the file says about it."""

    model: Any
    other_version: str | None = None  # of the scikit-learn that saved it, if that is not the installed one
    columns: dict[str, Kind] = field(default_factory=dict)  # from an MLflow signature

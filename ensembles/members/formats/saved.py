"""What the reader of every file format returns."""

from dataclasses import dataclass, field
from typing import Any

from ensembles.members.formats.origins import Origin


@dataclass(frozen=True)
class Saved:
    """The object in a file, and what the file says about it."""

    model: Any
    other_versions: tuple[Origin, ...] = ()  # its origins in other versions than the installed ones
    columns: dict[str, str] = field(default_factory=dict)  # from an MLflow signature

"""The hooks through which the rest of the service reports what it does. All are safe from any thread."""

from pathlib import Path
from typing import Any


class Monitor:
    def __init__(self, registry: Any, folder: Path | None = None) -> None:
        """`folder` is shared by the workers of one server, if it has several."""

    def __enter__(self) -> None:
        """Begin to publish this worker's counts."""

    def __exit__(self, *error: object) -> None:
        """Publish for the last time."""

    def scored(self, batch: Any) -> None:
        """A batch was answered."""

    def request(self, route: str, ensemble: str, status: int, seconds: float) -> None:
        """A request ended."""

    def build_failed(self, ensemble: str) -> None:
        """A change could not be built."""

    def dropped(self, ensemble: str, records: int = 1) -> None:
        """Records of predictions were shed."""

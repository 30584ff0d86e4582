"""The hooks through which the rest of the service reports what it does. All are safe from any thread."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any


class Monitor:
    def __init__(self, live: Callable[[], Iterable[Any]], folder: Path | None = None) -> None:
        """`live` gives the live versions. `folder` is shared by the workers of one server, if it has several."""

    def start(self) -> None:
        """Begin to publish this worker's counts."""

    def stop(self) -> None:
        """Publish for the last time."""

    def scored(self, version: Any, table: Any, result: Any) -> None:
        """A batch was answered by `version`."""

    def request(self, ensemble: str, route: str, status: int, seconds: float) -> None:
        """A request ended. `ensemble` is a name that is being served, or empty."""

    def build_failed(self, ensemble: str) -> None:
        """A change could not be built."""

    def dropped(self, ensemble: str, records: int = 1) -> None:
        """Records of predictions were shed."""

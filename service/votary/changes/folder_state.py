"""What the state folder remembers of each definition in this replica's models folder, in STATE/applied/."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError

from votary.errors import reporting_full_disk


class StateFile(BaseModel):
    """A JSON file whose keys are the fields. One that is missing or unreadable gives the defaults."""

    file_name: ClassVar[str]  # with {} for the ensemble's name

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((folder / cls.file_name.format(name)).read_bytes())
        return cls()

    def write(self, folder: Path, name: str) -> None:
        with reporting_full_disk():
            path = folder / self.file_name.format(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder, prefix=".") as drafts:
                (draft := Path(drafts, "draft")).touch(mode=0o600)  # a problem may quote a row of `data`
                draft.write_text(self.model_dump_json())
                draft.replace(path)


class SyncState(StateFile):
    """How the last attempt to apply a definition ended. It is written under the folder's lease."""

    file_name = "{}"

    signature: str = ""  # of the files that were tried
    at: float = 0  # when they were tried
    problem: str | None = None  # why they were refused, or what is superseded
    live: int | None = None  # the version that was live then
    fingerprint: str | None = None  # of this folder's last definition that was applied, by any replica
    application: int = 0  # that definition's id in the store's log of applied definitions
    seen_fingerprint: str | None = None  # of this folder's last definition, applied or not
    seen: int = 0  # that definition's id in the store's log of seen definitions


class Sighting(StateFile):
    """When a definition was first seen here.

    This keeps an edit's age while the store cannot: the database is down, or a file cannot be read.
    """

    file_name = ".sightings/{}"

    at: float = 0
    fingerprint: str | None = None  # None if the definition or one of its files could not be read
    writes: dict[str, tuple[int, int] | None] = {}  # see `DefinitionSnapshot.writes`

    def is_repeated_by(self, later: "Sighting") -> bool:
        """Whether both are of one edit. Making a file readable, as by chmod, is not a new edit."""
        if self.fingerprint:
            return self.fingerprint == later.fingerprint
        return bool(self.writes) and self.writes.items() <= later.writes.items()

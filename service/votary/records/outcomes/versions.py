"""What is kept of a version beside its outcomes, so that they can be read after it has been deleted.

The fields of `RecordedVersion` and the layout that follows from them are part of the stored format.
"""

import re
from functools import cached_property
from typing import Any, Self

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray
from pydantic import BaseModel

from ensembles.data.schema import Label, spelled
from votary.records.join import Mask
from votary.records.log import RecordLog
from votary.registry import Version
from votary.scoring.request import MAX_NAME
from votary.store.record_tables import OUTCOME_LOGS, outcome_versions

NOT_RUN = -2  # in place of a member's vote for a class. In a regression it is NaN.
MISSING, OTHER = 0, 1  # the codes of a segment that has no value, and of the values past MAX_VALUES
FIRST_VALUE = 2
MAX_VALUES = 1000  # of one of `segments`, for each version
MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?")


def segment_value(cell: object) -> str:
    """A cell as text, the same in every request format. A day may come as a time, and 0.1 in 32 bits."""
    if isinstance(cell, float) and not cell.is_integer() and float(np.float32(cell)) == cell:
        cell = float(str(np.float32(cell)))
    text = spelled(cell)
    return day[1] if (day := MIDNIGHT.fullmatch(text)) else text[:MAX_NAME].encode(errors="replace").decode()


class RecordedVersion(BaseModel):
    ensemble: str
    number: int
    classes: list[Label] | None
    positive: int  # of two classes, the index of the one that precision and recall are about
    names: list[str]  # of the members, as are the next two
    keys: list[str]
    gives: list[str]
    description: dict[str, Any]  # without the inputs
    segments: dict[str, list[str]]  # by column, the values whose codes start at FIRST_VALUE

    @classmethod
    def of(cls, version: Version) -> Self:
        from ensembles.builds.scores import positive_class

        ensemble, description = version.ensemble, version.ensemble.description
        known = {column.name: column.categories for column in ensemble.schema.inputs}
        return cls(
            ensemble=version.name,
            number=version.number,
            classes=list(ensemble.classes) if ensemble.classes else None,
            positive=positive_class(ensemble.threshold),
            names=list(ensemble.names),
            keys=[member.key for member in ensemble.members],
            gives=[member.gives for member in ensemble.members],
            description={
                key: value for key, value in description.items() if key not in ("inputs", "example")
            },
            # The known categories come first, so that callers' stray values cannot crowd them out.
            segments={
                column: list(dict.fromkeys(map(segment_value, known[column][:MAX_VALUES])))
                for column in description.get("segments", ())
                if column in known
            },
        )

    @cached_property
    def layout(self) -> np.dtype[np.void]:
        """Probabilities keep all their digits, since rounding would tie rows that a ranking tells apart."""
        members, width = len(self.names), len(self.classes or ())
        answer = "<f8" if not width else "i1" if width < 128 else "<i4"
        fields: list[Any] = [
            ("key", "<u8"),
            ("time", "<f8"),
            ("answer", answer),
            ("votes", answer, (members,)),
        ]
        if width:
            fields += [("probabilities", "<f8", (width,)), ("outputs", "<f8", (members, width))]
        if self.description.get("coverage"):
            fields.append(("set", "?", (width,)) if width else ("interval", "<f8", (2,)))
        if self.segments:
            fields.append(("segments", "<u2", (len(self.segments),)))
        return np.dtype(fields)

    def ran(self, votes: NDArray[Any]) -> Mask:
        """Where these recorded votes are those of a member that ran."""
        ran: Mask = votes != NOT_RUN if self.classes else ~np.isnan(votes)
        return ran

    @property
    def log(self) -> RecordLog:
        return RecordLog(self.ensemble, f"{OUTCOME_LOGS}version {self.number}", self.layout)


def read_versions(db: sa.Connection, ensemble: str, number: int | None = None) -> list[RecordedVersion]:
    """Those that have outcomes, or just this one, oldest first."""
    column = outcome_versions.c
    query = sa.select(column.recorded).where(column.ensemble == ensemble).order_by(column.number)
    if number is not None:
        query = query.where(column.number == number)
    return [RecordedVersion.model_validate(each) for each in db.scalars(query)]


def write_version(db: sa.Connection, version: RecordedVersion) -> None:
    delete_version(db, version)
    row = {"ensemble": version.ensemble, "number": version.number, "recorded": version.model_dump()}
    db.execute(outcome_versions.insert(), row)


def delete_version(db: sa.Connection, version: RecordedVersion) -> None:
    column = outcome_versions.c
    db.execute(
        outcome_versions.delete().where(column.ensemble == version.ensemble, column.number == version.number)
    )

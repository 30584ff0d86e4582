"""The text of a CSV file's cells, kept beside the frame of the values that were guessed from it.

A guess loses the spelling: `true` becomes True, `+44` 44 and `1.10` 1.1. A member that takes such a column
as text must be tried on the text, as a request would bring it.
"""

from dataclasses import dataclass
from typing import Any

from ensembles.data.from_frames import as_table, positions_of
from ensembles.data.schema import Schema
from ensembles.data.table import Table

WRITTEN = "written"  # the key in a frame's `attrs`


@dataclass(frozen=True, eq=False)
class Written:
    columns: dict[str, Any]  # Arrow arrays, whose positions are the frame's index

    def __deepcopy__(self, memo: object) -> "Written":
        """pandas copies `attrs` into every selection of a frame."""
        return self


def as_written(schema: Schema, frame: Any) -> Table:
    """`as_table` for rows of `data` or `expect`."""
    if written := frame.attrs.get(WRITTEN):
        frame = frame.copy(deep=False)
        for column, j in zip(schema.inputs, positions_of(schema, list(frame)), strict=True):
            # A list of categories finds a value under any spelling.
            if column.kind in ("category", "text") and not column.categories:
                cells = written.columns[frame.columns[j]].take(frame.index.to_numpy())
                frame.isetitem(j, cells.to_pandas().set_axis(frame.index))
    return as_table(schema, frame)

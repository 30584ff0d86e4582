"""Converts a Table to what the original model was given in training: a frame, array, texts or dicts."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import numpy as np

from ensembles.data.table import Table
from ensembles.stored import stored

Form = Literal["frame", "array", "texts", "records"]
# How a column's values are held: as its kind implies ("plain"), as a pandas category, with None for a
# missing value, with whole numbers as integers, or with ISO 8601 text parsed into dates.
Holding = Literal["plain", "category", "none", "integers", "dates"]


@stored("member.feed")
@dataclass(frozen=True)
class InputConverter:
    """Dtypes are set here rather than inferred by pandas, so that other rows cannot change a row's answer."""

    form: Form
    names: tuple[str, ...]
    holdings: tuple[Holding, ...]  # one for each name
    dtype: str = "float64"  # of the number columns

    def __call__(self, table: Table) -> Any:
        if self.form == "texts":
            return table.column(0).tolist()
        if self.form == "records":
            rows = (zip(self.names, row.values(), strict=True) for row in table.to_rows())
            return [{name: cell for name, cell in row if cell is not None} for row in rows]
        if not table.schema.coded and set(self.holdings) == {"plain"}:
            matrix = table.values.astype(self.dtype)  # a copy, since a step may work in place
            return (
                matrix if self.form == "array" else _pandas().DataFrame(matrix, None, self.names, copy=False)
            )
        columns = [self._column(table, j) for j in range(len(self.names))]
        if self.form == "array":
            return np.column_stack(columns)
        pd = _pandas()
        series = (pd.Series(column, dtype=column.dtype, copy=False) for column in columns)
        return pd.DataFrame(dict(zip(self.names, series, strict=True)), copy=False)

    def _column(self, table: Table, j: int) -> Any:
        cells, column, holding = table.column(j), table.schema.inputs[j], self.holdings[j]
        if holding == "category":
            known = _pandas().Index(column.categories)
            return _pandas().Categorical.from_codes(known.get_indexer(cells), known)
        if holding == "none":
            return np.where(cells == cells, cells, None)  # type: ignore[call-overload]
        if holding == "dates":
            moments = [datetime.fromisoformat(c).replace(tzinfo=None) if c == c else None for c in cells]
            return np.array(moments, dtype="datetime64[us]")
        if holding == "integers":
            whole = [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells.tolist()]
            return np.array(whole, dtype=np.int64 if all(type(c) is int for c in whole) else object)
        if column.kind == "any" and not isinstance(column.typical, str):
            return cells if any(isinstance(cell, str) for cell in cells) else cells.astype(self.dtype)
        return cells.astype(self.dtype) if column.kind == "number" else cells


def _pandas() -> Any:
    import pandas

    return pandas

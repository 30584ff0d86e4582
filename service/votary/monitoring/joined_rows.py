"""The rows of many batches side by side. Their words stay apart, since joining those would be slow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ensembles.data.table import Indices, Table


class JoinedRows:
    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables
        self.table = Table(tables[0].schema, np.concatenate([table.values for table in tables]))

    def words(self, j: int, rows: Indices) -> list[Any]:
        """The cells of column `j` in these rows."""
        owners = np.searchsorted(np.cumsum([len(table) for table in self._tables]), rows, "right").tolist()
        codes = self.table.values[rows, j].tolist()
        return [self._tables[owner].cell(j, code) for owner, code in zip(owners, codes, strict=True)]

    def count_unknown(self, j: int) -> int:
        if j in self.table.schema.numeric_categorical:
            return int(self.table.unknown(j).sum())
        if not (self.table.values[:, j] < 0).any():
            return 0
        return sum(int(table.unknown(j).sum()) for table in self._tables if table.words)

"""The rows of many batches side by side. Their words stay apart, since joining those would be slow."""

from collections.abc import Sequence

import numpy as np

from ensembles.data.cells import Word
from ensembles.data.table import Indices, Table


class JoinedRows:
    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables
        values = tables[0].values if len(tables) == 1 else np.concatenate([table.values for table in tables])
        self.table = Table(tables[0].schema, values)

    def take(self, rows: Indices) -> Table:
        """These rows, with their words."""
        schema, values = self.table.schema, self.table.values[rows]
        owners = np.searchsorted(np.cumsum([len(table) for table in self._tables]), rows, "right")
        words: list[Word] = []
        for j in schema.coded:
            (places,) = (values[:, j] < 0).nonzero()
            cells = zip(owners[places].tolist(), values[places, j].tolist(), strict=True)
            values[places, j] = -1 - len(words) - np.arange(len(places))
            words += (self._tables[owner].cell(j, code) for owner, code in cells)
        return Table(schema, values, words)

    def count_unknown(self, j: int) -> int:
        if j in self.table.schema.numeric_categorical:
            return int(self.table.unknown(j).sum())
        if not (self.table.values[:, j] < 0).any():
            return 0
        return sum(int(table.unknown(j).sum()) for table in self._tables if table.words)

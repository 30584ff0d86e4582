"""Tells a CSV row whose values are all missing from the empty rows with which spreadsheets pad a table.

Both are written `,,`, or as an empty line in a table of one column. Where each row carries its own id or
label, such a row holds nothing and is dropped. Where answers are matched to rows by position, dropping a real
row would shift all the answers below it, so the table must show which it is.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ensembles.tables.limits import unreadable

MIN_SPACERS = 3  # empty rows, one after each filled row, that show a table to be double-spaced


class EmptyRows:
    """Filters the batches of one table, in order.

    Empty rows below the last filled one are held back, since only what follows them shows whether they end
    the table.
    """

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self.inputs: set[int] | None = None  # the columns that are scored, if answers go by position
        self._gapless = set(range(len(names)))  # the columns that have a value in every filled row
        self._rows = self._held = self._kept = 0

    def __call__(self, batch: pa.RecordBatch, *, last: bool) -> pa.RecordBatch:
        empty = self._empty(batch)
        filled = batch if empty is None else batch.filter(pc.invert(empty))
        if self.inputs is None:
            return filled
        self._gapless = {j for j in self._gapless if not filled.column(j).null_count}
        if empty is not None or self._held:
            batch = self._in_place(batch, filled, last)
        self._rows += len(batch)
        return batch

    def _in_place(self, batch: pa.RecordBatch, filled: pa.RecordBatch, last: bool) -> pa.RecordBatch:
        """The batch with the empty rows that stand for missing values, and without the others."""
        if not (len(filled) or last):
            self._held += len(batch)
            return filled
        held = pa.RecordBatch.from_arrays([pa.nulls(self._held, pa.string())] * len(self._names), self._names)
        batch = pa.concat_batches([held, batch])
        empty = self._empty(batch).to_numpy(zero_copy_only=False)
        end = len(batch) - int(empty[::-1].argmin()) if len(filled) else 0
        inner, self._held = int(empty[:end].sum()), len(batch) - end
        if self._may_lack_all(has_values=bool(self._rows or end)):
            self._kept += inner
            # Padding below a table comes in runs. Dropping a real row there shifts no answer.
            return batch if last and self._held <= self._kept + 1 else batch[:end]
        is_spaced = empty.sum() >= MIN_SPACERS and (empty[1:] | empty[:-1]).all()
        if inner and not is_spaced:
            raise unreadable(
                "the row is empty, and nothing shows whether it is padding or a row of missing values that "
                "needs an answer in its place. Remove it, write NA in its cells, or name an id column.",
                self._rows + int(empty.argmax()),
            )
        return filled

    def _may_lack_all(self, *, has_values: bool) -> bool:
        """Whether the other rows lack values in so many columns that a row without any is no surprise.

        One input may have no other gap by chance. Any other such column is an id, which a real row has.
        """
        if len(self._names) == 1:
            return False
        return not has_values or (len(self._gapless) <= 1 and self._gapless <= (self.inputs or set()))

    def _empty(self, batch: pa.RecordBatch) -> Any:
        """Which rows are empty, or None if none is. In a table of one column, `""` is a value."""
        empty = None
        for cells in batch.columns:
            blank = cells.is_null() if len(self._names) == 1 else pc.fill_null(pc.ascii_is_space(cells), True)
            empty = blank if empty is None else pc.and_(empty, blank)
            if not empty.true_count:
                return None
        return empty

"""Converts a Table to what the original model was given in training: a frame, array, texts or dicts."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import compress, repeat
from typing import Any, Literal, NamedTuple

import numpy as np

from ensembles.data.schema import Input, Schema, SchemaCache
from ensembles.data.table import Floats, Indices, Table
from ensembles.errors import InputError
from ensembles.members.inputs.dtypes import NUMERIC, OWN, TEXT, Dtype, codes_among
from ensembles.members.inputs.frames import frame_of
from ensembles.stored import stored

Form = Literal["frame", "array", "texts", "series", "records"]
Missing = Literal["nan", "absent"]  # what "records" hold for a missing value: NaN, or no such key
# How a column without a Dtype is held: as its kind implies ("plain"), as a pandas category, or with None for
# a missing value. Only members that an earlier release stored have "integers" and "dates".
Holding = Literal["plain", "category", "none", "integers", "dates"]

MAX_LAYOUTS = 64  # that one converter keeps, since callers choose which columns hold floats
_UNTYPED = tuple(Dtype(name, widens=widens) for name in (OWN, NUMERIC) for widens in (False, True))


@stored("member.feed")
@dataclass(frozen=True)
class InputConverter:
    """Dtypes are set here rather than inferred by pandas, so that other rows cannot change a row's answer."""

    form: Form
    names: tuple[str, ...]
    holdings: tuple[Holding, ...]  # one for each name
    dtype: str = "float64"  # of the number columns that have no Dtype
    dtypes: tuple[Dtype | None, ...] = ()  # one for each name, or none at all
    missing: Missing = "absent"

    @property
    def each_dtype(self) -> tuple[Dtype | None, ...]:
        """`dtypes`, always with one entry for each name."""
        return self.dtypes or (None,) * len(self.names)

    @property
    def float32_inputs(self) -> list[int]:
        """The positions of the columns whose own dtype holds only float32 values."""
        return [j for j, dtype in self._typed.items() if "float32" in (dtype.name, dtype.rounded)]

    @cached_property
    def _typed(self) -> dict[int, Dtype]:
        return {j: dtype for j, dtype in enumerate(self.dtypes) if dtype}

    @cached_property
    def _untyped(self) -> list[int]:
        """The columns of words in which a float reaches the model as a plain float64."""
        is_plain = self.dtype == "float64"
        return [j for j, dtype in self._typed.items() if is_plain and dtype in _UNTYPED]

    @cached_property
    def _texts(self) -> list[int]:
        return [j for j, dtype in self._typed.items() if dtype.family == "text" or dtype.gaps == TEXT]

    @cached_property
    def _layouts(self) -> dict[tuple[int, ...], "_Layout"]:
        return {}

    def _layout(self, schema: Schema) -> "_Layout":
        """It depends on the schema, since a column of kind "any" has the kind that the ensemble gave it."""
        if (layout := self._layouts.get(schema.coded)) is None:
            plain = (None, Dtype(self.dtype), Dtype(self.dtype, widens=True), *_UNTYPED)
            is_plain = [
                d in plain and h == "plain" for d, h in zip(self.each_dtype, self.holdings, strict=False)
            ]
            floats = np.setdiff1d(np.flatnonzero(is_plain), schema.coded).astype(np.intp)
            others = np.setdiff1d(np.arange(len(self.names)), floats).tolist()
            layout = _Layout(floats, others)
            if len(self._layouts) < MAX_LAYOUTS:
                self._layouts[schema.coded] = layout
        return layout

    @cached_property
    def _header(self) -> Any:
        return _pandas().Index(self.names)

    @cached_property
    def _category_dtypes(self) -> dict[int, Any]:
        return {}

    def answer(
        self, table: Table, example: Table, predict: Callable[[Any, int], tuple[Floats, Any]]
    ) -> tuple[Floats, Any]:
        """The values and votes for all rows. `predict` is given each batch, and its number of rows."""
        table = self._with_plain_floats(table)
        groups = self.groups(table)
        if len(groups) == 1 and self._padded(table, example) is table:
            return predict(self._convert(table), len(table))
        places, values, votes = [], [], []
        for rows, given, count in self.batches(table, example, groups):
            some_values, some_votes = predict(given, count)
            places.append(rows)
            values.append(some_values[: len(rows)])
            votes += [] if some_votes is None else [some_votes[: len(rows)]]
        order = np.concatenate(places).argsort()
        return np.concatenate(values)[order], np.concatenate(votes)[order] if votes else None

    def _with_plain_floats(self, table: Table) -> Table:
        """The table with a number column in place of each one of unknown type that holds only floats.

        All are read in one pass over the words, which costs far less than a pass for each column.
        """
        words, schema = table.words, table.schema
        # A slice still holds all the words of the table that it was cut from.
        if not (
            self._untyped and 0 < len(words) <= table.values.size and {*self._untyped} <= {*schema.coded}
        ):
            return table
        cells = np.fromiter(words, object, len(words))
        cells[~np.fromiter(map(operator.is_, map(type, words), repeat(float)), bool, len(words))] = np.inf
        # No cell is infinite, so infinity marks any but a float. The last two are for a category and a null.
        numbers, codes = np.append(cells.astype(np.float64), [np.inf, np.nan]), table.values[:, self._untyped]
        places = np.where(codes < 0, -1 - codes, np.where(codes >= 0, -2, -1))
        found = numbers[places.astype(np.intp)]
        is_plain = ~np.isinf(found).any(axis=0)
        if not (columns := tuple(compress(self._untyped, is_plain))):
            return table
        values = table.values.copy()
        values[:, columns] = found[:, is_plain]
        return Table(_with_numbers(schema, columns), values, words)

    def batches(
        self, table: Table, example: Table, groups: list[Indices] | None = None
    ) -> Iterator[tuple[Indices, Any, int]]:
        """The rows that get the same dtypes: their positions, their converted form, and its length."""
        for rows in groups or self.groups(table):
            batch = self._padded(table[rows], example)
            try:
                yield rows, self._convert(batch), len(batch)
            except InputError as error:
                error.row = int(rows[min(error.row or 0, len(rows) - 1)])
                raise

    def groups(self, table: Table) -> list[Indices]:
        """The positions of the rows in each batch."""
        typed = (j for j in self._layout(table.schema).others if j in self._typed)
        variants = [v for j in typed if (v := self._typed[j].variants(table, j)) is not None]
        if not variants:
            return [np.arange(len(table))]
        group = np.unique(np.column_stack(variants), axis=0, return_inverse=True)[1].ravel()
        return np.split(group.argsort(kind="stable"), np.bincount(group).cumsum()[:-1])

    def _padded(self, batch: Table, example: Table) -> Table:
        """The batch, with one more row if a column of text has only missing values.

        Code such as `astype("category")` needs a value to see what the column holds.
        """
        if not (empty := [j for j in self._texts if np.isnan(batch.values[:, j]).all()]):
            return batch
        both = Table.concat([batch, example])
        values = both.values.copy()
        values[-1] = values[0]
        values[-1, empty] = both.values[-1, empty]
        return Table(batch.schema, values, both.words)

    def __call__(self, table: Table) -> Any:
        """The converted form of rows that all get the same dtypes."""
        if self._typed and len(self.groups(table)) > 1:
            raise ValueError("the rows are of several types")
        return self._convert(table)

    def _convert(self, table: Table) -> Any:
        if self.form == "texts":
            return table.column(0).tolist()
        if self.form == "series":
            return _pandas().Series(table.column(0).tolist(), name=self.names[0])
        if self.form == "records":
            rows = (zip(self.names, row.values(), strict=True) for row in table.to_rows())
            if self.missing == "nan":
                return [{name: np.nan if cell is None else cell for name, cell in row} for row in rows]
            return [{name: cell for name, cell in row if cell is not None} for row in rows]
        floats, others = self._layout(table.schema)
        # Both make a copy, since a step may work in place.
        matrix = table.values.take(floats, axis=1) if others else table.values
        matrix = matrix.astype(self.dtype, copy=not others)
        if self.form == "array" and not others:
            return matrix
        columns = {j: self._column(table, j) for j in others}
        if self.form == "frame":
            return frame_of(self._header, matrix, floats, columns)
        columns.update(zip(floats.tolist(), matrix.T, strict=True))
        return np.column_stack([columns[j] for j in range(len(self.names))])

    def _column(self, table: Table, j: int) -> Any:
        if dtype := self._typed.get(j):
            typed = dtype.column(table, j)
            return typed.astype(self.dtype) if dtype.pandas is None and typed.dtype == "float64" else typed
        column, holding = table.schema.inputs[j], self.holdings[j]
        if holding == "category":
            return self._categorical(table, j)
        cells = table.column(j)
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

    def _categorical(self, table: Table, j: int) -> Any:
        pd, column = _pandas(), table.schema.inputs[j]
        if (dtype := self._category_dtypes.get(j)) is None:
            dtype = self._category_dtypes[j] = pd.CategoricalDtype(pd.Index(column.categories))
        if column.kind == "category" and not column.verbatim:
            codes = np.fmax(table.values[:, j], -1).astype(np.intp)
        else:
            codes = codes_among(dtype.categories, table.column(j))
        return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


class _Layout(NamedTuple):
    floats: Indices  # the columns that need only the converter's own dtype, and so are converted together
    others: list[int]


_narrowed: SchemaCache[dict[tuple[int, ...], Schema]] = SchemaCache(lambda _: {})


def _with_numbers(schema: Schema, columns: tuple[int, ...]) -> Schema:
    known = _narrowed.get(schema)
    if (found := known.get(columns)) is None:
        numbers = set(columns)
        found = Schema(tuple(Input(i.name) if j in numbers else i for j, i in enumerate(schema.inputs)))
        if len(known) < MAX_LAYOUTS:
            known[columns] = found
    return found


def _pandas() -> Any:
    import pandas

    return pandas

"""The Table: rows decoded once into a matrix of floats, the only form in which input reaches members."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.cells import Spelled, Word, encode_cells
from ensembles.data.schema import Input, Schema, SchemaCache, spelled
from ensembles.errors import InputError, nearest, quoted
from ensembles.stored import stored

if TYPE_CHECKING:
    import pandas as pd

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

MAX_SUGGESTED = 200  # the most categories among which a warning looks for the one that was meant


@stored("table")
@dataclass(slots=True, eq=False)
class Table:
    """`values` is a C-ordered float64 matrix of rows by inputs, never written to; NaN is a missing value.

    A number column holds its numbers. Any other holds an index into the input's categories, or `-1 - i`
    for `words[i]`: an unknown category, or free text (which is never missing, only empty).
    """

    schema: Schema
    values: Floats
    words: Sequence[Word] = ()

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Indices) -> "Table":
        return Table(self.schema, np.ascontiguousarray(self.values[rows]), self.words)

    def compacted(self) -> "Table":
        """These rows with only their own words. A slice holds all those of the table that it was cut from."""
        return Table.concat([self, self[:0]])

    @staticmethod
    def concat(tables: Sequence["Table"]) -> "Table":
        """The rows of tables that have the same schema."""
        if len(tables) == 1:
            return tables[0]
        schema = tables[0].schema
        values = np.concatenate([table.values for table in tables])
        words: list[Word] = []
        start = 0
        for table in tables:
            if table.words:
                # Only the words in use: a slice still holds all those of the table it was cut from.
                place = np.s_[start : start + len(table), list(schema.coded)]
                codes = values[place]
                used, index = np.unique(codes[codes < 0], return_inverse=True)
                codes[codes < 0] = -1 - len(words) - index
                values[place] = codes
                words += map(table.words.__getitem__, (-1 - used).astype(np.intp).tolist())
            start += len(table.values)
        return Table(schema, values, words)

    def column(self, j: int) -> NDArray[Any]:
        """The cells as sent: float64 for numbers, else objects with NaN for the missing ones."""
        codes, column = self.values[:, j], self.schema.inputs[j]
        if column.kind == "number":
            return codes
        distinct, index = np.unique(codes, return_inverse=True)
        return np.array([self.cell(j, code) for code in distinct.tolist()], dtype=object)[index]

    def floats(self, j: int) -> Floats | None:
        """The cells of column `j` if each is a float or missing, and else None. Far quicker than `column`."""
        codes = self.values[:, j]
        if self.schema.inputs[j].kind == "number":
            return codes
        present = codes == codes
        places = (-1 - codes[present]).astype(np.intp)
        # The first cell rules out most other columns.
        if len(places) and (places.min() < 0 or type(self.words[places[0]]) is not float):
            return None
        cells = list(map(self.words.__getitem__, places.tolist()))
        if not set(map(type, cells)) <= {float}:
            return None
        floats = np.full(len(codes), np.nan)
        floats[present] = np.fromiter(cells, np.float64, len(cells))
        return floats

    def cell(self, j: int, value: float) -> Any:
        """The cell that a stored value of column `j` stands for."""
        column = self.schema.inputs[j]
        if value != value:
            return np.nan
        if column.kind == "number":
            return value
        return column.categories[int(value)] if value >= 0 else self.words[int(-1 - value)]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        columns = {}
        for j, column in enumerate(self.schema.inputs):
            cells = self.column(j)
            if (
                column.kind == "any"
                and not column.verbatim
                and not any(isinstance(cell, str) for cell in cells)
            ):
                cells = cells.astype(np.float64)
            # Left to itself pandas would pick a type from the values, and so from the other rows.
            columns[column.name] = pd.Series(cells, dtype=cells.dtype)
        return pd.DataFrame(columns)

    def to_rows(self) -> list[dict[str, Any]]:
        """The rows as JSON objects, with None for a missing value."""
        columns = [[c if c == c else None for c in self.column(j).tolist()] for j in range(len(self.schema))]
        for j in self.schema.coded:
            if self.schema.inputs[j].verbatim:
                columns[j] = [str(c) if isinstance(c, Spelled) else c for c in columns[j]]
        return [dict(zip(self.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]

    def to(self, schema: Schema) -> "Table":
        """These rows in another schema. An "any" column that is not verbatim keeps the kind it has here."""
        if schema.key == self.schema.key:
            return self
        conversions = _conversions.get(self.schema)
        if (conversion := conversions.get(schema.key)) is None:
            conversion = conversions[schema.key] = _Conversion(self.schema, schema)
        return conversion.apply(self)

    def unknown(self, j: int) -> NDArray[np.bool_]:
        """A mask of the rows whose category in column `j` is one that no member was trained on."""
        codes, column = self.values[:, j], self.schema.inputs[j]
        if column.verbatim:  # its words include the known categories that were sent in another spelling
            words = np.unique(codes[codes < 0]).tolist()
            return np.isin(codes, [w for w in words if column.labels.find(self.cell(j, w)) is None])
        if column.kind != "number":
            return codes < 0
        if len(codes) <= 64:
            known = column.labels.exact
            return np.array([code == code and code not in known for code in codes.tolist()], dtype=bool)
        return ~(np.isin(codes, np.array(column.categories, dtype=np.float64)) | np.isnan(codes))

    def unknowns(self) -> list[InputError]:
        """One error for each column that has unknown categories, which names the first such row."""
        return unknowns_of([self])

    def refuse_gaps(self) -> None:
        """Raise for the first missing value in a `gapless` column."""
        if self.schema.gapless and (gaps := np.isnan(self.values[:, self.schema.gapless])).any():
            row, place = np.argwhere(gaps)[0].tolist()
            raise InputError(
                "the value is missing, and nothing shows what your code gives the DictVectorizer for that. "
                "Build again with `missing: nan` if it passes NaN or None, or with `missing: absent` if it "
                "leaves the key out.",
                code="missing_value",
                row=row,
                column=self.schema.names[self.schema.gapless[place]],
            )

    def warnings(self) -> list[str]:
        if not (self.words or self.schema.numeric_categorical):  # every request asks, and few have any
            return []
        return [str(unknown) for unknown in self.unknowns()]


def unknowns_of(parts: Sequence[Table]) -> list[InputError]:
    """`Table.unknowns` for the rows of several tables, without joining them."""
    schema, found = parts[0].schema, []
    for j in schema.categorical if any(part.words for part in parts) else schema.numeric_categorical:
        start, count, first = 0, 0, None
        for part in parts:
            if (rows := part.unknown(j).nonzero()[0]).size:
                first = first or (start + int(rows[0]), spelled(part.cell(j, float(part.values[rows[0], j]))))
            start, count = start + len(part), count + len(rows)
        if first:
            found.append(_unknown_category(schema.inputs[j], *first, count))
    return found


def _unknown_category(column: Input, row: int, value: str, count: int) -> InputError:
    message = f"no member was trained on the category {quoted(value)}."
    # Among many categories a new one is seldom a misspelling, and the search takes milliseconds.
    is_short_list = len(column.categories) <= MAX_SUGGESTED and not column.partial
    if is_short_list and (close := nearest(value, column.categories)):
        message += f" Did you mean {quoted(close)}?"
    if count > 1:
        message += f" In all, {count} rows have unknown categories in this column."
    return InputError(message, code="unknown_category", row=row, column=column.name)


class _Conversion:
    """Converts Tables from one schema to another, by selecting columns and recoding their categories.

    `recoded` are the columns whose categories differ, which all go through the one array `lookup`, each from
    its offset in `starts`. `retyped` are those that hold cells in another way, and are encoded again.
    `unlisted` are those whose categories the target does not list, as with CatBoost, and so become words.
    """

    def __init__(self, source: Schema, target: Schema) -> None:
        self.columns = np.array(target.locate(source.names), dtype=np.intp)
        given = [source.inputs[j] for j in self.columns]
        self.schema = Schema(
            tuple(
                Input(new.name, old.kind, old.categories)
                if new.kind == "any" and not (old.verbatim or new.verbatim)
                else new
                for old, new in zip(given, target.inputs, strict=True)
            )
        )
        self.retyped: list[int] = []
        recoded, starts, unlisted = [], [], []
        lookup: list[float] = []
        for j, (old, new) in enumerate(zip(given, self.schema.inputs, strict=True)):
            if old.verbatim or new.verbatim:
                if (old.verbatim, old.categories) != (new.verbatim, new.categories):
                    self.retyped.append(j)
            elif old.kind != new.kind:
                self.retyped.append(j)
            elif new.kind == "category" and old.categories and not new.categories:
                unlisted.append(j)
            elif new.kind == "category" and old.categories != new.categories:
                # Two slots precede the categories: for a missing value, and for a word. Infinity marks
                # the cells that `apply` must look up one by one.
                recoded.append(j)
                starts.append(len(lookup) + 2)
                lookup += [np.nan, np.inf, *(new.labels.exact.get(c, np.inf) for c in old.categories)]
        self.recoded = np.array(recoded, dtype=np.intp)
        self.starts = np.array(starts, dtype=np.intp)
        self.lookup = np.array(lookup, dtype=np.float64)
        self.unlisted = np.array(unlisted, dtype=np.intp)
        self.spellings = np.array([spelled(c) for j in unlisted for c in given[j].categories], dtype=object)
        self.first_spellings = np.cumsum([0, *(len(given[j].categories) for j in unlisted)])[:-1]

    def apply(self, table: Table) -> Table:
        values = table.values.take(self.columns, axis=1)
        if not (self.retyped or self.recoded.size or self.unlisted.size):
            return Table(self.schema, values, table.words)
        words = list(table.words)
        if self.unlisted.size:
            codes = values.take(self.unlisted, axis=1)
            known = codes >= 0
            found = self.spellings[(codes + self.first_spellings)[known].astype(np.intp)].tolist()
            codes[known] = -1 - len(words) - np.arange(len(found))
            values[:, self.unlisted] = codes
            words += found
        if self.recoded.size:
            slots = np.fmax(np.maximum(values.take(self.recoded, axis=1), -1), -2).astype(np.intp)
            values[:, self.recoded] = codes = self.lookup[slots + self.starts]
            for row, place in zip(*np.isinf(codes).nonzero(), strict=True):
                j = self.recoded[place]
                cell = table.cell(self.columns[j], table.values[row, self.columns[j]])
                # Exact only: a member that knows "us" was never shown "US", though another member was.
                # But 7 is "7", for a member that had as text what another had as numbers.
                exact = self.schema.inputs[j].labels.exact
                code = exact.get(cell, exact.get(spelled(cell)))
                if code is None:
                    words.append(spelled(cell))
                values[row, j] = -len(words) if code is None else code
        for j in self.retyped:
            if (
                self.schema.inputs[j].kind == "number"
                and (floats := table.floats(self.columns[j])) is not None
            ):
                values[:, j] = floats
                continue
            cells = table.column(self.columns[j]).tolist()
            if table.schema.inputs[self.columns[j]].kind == "text":  # free text holds a missing value as ""
                cells = [cell or None for cell in cells]
            new = self.schema.inputs[j]
            if new.kind == "category" and not new.categories and (new.loose or not new.verbatim):
                cells = _as_listed(table.schema.inputs[self.columns[j]], cells)
            values[:, j] = encode_cells(new, cells, words)
        return Table(self.schema, values, words)


def _as_listed(column: Input, cells: list[Any]) -> list[Any]:
    """The cells, with any text that loosely matches a category of text spelled as that one is.

    A verbatim column keeps each spelling, and a model that lists no categories could not match them itself.
    """
    texts = {cell for cell in cells if type(cell) is str} if column.categories else set()
    found = {text: column.labels.find(text) for text in texts - column.labels.exact.keys()}
    listed = {text: column.categories[code] for text, code in found.items() if code is not None}
    listed = {text: category for text, category in listed.items() if isinstance(category, str)}
    return [listed.get(cell, cell) if type(cell) is str else cell for cell in cells] if listed else cells


# For each source schema, its conversions by the key of the target schema.
_conversions: SchemaCache[dict[str, _Conversion]] = SchemaCache(lambda _: {})

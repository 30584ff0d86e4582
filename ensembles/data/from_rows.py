"""Decodes rows as JSON brings them, objects or lists, into a Table.

The fast paths take exact names, known categories and plain numbers. Any other cell goes to `encode_cells`,
which defines what a cell means and words the errors.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ensembles.data.cells import Word, encode_cells
from ensembles.data.schema import Input, Schema, SchemaCache
from ensembles.data.table import Table
from ensembles.errors import InputError, listed, quoted


def from_rows(schema: Schema, rows: Sequence[Any]) -> Table:
    cells: list[Any] = []
    cells_of = schema.cells_of
    try:
        for row in rows:
            cells += cells_of(row)
    except (LookupError, TypeError):
        cells = _cells_of_any_rows(schema, rows)
    return from_cells(schema, cells)


def from_cells(schema: Schema, cells: list[Any]) -> Table:
    """A Table from its cells, row after row. The list is overwritten."""
    width = len(schema.inputs)
    words: list[Word] = []
    coders = _coders.get(schema)
    if len(cells) == width:  # most requests are one row of known categories and finite numbers
        row = cells.copy()
        try:
            for j, code_of in coders:
                row[j] = code_of(row[j])
            if math.hypot(*row) != math.inf:  # infinite if any cell is, even beside NaN
                return Table(schema, np.array([row], np.float64), words)
        except (KeyError, TypeError, OverflowError):
            pass
    for j, code_of in coders:
        try:
            cells[j::width] = map(code_of, cells[j::width])
        except (KeyError, TypeError):
            cells[j::width] = encode_cells(schema.inputs[j], cells[j::width], words)
    try:
        values = np.array(cells, dtype=np.float64)
        clean = values.ndim == 1 and not np.count_nonzero(np.isinf(values))
    except (ValueError, TypeError, OverflowError):
        clean = False
    if not clean:
        for j, column in enumerate(schema.inputs):
            if column.kind == "number":
                cells[j::width] = encode_cells(column, cells[j::width], words)
        values = np.array(cells, dtype=np.float64)
    return Table(schema, values.reshape(-1, width), words)


def known_codes(column: Input) -> dict[Any, int]:
    """The code of each cell that is exactly one of a column's categories."""
    if column.kind != "category":
        return {}
    if column.verbatim:  # a dict takes 1, 1.0 and True for one key
        return {label: code for code, label in enumerate(column.categories) if isinstance(label, str)}
    return column.labels.exact


def _make_coders(schema: Schema) -> list[tuple[int, Callable[[object], float]]]:
    """For each coded column, its position and a look-up that raises KeyError for all but known categories."""
    coders = []
    for j in schema.coded:
        column = schema.inputs[j]
        codes = {label: float(code) for label, code in known_codes(column).items()}
        if column.kind == "category":
            codes[None] = math.nan
        coders.append((j, codes.__getitem__))
    return coders


_coders = SchemaCache(_make_coders)


def _cells_of_any_rows(schema: Schema, rows: Sequence[Any]) -> list[Any]:
    """The cells of rows that are lists, or objects whose names match the inputs only loosely."""
    width = len(schema)
    cells: list[Any] = []
    names: tuple[object, ...] | None = None
    positions: list[int] = []
    for number, row in enumerate(rows):
        if isinstance(row, list | tuple | np.ndarray):
            if len(row) != width:
                raise InputError(
                    f"it has {len(row)} values, but the inputs are these {width}: {listed(schema.names)}.",
                    code="wrong_length",
                    row=number,
                )
            cells.extend(row)
        elif isinstance(row, Mapping):
            try:
                if tuple(filled := schema.filled(row)) != names:
                    names = tuple(filled)
                    positions = schema.locate(names)
            except InputError as error:
                error.row = number
                raise
            cells.extend(map(list(filled.values()).__getitem__, positions))
        else:
            raise InputError(
                f"{quoted(row)} is not a row. Send an object, or a list in the order of the inputs.",
                code="bad_row",
                row=number,
            )
    return cells

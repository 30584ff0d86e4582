"""Decodes batches of Arrow into Tables. A column of plain numbers costs nothing in Python, however many."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ensembles.data.cells import Word
from ensembles.data.from_frames import encode_column, from_columns
from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.errors import InputError

_NUMBERS = frozenset(pa.from_numpy_dtype(np.dtype(code)).id for code in "bBhHiIqQfd")


def not_numbers(types: Sequence[pa.DataType]) -> list[int]:
    """The places of the types that are neither integers nor floats of 32 or 64 bits."""
    return [j for j, kind in enumerate(types) if kind.id not in _NUMBERS]


def with_columns(batch: pa.RecordBatch, columns: Mapping[int, Any]) -> pa.RecordBatch:
    """The batch with these columns in place of its own."""
    if not columns:
        return batch
    arrays = [columns.get(j, own) for j, own in enumerate(batch.columns)]
    return pa.RecordBatch.from_arrays(arrays, batch.schema.names)


class BatchDecoder:
    """For batches whose columns have these `types`, and which hold the inputs at `positions`."""

    def __init__(self, schema: Schema, types: Sequence[pa.DataType], positions: Sequence[int]) -> None:
        self.schema, self._positions = schema, list(positions)
        types = [types[position] for position in positions]
        encoded = {*schema.coded, *not_numbers(types)}
        # Arrow gives the matrix a type that it thinks wide enough, which for int32 and float32 is float32.
        if not encoded and pa.float64() not in types:
            encoded = {0}
        self._encoded = sorted(encoded)
        self._nested = [schema.names[j] for j in self._encoded if pa.types.is_nested(types[j])]

    def __call__(self, batch: pa.RecordBatch) -> Table:
        if self._nested and len(batch):
            problem = "a cell must hold one value, not a list or an object."
            raise InputError(problem, code="bad_value", row=0, column=self._nested[0])
        schema, inputs, words = self.schema, batch.select(self._positions), list[Word]()
        encoded = {j: encode_column(schema.inputs[j], inputs.column(j), words) for j in self._encoded}
        numbers = with_columns(inputs, {j: pa.array(values, pa.float64()) for j, values in encoded.items()})
        values = numbers.to_tensor(null_to_nan=True).to_numpy()
        if np.isinf(values).any():
            return from_columns(schema, schema.names, inputs.column)  # which names the cell
        return Table(schema, values, words)

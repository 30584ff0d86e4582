"""The errors for rows that the original model refuses. Each names the row and the input at fault."""

import math

import numpy as np

from ensembles.data.table import Table
from ensembles.errors import InputError


def input_error(value: float, row: int, column: str | None, *, category: bool = False) -> InputError:
    """The error for a value that a model does not take: missing, an unknown category or out of range."""
    if math.isnan(value):
        code, text = "missing_value", "the value is missing, and the model takes no missing values. Send one."
    elif category:
        code, text = (
            "unknown_category",
            "the model refuses a category it was not trained on. Send a known one.",
        )
    else:
        code, text = "out_of_range", "the number is outside the range that the model takes. Check its unit."
    return InputError(text, code=code, row=row, column=column)


def trace_to_input(error: InputError, table: Table) -> InputError:
    """Restate a step's error in terms of the values that the caller sent.

    A step sees only what earlier steps gave it. Its NaN may come from an unknown category or from the
    logarithm of a negative number, and calling that a missing value would mislead.
    """
    if error.row is None or error.code not in ("missing_value", "out_of_range"):
        return error
    row, names = table[error.row : error.row + 1], table.schema.names
    if error.column in names:
        j = names.index(error.column)
        unknown = j in table.schema.categorical and bool(row.unknown(j)[0])
        return input_error(row.values[0, j], error.row, error.column, category=unknown)
    if error.code == "missing_value":
        (missing,) = np.isnan(row.values[0]).nonzero()
        # With nothing missing in the row, a step must have made NaN of a number outside its domain.
        value = math.nan if len(missing) else 0
        return input_error(value, error.row, names[missing[0]] if len(missing) == 1 else None)
    return error

"""Refusing the rows that the original refuses, with an error that names the row and the column."""

import math
from dataclasses import dataclass

import numpy as np

from ensembles.data.table import Table
from ensembles.engine.flow import Csr, Flow, Matrix
from ensembles.engine.kernels.columns import first_outside
from ensembles.engine.step import Step
from ensembles.errors import InputError
from ensembles.stored import stored

# The largest float64 that is still finite once it is cast.
LARGEST = {"float64": float(np.finfo(np.float64).max), "float32": math.nextafter(2.0**128 - 2.0**103, 0)}


def refusal(value: float, row: int, column: str | None, *, category: bool = False) -> InputError:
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


def traced(error: InputError, table: Table) -> InputError:
    """A refusal in terms of what was sent: a step's NaN may come of an unknown category or a logarithm."""
    if error.row is None or error.code not in ("missing_value", "out_of_range"):
        return error
    row, names = table[error.row : error.row + 1], table.schema.names
    if error.column in names:
        j = names.index(error.column)
        unknown = j in table.schema.categorical and bool(row.unknown(j)[0])
        return refusal(row.values[0, j], error.row, error.column, category=unknown)
    if error.code == "missing_value":
        (gaps,) = np.isnan(row.values[0]).nonzero()
        return refusal(math.nan if len(gaps) else 0, error.row, names[gaps[0]] if len(gaps) == 1 else None)
    return error


@stored("engine.check")
@dataclass(frozen=True, eq=False)
class Check(Step):
    """Hands its rows on unchanged, unless one holds a NaN, infinity or negative number not allowed."""

    dtype: str
    allow_infinity: bool
    allow_negative: bool
    allow_nan: bool
    origins: tuple[str | None, ...]

    @classmethod
    def of(
        cls,
        flow: Flow,
        *,
        dtype: str | None = None,
        allow_nan: bool = False,
        allow_infinity: bool = False,
        allow_negative: bool = True,
    ) -> "Check":
        """`dtype` is what the original casts to before it looks. Codes may be -1, so expand them first to
        refuse negative numbers."""
        origins = () if flow.csr else tuple(column.origin for column in flow.columns)
        dtype = "float32" if "float32" in (dtype, flow.dtype) else "float64"
        return cls(dtype, allow_infinity, allow_negative, allow_nan, origins)

    def before(self, thresholds: dict[int, Matrix]) -> dict[int, Matrix]:
        return thresholds

    def run(self, x: Matrix | Csr) -> Matrix | Csr:
        high = math.inf if self.allow_infinity else LARGEST[self.dtype]
        values = x.values.reshape(1, -1) if isinstance(x, Csr) else x
        at = first_outside(values, -high if self.allow_negative else 0.0, high, not self.allow_nan)
        if at < 0:
            return x
        if isinstance(x, Csr):
            raise refusal(x.values[at], int(np.searchsorted(x.starts, at, side="right")) - 1, None)
        row, j = divmod(at, x.shape[1])
        raise refusal(x[row, j], row, self.origins[j])

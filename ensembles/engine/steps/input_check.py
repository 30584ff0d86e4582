"""`InputCheck`: the compiled form of a library's validation of its input, such as `check_array`."""

import math
from dataclasses import dataclass

import numpy as np

from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Csr, Flow, Matrix
from ensembles.engine.input_errors import input_error
from ensembles.engine.kernels.columnwise import first_outside
from ensembles.engine.step import Step
from ensembles.flaws import require, require_float_type
from ensembles.stored import stored

# For each type, the largest float64 that is still finite after a cast to that type.
LARGEST = {"float64": float(np.finfo(np.float64).max), "float32": math.nextafter(2.0**128 - 2.0**103, 0)}


@stored("engine.check")
@dataclass(frozen=True, eq=False)
class InputCheck(Step):
    """Returns its rows unchanged, or refuses one that holds a forbidden NaN, infinity or negative number."""

    dtype: str
    allow_infinity: bool
    allow_negative: bool
    allow_nan: bool
    origins: tuple[str | None, ...]  # the input behind each column, for error messages

    @classmethod
    def of(
        cls,
        flow: Flow,
        *,
        dtype: str | None = None,
        allow_nan: bool = False,
        allow_infinity: bool = False,
        allow_negative: bool = True,
    ) -> "InputCheck":
        """The check for this flow. `dtype` is the type that the original casts to before it checks.

        A code may be -1, so expand codes to one-hot columns before a check that refuses negative numbers.
        """
        origins = () if flow.csr else tuple(column.origin for column in flow.columns)
        dtype = "float32" if "float32" in (dtype, flow.dtype) else "float64"
        return cls(dtype, allow_infinity, allow_negative, allow_nan, origins)

    def trace_thresholds(self, thresholds: dict[int, Matrix]) -> dict[int, Matrix]:
        return thresholds

    def run(self, x: Matrix | Csr) -> Matrix | Csr:
        high = math.inf if self.allow_infinity else LARGEST[self.dtype]
        values = x.values.reshape(1, -1) if isinstance(x, Csr) else x
        at = first_outside(values, -high if self.allow_negative else 0.0, high, not self.allow_nan)
        if at < 0:
            return x
        if isinstance(x, Csr):
            raise input_error(x.values[at], int(np.searchsorted(x.starts, at, side="right")) - 1, None)
        row, j = divmod(at, x.shape[1])
        raise input_error(x[row, j], row, self.origins[j])

    def audit(self, given: Bounds) -> Bounds:
        given.require("a check of the input", "dense", "csr")
        require(given.form == "csr" or len(self.origins) == given.width, "a check of the input lacks columns")
        require_float_type(self.dtype)
        return given

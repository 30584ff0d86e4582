"""Numeric transforms that a `ColumnExpr` cannot express: functions, powers, products, norms, interpolation.

The functions are NumPy's and SciPy's own, as in the original. Another implementation of the logarithm would
differ in the last bit, which now and then changes the leaf that a row reaches.
"""

import importlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Csr, Matrix
from ensembles.engine.kernels.columnwise import multiply_terms
from ensembles.engine.step import Step
from ensembles.errors import quoted
from ensembles.flaws import require, require_float_type, require_shape, require_within
from ensembles.stored import stored

_NUMPY = (
    "absolute arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh deg2rad degrees exp exp2 "
    "expm1 fabs floor log log10 log1p log2 nan_to_num negative rad2deg radians reciprocal rint sign sin "
    "sinh sqrt square tan tanh trunc "
)
# The only functions that a stored version may call, each with the module that holds it.
FUNCTIONS = dict.fromkeys(_NUMPY.split(), "numpy") | dict.fromkeys(
    ("expit", "logit", "ndtr", "ndtri"), "scipy.special"
)


def function_named(name: str) -> Any:
    return getattr(importlib.import_module(FUNCTIONS[name]), name)


@stored("engine.function")
@dataclass(frozen=True, eq=False)
class Function(Step):
    """Applies one of `FUNCTIONS` to each value, in `dtype`. For a `Csr`, the function must map 0 to 0."""

    name: str
    dtype: str
    width: int  # the number of values in a row, used only for `cost`

    @cached_property
    def _function(self) -> Any:
        return function_named(self.name)

    @np.errstate(all="ignore")
    def run(self, x: Matrix | Csr) -> Matrix | Csr:
        values = (x.values if isinstance(x, Csr) else x).astype(self.dtype, copy=False)
        out: Matrix = self._function(values).astype(np.float64, copy=False)
        return x._replace(values=out) if isinstance(x, Csr) else out

    @property
    def cost(self) -> float:
        return 3.0 * self.width

    def audit(self, given: Bounds) -> Bounds:
        given.require("a function", "dense", "csr")
        require(self.name in FUNCTIONS, f"the function {quoted(self.name)} is not one that a step may call")
        require_float_type(self.dtype)
        return given.to(given.form, given.width)


@stored("engine.power")
@dataclass(frozen=True, eq=False)
class Power(Step):
    """The Box-Cox or Yeo-Johnson transform, with an exponent for each column, in the exponents' dtype."""

    exponents: NDArray[np.floating[Any]]
    box_cox: bool

    @np.errstate(all="ignore")
    def run(self, x: Matrix) -> Matrix:
        values = x.astype(self.exponents.dtype, copy=False)
        if self.box_cox:
            from scipy.special import boxcox

            return np.asarray(boxcox(values, self.exponents), dtype=np.float64)
        exponents = np.where(values >= 0, self.exponents, 2 - self.exponents)
        logs = np.log1p(np.abs(values))
        out = np.expm1(exponents * logs) / exponents
        np.copyto(out, logs, where=np.abs(exponents) < np.finfo(values.dtype).eps)
        return np.asarray(np.copysign(out, values), dtype=np.float64)

    @property
    def cost(self) -> float:
        return 12.0 * len(self.exponents)

    def audit(self, given: Bounds) -> Bounds:
        given.require("a power transform", "dense")
        require_shape(self.exponents, (given.width,), "a power transform's exponents")
        return given.to("dense", given.width)


@stored("engine.products")
@dataclass(frozen=True, eq=False)
class Products(Step):
    """Column k is the product of the columns `terms[k]`, in that order. -1 pads a shorter term."""

    terms: NDArray[np.int64]
    dtype: str

    def run(self, x: Matrix) -> Matrix:
        out = np.empty((len(x), len(self.terms)))
        multiply_terms(x, self.terms, self.dtype == "float32", out)
        return out

    @property
    def cost(self) -> float:
        return float(self.terms.size)

    def audit(self, given: Bounds) -> Bounds:
        given.require("a product of columns", "dense")
        require_shape(self.terms, (None, None), "the terms of products")
        require_within(self.terms, -1, given.width, "the terms of products")
        return given.to("dense", len(self.terms))


@stored("engine.normalize")
@dataclass(frozen=True, eq=False)
class Normalize(Step):
    """Divides each row by its "l1", "l2" or "max" norm, unless that is below `least`."""

    norm: str
    least: float
    dtype: str

    @np.errstate(all="ignore")
    def run(self, x: Matrix | Csr) -> Matrix | Csr:
        if isinstance(x, Csr):
            rows = np.repeat(np.arange(x.shape[0]), x.starts[1:] - x.starts[:-1])
            norms = np.zeros(x.shape[0])
            sizes = np.square(x.values.astype(self.dtype)) if self.norm == "l2" else np.abs(x.values)
            (np.maximum if self.norm == "max" else np.add).at(norms, rows, sizes.astype(np.float64))
            return x._replace(values=self._divided(x.values, norms[rows]))
        values = x.astype(self.dtype, copy=False)
        if self.norm == "l2":
            norms = np.einsum("ij,ij->i", values, values)
        else:
            norms = (np.maximum if self.norm == "max" else np.add).reduce(np.abs(values), axis=1)
        return self._divided(values, norms[:, None])

    def _divided(self, values: NDArray[Any], norms: NDArray[Any]) -> Matrix:
        norms = np.sqrt(norms) if self.norm == "l2" else norms
        norms[norms < self.least] = 1
        return np.asarray((values / norms).astype(self.dtype, copy=False), dtype=np.float64)

    @property
    def cost(self) -> float:
        return 30.0

    def audit(self, given: Bounds) -> Bounds:
        given.require("a normalizer", "dense", "csr", width=given.width)
        require_float_type(self.dtype)
        return given.to(given.form, given.width)


@stored("engine.interpolate")
@dataclass(frozen=True, eq=False)
class Interpolate(Step):
    """Piecewise-linear interpolation, constant beyond the ends. Column j maps `inputs[j]` to `outputs[j]`."""

    inputs: tuple[Matrix, ...]
    outputs: tuple[Matrix, ...]

    def run(self, x: Matrix) -> Matrix:
        out = np.empty(x.shape)
        for j, points in enumerate(zip(self.inputs, self.outputs, strict=True)):
            out[:, j] = np.interp(x[:, j], *points)
        return out

    @property
    def cost(self) -> float:
        return 20.0 * len(self.inputs)

    def audit(self, given: Bounds) -> Bounds:
        given.require("an interpolation", "dense", width=len(self.inputs))
        require(len(self.outputs) == len(self.inputs), "an interpolation lacks outputs")
        for inputs, outputs in zip(self.inputs, self.outputs, strict=True):
            require(inputs.shape == outputs.shape == (inputs.size or 1,), "an interpolation lacks points")
        return given.to("dense", given.width)


@stored("engine.inverse_power")
@dataclass(frozen=True, eq=False)
class InversePower(Step):
    """The inverse of the Box-Cox or Yeo-Johnson transform."""

    exponent: float
    box_cox: bool

    @np.errstate(all="ignore")
    def run(self, x: Matrix) -> Matrix:
        sizes = x if self.box_cox else np.abs(x)
        exponents = np.where(self.box_cox | (x >= 0), self.exponent, 2 - self.exponent)
        logs = np.where(np.abs(exponents) < np.spacing(1.0), sizes, np.log1p(sizes * exponents) / exponents)
        return np.asarray(np.exp(logs) if self.box_cox else np.copysign(np.expm1(logs), x))

    @property
    def cost(self) -> float:
        return 20.0

    def audit(self, given: Bounds) -> Bounds:
        given.require("a power transform", "dense")
        return given.to("dense", given.width)

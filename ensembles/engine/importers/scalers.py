"""Scalers, Normalizer, Binarizer, and the power and quantile transforms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from sklearn.utils.fixes import parse_version

from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.importers.column_tools import (
    as_matrix,
    columnwise_step,
    finite,
    finite_exprs,
    multiplied,
    rounded,
)
from ensembles.engine.kernels import columnwise as op
from ensembles.engine.step import Step
from ensembles.engine.steps.columnwise import ColumnExpr, Columnwise, identity_exprs
from ensembles.engine.steps.compose import chain
from ensembles.engine.steps.conversions import as_dense
from ensembles.engine.steps.functions import Function, Normalize, Power, function_named

QUANTILE_MARGIN = 1e-7


def _each(exprs: list[ColumnExpr], code: int, values: Any, dtype: str) -> list[ColumnExpr]:
    """Append an operation to each expression, with that column's value. Does nothing if `values` is None."""
    if values is None:
        return exprs
    return [expr.then(code, value, dtype=dtype) for expr, value in zip(exprs, values.tolist(), strict=True)]


def _scaled(flow: Flow, centre: Any, scale: Any, limit: float = math.inf) -> tuple[Step, Flow]:
    """`(x - centre) / scale`. A sparse matrix is not centred, and is multiplied by the reciprocal."""
    if flow.sparse:
        step, scaled = multiplied(flow, 1.0 if scale is None else 1 / scale, limit)
        return chain(finite(flow, allow_nan=True), step), as_matrix(scaled)
    steps, flow = as_dense(flow)
    exprs = _each(finite_exprs(flow, allow_nan=True), op.ADD, None if centre is None else -centre, flow.dtype)
    exprs = _each(exprs, op.DIVIDE, scale, flow.dtype)
    if limit < math.inf:
        exprs = [expr.then(op.CLIP, -limit, limit) for expr in exprs]
    return chain(*steps, Columnwise.of(exprs)), as_matrix(flow)


@takes("codes", "csr")
def standard(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    # From scikit-learn 1.8 on, the statistics are rounded to the rows' dtype before they are applied.
    dtype = flow.dtype if parse_version(sklearn.__version__).release >= (1, 8) else "float64"
    centre = fitted.mean_.astype(dtype) if fitted.with_mean else None
    scale = fitted.scale_ if flow.sparse or not fitted.with_std else fitted.scale_.astype(dtype)
    return _scaled(flow, centre, scale)


@takes("codes", "csr")
def robust(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    return _scaled(flow, fitted.center_, fitted.scale_)


@takes("codes", "csr")
def max_abs(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    return _scaled(flow, None, fitted.scale_, 1.0 if getattr(fitted, "clip", False) else math.inf)


def min_max(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    exprs = _each(finite_exprs(flow, allow_nan=True), op.MULTIPLY, fitted.scale_, flow.dtype)
    exprs = _each(exprs, op.ADD, fitted.min_, flow.dtype)
    if fitted.clip:
        exprs = [expr.then(op.CLIP, *np.array(fitted.feature_range, dtype=flow.dtype)) for expr in exprs]
    return columnwise_step(exprs, dtype=flow.dtype)


@takes("codes", "csr")
def normalizer(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    steps, transformed = ((), flow) if flow.csr and flow.sparse else as_dense(flow)
    least = math.ulp(0) if flow.sparse else 10 * float(np.finfo(flow.dtype).eps)
    return chain(finite(flow), *steps, Normalize(fitted.norm, least, flow.dtype)), as_matrix(transformed)


def binarizer(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    exprs = [expr.then(op.ABOVE, rounded(fitted.threshold, flow.dtype)) for expr in finite_exprs(flow)]
    return columnwise_step(exprs, dtype=flow.dtype, sparse=flow.sparse)


def power(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    box_cox = fitted.method == "box-cox"
    exprs = finite_exprs(flow, allow_nan=True)
    if box_cox:
        exprs = [expr.then(op.REFUSE, math.ulp(0), math.inf, False) for expr in exprs]
    exponents = fitted.lambdas_.astype(np.result_type(flow.dtype, fitted.lambdas_))
    steps: list[Step] = [Columnwise.of(exprs), Power(exponents, box_cox)]
    if exponents.dtype != flow.dtype:
        steps.append(Columnwise.of([expr.then(op.FLOAT32) for expr in identity_exprs(flow)]))
    if fitted.standardize:
        steps.append(standard(fitted._scaler, flow)[0])
    return chain(*steps), as_matrix(flow)


def quantile(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    if flow.sparse:
        raise Unsupported("it is compiled only for dense matrices")
    if not np.isfinite(fitted.quantiles_).all():
        raise Unsupported("a column was empty when it was fitted")
    normal = fitted.output_distribution == "normal"
    lows, highs = fitted.quantiles_[[0, -1]]
    if normal:
        lows = _largest_where(lambda x: x - QUANTILE_MARGIN < fitted.quantiles_[0], lows, flow.dtype)
        highs = -_largest_where(lambda x: -x + QUANTILE_MARGIN > fitted.quantiles_[-1], -highs, flow.dtype)
    exprs = [
        expr.then(op.RANK, low, high, *quantiles, *fitted.references_, dtype=flow.dtype)
        for expr, low, high, quantiles in zip(
            finite_exprs(flow, allow_nan=True), lows, highs, fitted.quantiles_.T, strict=True
        )
    ]
    if not normal:
        return columnwise_step(exprs, dtype=flow.dtype)
    edge = QUANTILE_MARGIN - math.ulp(1)
    bounds = function_named("ndtri")([edge, 1 - edge])
    clip = Columnwise.of([expr.then(op.CLIP, *bounds, dtype=flow.dtype) for expr in identity_exprs(flow)])
    return chain(Columnwise.of(exprs), Function("ndtri", flow.dtype, flow.width), clip), as_matrix(flow)


def _largest_where(holds: Callable[[Any], Any], near: Any, dtype: str) -> Any:
    """For each column, bisect for the largest number of type `dtype` for which `holds` is true.

    The condition must turn from true to false close to `near`.
    """
    reach = 1 + np.abs(near) / 1000
    low, high = (near - reach).astype(dtype), (near + reach).astype(dtype)
    while True:
        middle = low / 2 + high / 2
        if ((middle == low) | (middle == high)).all():
            return low
        low, high = np.where(holds(middle), middle, low), np.where(holds(middle), high, middle)

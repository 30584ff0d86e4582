"""Scalers, and the other transformers that reshape each number by itself."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ensembles.engine.columns import Columns, Lane, lanes_of
from ensembles.engine.compose import chain
from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.forms import as_dense
from ensembles.engine.functions import Function, Normalize, Power, function_named
from ensembles.engine.importers import takes
from ensembles.engine.importers.lanes import as_matrix, finite, finite_lanes, made, multiplied, rounded
from ensembles.engine.kernels import columns as op
from ensembles.engine.step import Step

QUANTILE_MARGIN = 1e-7


def _each(lanes: list[Lane], code: int, values: Any, dtype: str) -> list[Lane]:
    """One operation on every lane, with that column's value; none if the original has no values."""
    if values is None:
        return lanes
    return [lane.then(code, value, dtype=dtype) for lane, value in zip(lanes, values.tolist(), strict=True)]


def _scaled(flow: Flow, centre: Any, scale: Any, limit: float = math.inf) -> tuple[Step, Flow]:
    """`(x - centre) / scale`. A sparse matrix is not centred, and is multiplied by the reciprocal."""
    if flow.sparse:
        step, scaled = multiplied(flow, 1.0 if scale is None else 1 / scale, limit)
        return chain(finite(flow, allow_nan=True), step), as_matrix(scaled)
    steps, flow = as_dense(flow)
    lanes = _each(finite_lanes(flow, allow_nan=True), op.ADD, None if centre is None else -centre, flow.dtype)
    lanes = _each(lanes, op.DIVIDE, scale, flow.dtype)
    if limit < math.inf:
        lanes = [lane.then(op.CLIP, -limit, limit) for lane in lanes]
    return chain(*steps, Columns.of(lanes)), as_matrix(flow)


@takes("codes", "csr")
def standard(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    centre = fitted.mean_.astype(flow.dtype) if fitted.with_mean else None
    scale = fitted.scale_ if flow.sparse or not fitted.with_std else fitted.scale_.astype(flow.dtype)
    return _scaled(flow, centre, scale)


@takes("codes", "csr")
def robust(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    return _scaled(flow, fitted.center_, fitted.scale_)


@takes("codes", "csr")
def max_abs(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    return _scaled(flow, None, fitted.scale_, 1.0 if getattr(fitted, "clip", False) else math.inf)


def min_max(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    lanes = _each(finite_lanes(flow, allow_nan=True), op.MULTIPLY, fitted.scale_, flow.dtype)
    lanes = _each(lanes, op.ADD, fitted.min_, flow.dtype)
    if fitted.clip:
        lanes = [lane.then(op.CLIP, *np.array(fitted.feature_range, dtype=flow.dtype)) for lane in lanes]
    return made(lanes, dtype=flow.dtype)


@takes("codes", "csr")
def normalizer(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    steps, after = ((), flow) if flow.csr and flow.sparse else as_dense(flow)
    least = math.ulp(0) if flow.sparse else 10 * float(np.finfo(flow.dtype).eps)
    return chain(finite(flow), *steps, Normalize(fitted.norm, least, flow.dtype)), as_matrix(after)


def binarizer(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    lanes = [lane.then(op.ABOVE, rounded(fitted.threshold, flow.dtype)) for lane in finite_lanes(flow)]
    return made(lanes, dtype=flow.dtype, sparse=flow.sparse)


def power(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    box_cox = fitted.method == "box-cox"
    lanes = finite_lanes(flow, allow_nan=True)
    if box_cox:
        lanes = [lane.then(op.REFUSE, math.ulp(0), math.inf, False) for lane in lanes]
    exponents = fitted.lambdas_.astype(np.result_type(flow.dtype, fitted.lambdas_))
    steps: list[Step] = [Columns.of(lanes), Power(exponents, box_cox)]
    if exponents.dtype != flow.dtype:
        steps.append(Columns.of([lane.then(op.FLOAT32) for lane in lanes_of(flow)]))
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
        lows = _last(lambda x: x - QUANTILE_MARGIN < fitted.quantiles_[0], lows, flow.dtype)
        highs = -_last(lambda x: -x + QUANTILE_MARGIN > fitted.quantiles_[-1], -highs, flow.dtype)
    lanes = [
        lane.then(op.RANK, low, high, *quantiles, *fitted.references_, dtype=flow.dtype)
        for lane, low, high, quantiles in zip(
            finite_lanes(flow, allow_nan=True), lows, highs, fitted.quantiles_.T, strict=True
        )
    ]
    if not normal:
        return made(lanes, dtype=flow.dtype)
    edge = QUANTILE_MARGIN - math.ulp(1)
    bounds = function_named("ndtri")([edge, 1 - edge])
    clip = Columns.of([lane.then(op.CLIP, *bounds, dtype=flow.dtype) for lane in lanes_of(flow)])
    return chain(Columns.of(lanes), Function("ndtri", flow.dtype, flow.width), clip), as_matrix(flow)


def _last(holds: Callable[[Any], Any], near: Any, dtype: str) -> Any:
    """For each column, the largest number of this type for which a condition that ends `near` here holds."""
    reach = 1 + np.abs(near) / 1000
    low, high = (near - reach).astype(dtype), (near + reach).astype(dtype)
    while ((middle := low / 2 + high / 2) != low)[middle != high].any():
        low, high = np.where(holds(middle), middle, low), np.where(holds(middle), high, middle)
    return low

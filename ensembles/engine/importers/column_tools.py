"""Helpers for the importers of transformers: building, checking, selecting and scaling columns."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ensembles.engine.flow import Flow, FlowColumn
from ensembles.engine.kernels import columnwise as op
from ensembles.engine.step import Step
from ensembles.engine.steps.columnwise import ColumnExpr, Columnwise, identity_exprs
from ensembles.engine.steps.compose import chain
from ensembles.engine.steps.conversions import as_csr, as_dense
from ensembles.engine.steps.input_check import InputCheck
from ensembles.engine.steps.sparse import SparseScale, SparseSelect

# Above this width, scaling a sparse row's few entries is faster than making the row dense.
MAX_DENSE_SCALING_WIDTH = 256


def columnwise_step(
    exprs: Sequence[ColumnExpr],
    columns: Iterable[FlowColumn] | None = None,
    *,
    dtype: Any = "float64",
    sparse: bool = False,
    unused: Iterable[ColumnExpr] = (),
) -> tuple[Step, Flow]:
    """The step that evaluates these expressions, and its flow. `columns` defaults to plain numbers."""
    columns = [FlowColumn(origin=expr.origin) for expr in exprs] if columns is None else columns
    flow = Flow(tuple(columns), float_type(dtype), sparse)
    return Columnwise.of(exprs, unused, text=flow.has("text")), flow


def float_type(dtype: Any) -> str:
    """The type in which later steps compute on values of this type. Integers become float64."""
    return "float32" if np.dtype(dtype) == np.float32 else "float64"


def as_matrix(flow: Flow) -> Flow:
    """The flow once a step has turned its data frame into an array."""
    return flow.replace(names=None, flat=False, float32=frozenset())


def as_frame(flow: Flow, names: tuple[str, ...] | None, float32: frozenset[str]) -> Flow:
    """The flow of a data frame with these columns, of which those among `float32` have that dtype."""
    float32 = float32.intersection(names or ())
    if float32 and len(float32) == len(names or ()):
        return flow.replace(names=names, dtype="float32", float32=frozenset())
    return flow.replace(names=names, float32=float32)


def finite_exprs(flow: Flow, *, allow_nan: bool = False) -> list[ColumnExpr]:
    """Expressions that refuse the values that scikit-learn's `check_array` refuses."""
    return [
        expr if column.kind == "code" else expr.finite(flow.dtype, allow_nan=allow_nan)
        for expr, column in zip(identity_exprs(flow), flow.columns, strict=True)
    ]


def finite(flow: Flow, *, allow_nan: bool = False) -> Step:
    """`check_array` as a step. For dense rows it is a `Columnwise`, so that it fuses with its neighbours."""
    if flow.csr:
        return InputCheck.of(flow, allow_nan=allow_nan)
    return Columnwise.of(finite_exprs(flow, allow_nan=allow_nan), text=flow.has("text"))


def select(flow: Flow, wanted: Sequence[int]) -> tuple[Step, Flow]:
    """Select some of the original's columns. What is left of a one-hot group stays one column of codes."""
    names = flow.names and tuple(flow.names[j] for j in wanted)
    if flow.csr and all(a < b for a, b in itertools.pairwise(wanted)):
        places = np.full(flow.width, -1, dtype=np.int32)
        places[list(wanted)] = np.arange(len(wanted))
        return SparseSelect(places, len(wanted)), flow.replace(columns=tuple(flow.columns[j] for j in wanted))
    steps, flow = as_dense(flow) if flow.csr or len(set(wanted)) < len(wanted) else ((), flow)
    ours, codes = (places.tolist() for places in flow.places)
    exprs, columns = [], []
    for j, group in itertools.groupby(wanted, ours.__getitem__):
        column, kept = flow.columns[j], [codes[each] for each in group]
        expr = ColumnExpr(j, column.origin)
        if column.kind != "code":
            exprs += [expr] * len(kept)
            columns += [column] * len(kept)
            continue
        if kept != list(range(column.width)):
            recoded = np.full(column.width, -1)
            recoded[kept] = np.arange(len(kept))
            expr = expr.then(op.RECODE, -1, -1, *recoded)
        exprs.append(expr)
        columns.append(FlowColumn("code", len(kept), origin=column.origin))
    step, picked = columnwise_step(exprs, columns, dtype=flow.dtype, sparse=flow.sparse)
    return chain(*steps, step), as_frame(picked, names, flow.float32).replace(projected=flow.projected)


def multiplied(flow: Flow, factors: ArrayLike, limit: float = math.inf) -> tuple[Step, Flow]:
    """Multiply each column by its factor and clip to [-limit, limit]. A sparse matrix stays sparse."""
    each = np.zeros(flow.width) + np.asarray(factors, dtype=np.float64)
    if flow.csr or (flow.sparse and flow.width > MAX_DENSE_SCALING_WIDTH):
        steps, flow = as_csr(flow)
        return chain(*steps, SparseScale(each, limit, flow.dtype)), flow
    steps, flow = as_dense(flow)
    exprs = [
        expr.then(op.MULTIPLY, f, dtype=flow.dtype)
        for expr, f in zip(identity_exprs(flow), each, strict=True)
    ]
    if limit < math.inf:
        exprs = [expr.then(op.CLIP, -limit, limit) for expr in exprs]
    return chain(*steps, Columnwise.of(exprs)), flow


def rounded(value: Any, dtype: str) -> float:
    """A constant, rounded as NumPy does in arithmetic with an array of `dtype`.

    A Python number takes the array's precision, while a NumPy scalar may keep its own.
    """
    return float(np.result_type(dtype, value).type(value))

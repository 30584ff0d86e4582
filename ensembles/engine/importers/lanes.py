"""What the importers of transformers share: describing, checking, picking and weighting columns."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ensembles.engine.columns import Columns, Lane, lanes_of
from ensembles.engine.compose import chain
from ensembles.engine.flow import Column, Flow
from ensembles.engine.forms import as_csr, as_dense
from ensembles.engine.functions import SparseScale, SparseSelect
from ensembles.engine.kernels import columns as op
from ensembles.engine.refusals import Check
from ensembles.engine.step import Step

# Beyond this width it is quicker to scale a sparse row's few entries than to write out its zeros.
WIDEST_LANES = 256


def made(
    lanes: Sequence[Lane],
    columns: Iterable[Column] | None = None,
    *,
    dtype: Any = "float64",
    sparse: bool = False,
    unused: Iterable[Lane] = (),
) -> tuple[Step, Flow]:
    """The step that runs these lanes, and its flow: of numbers, unless `columns` say otherwise."""
    columns = [Column(origin=lane.origin) for lane in lanes] if columns is None else columns
    flow = Flow(tuple(columns), float_type(dtype), sparse)
    return Columns.of(lanes, unused, text=flow.has("text")), flow


def float_type(dtype: Any) -> str:
    """What later steps compute in. They turn whole numbers into float64."""
    return "float32" if np.dtype(dtype) == np.float32 else "float64"


def as_matrix(flow: Flow) -> Flow:
    """The flow once a step has turned its data frame into an array."""
    return flow.but(names=None, flat=False)


def finite_lanes(flow: Flow, *, allow_nan: bool = False) -> list[Lane]:
    """Lanes that refuse what scikit-learn's check of its input does."""
    return [
        lane if column.kind == "code" else lane.finite(flow.dtype, allow_nan=allow_nan)
        for lane, column in zip(lanes_of(flow), flow.columns, strict=True)
    ]


def finite(flow: Flow, *, allow_nan: bool = False) -> Step:
    """That check as a step, which fuses with its neighbours where it can."""
    if flow.csr:
        return Check.of(flow, allow_nan=allow_nan)
    return Columns.of(finite_lanes(flow, allow_nan=allow_nan), text=flow.has("text"))


def select(flow: Flow, wanted: Sequence[int]) -> tuple[Step, Flow]:
    """Pick some of the original's columns. What is left of a one-hot group is still one code."""
    names = flow.names and tuple(flow.names[j] for j in wanted)
    if flow.csr and all(a < b for a, b in itertools.pairwise(wanted)):
        places = np.full(flow.width, -1, dtype=np.int32)
        places[list(wanted)] = np.arange(len(wanted))
        return SparseSelect(places, len(wanted)), flow.but(columns=tuple(flow.columns[j] for j in wanted))
    steps, flow = as_dense(flow) if flow.csr or len(set(wanted)) < len(wanted) else ((), flow)
    ours, codes = (places.tolist() for places in flow.places)
    lanes, columns = [], []
    for j, group in itertools.groupby(wanted, ours.__getitem__):
        column, kept = flow.columns[j], [codes[each] for each in group]
        lane = Lane(j, column.origin)
        if column.kind != "code":
            lanes += [lane] * len(kept)
            columns += [column] * len(kept)
            continue
        if kept != list(range(column.width)):
            recoded = np.full(column.width, -1)
            recoded[kept] = np.arange(len(kept))
            lane = lane.then(op.RECODE, -1, -1, *recoded)
        lanes.append(lane)
        columns.append(Column("code", len(kept), origin=column.origin))
    step, picked = made(lanes, columns, dtype=flow.dtype, sparse=flow.sparse)
    return chain(*steps, step), picked.but(names=names)


def multiplied(flow: Flow, factors: ArrayLike, limit: float = math.inf) -> tuple[Step, Flow]:
    """Multiply each column by its factor, which keeps a sparse matrix sparse. Then clip to `limit`."""
    each = np.zeros(flow.width) + np.asarray(factors, dtype=np.float64)
    if flow.csr or (flow.sparse and flow.width > WIDEST_LANES):
        steps, flow = as_csr(flow)
        return chain(*steps, SparseScale(each, limit, flow.dtype)), flow
    steps, flow = as_dense(flow)
    lanes = [
        lane.then(op.MULTIPLY, f, dtype=flow.dtype) for lane, f in zip(lanes_of(flow), each, strict=True)
    ]
    if limit < math.inf:
        lanes = [lane.then(op.CLIP, -limit, limit) for lane in lanes]
    return chain(*steps, Columns.of(lanes)), flow


def rounded(value: Any, dtype: str) -> float:
    """A constant as NumPy sees it beside an array of `dtype`: a Python number takes the array's precision."""
    return float(np.result_type(dtype, value).type(value))

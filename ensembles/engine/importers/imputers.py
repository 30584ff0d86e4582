"""SimpleImputer and MissingIndicator."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ensembles.engine.columns import Lane, lanes_of
from ensembles.engine.flow import Column, Flow, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.importers.lanes import made, rounded
from ensembles.engine.kernels import columns as op
from ensembles.engine.step import Step


def _gaps(fitted: Any, flow: Flow) -> list[tuple[Lane, float]]:
    """For each column, a lane that checks it, and the value that marks a gap in it."""
    marker = fitted.missing_values
    if pd.isna(marker):
        return [(lane.finite(flow.dtype, allow_nan=True), math.nan) for lane in lanes_of(flow)]
    found = []
    for lane, column in zip(lanes_of(flow), flow.columns, strict=True):
        if not column.raw:
            value = math.inf if isinstance(marker, str) else rounded(marker, flow.dtype)
        elif marker in column.categories:
            value = column.categories.index(marker)
        else:
            raise Unsupported(f'its marker for a gap is not among the categories of "{column.origin}"')
        found.append((lane.finite(flow.dtype), value))
    return found


def _filling(value: Any, column: Column, dtype: str) -> float:
    if column.raw:
        # One that is not among the categories is one that no later step knows.
        return column.categories.index(value) if value in column.categories else -1
    if isinstance(value, str):
        raise Unsupported(f'it fills the number column "{column.origin}" with text')
    return float(np.dtype(dtype).type(value))


@takes("raw")
def simple(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    gaps = _gaps(fitted, flow)
    kept = np.flatnonzero(~pd.isna(fitted.statistics_) | fitted.keep_empty_features)
    values = fitted.statistics_[kept].astype(getattr(fitted, "_fill_dtype", fitted.statistics_.dtype))
    lanes, columns = [], []
    for j, value in zip(kept, values.tolist(), strict=True):
        lane, gap = gaps[j]
        lanes.append(lane.then(op.FILL, gap, _filling(value, flow.columns[j], flow.dtype)))
        columns.append(flow.columns[j])
    for j in fitted.indicator_.features_ if fitted.add_indicator else ():
        lane, gap = gaps[j]
        lanes.append(lane.then(op.EQUALS, gap))
        columns.append(Column(origin=lane.origin))
    dtype = "float64" if fitted._fit_dtype.kind == "O" else flow.dtype
    dropped = [gaps[j][0] for j in np.setdiff1d(np.arange(len(gaps)), kept)]
    return made(lanes, columns, dtype=dtype, sparse=flow.sparse, unused=dropped)


@takes("raw")
def indicator(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    gaps = _gaps(fitted, flow)
    marks = [lane.then(op.EQUALS, gap) for lane, gap in gaps]
    others = [marks[j] for j in np.setdiff1d(np.arange(len(gaps)), fitted.features_)]
    if fitted.error_on_new:
        others = [lane.then(op.REFUSE, 0, 0, False) for lane in others]
    sparse = flow.sparse if fitted.sparse == "auto" else fitted.sparse
    return made([marks[j] for j in fitted.features_], sparse=sparse, unused=others)

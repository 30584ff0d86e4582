"""Encoders of categories, and binning. A group of one-hot columns becomes one column of codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ensembles.engine.columns import UNKNOWN, Lane
from ensembles.engine.flow import Column, Flow, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.importers.lanes import finite_lanes, float_type, made
from ensembles.engine.kernels import columns as op
from ensembles.engine.step import Step


def _encoded(fitted: Any, flow: Flow, j: int, values: Sequence[float], unknown: float) -> Lane:
    """The lane that gives `values[i]` for the encoder's category i of column j."""
    column = flow.columns[j]
    categories = fitted.categories_[j]
    if categories.dtype.kind in "mM":
        raise Unsupported("its categories are dates or durations")
    gaps = pd.isna(categories)
    known = {c: value for c, value, gap in zip(categories.tolist(), values, gaps, strict=True) if not gap}
    if column.raw and (column.kind == "text" or not known.keys() <= set(column.categories)):
        raise Unsupported(f'the column "{column.origin}" is not read as its categories')
    lane = Lane(j, column.origin) if column.raw else Lane(j, column.origin).finite(flow.dtype, allow_nan=True)
    # None sorts before NaN, so a missing value is NaN's category if there are both.
    return lane.recode(column, known, unknown, values[gaps.nonzero()[0][-1]] if gaps.any() else unknown)


def _grouped(fitted: Any, j: int) -> tuple[Any, int | None]:
    """Each category's number once the infrequent ones share the last, and that number if any do."""
    mapping = fitted._default_to_infrequent_mappings[j] if fitted._infrequent_enabled else None
    return (np.arange(len(fitted.categories_[j])), None) if mapping is None else (mapping, int(mapping.max()))


@takes("raw")
def one_hot(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    lanes, columns, unused = [], [], []
    for j, width in enumerate(fitted._n_features_outs):
        codes, infrequent = _grouped(fitted, j)
        joins = fitted.handle_unknown in ("infrequent_if_exist", "warn")
        codes = np.append(codes, infrequent if joins and infrequent is not None else -1)
        dropped = None if fitted._drop_idx_after_grouping is None else fitted._drop_idx_after_grouping[j]
        if dropped is not None:
            codes = np.where(codes == dropped, -1, codes - (codes > dropped))
        unknown = UNKNOWN if fitted.handle_unknown == "error" else codes[-1]
        lane = _encoded(fitted, flow, j, codes[:-1].tolist(), unknown)
        if width:
            lanes.append(lane)
            columns.append(Column("code", int(width), origin=lane.origin))
        else:
            unused.append(lane)
    return made(lanes, columns, dtype=fitted.dtype, sparse=fitted.sparse_output, unused=unused)


@takes("raw")
def ordinal(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    unknown = fitted.unknown_value if fitted.handle_unknown == "use_encoded_value" else UNKNOWN
    lanes = []
    for j, categories in enumerate(fitted.categories_):
        codes = np.zeros(len(categories))
        grouped = _grouped(fitted, j)[0]
        codes[: len(grouped)] = grouped
        if j in fitted._missing_indices:
            codes[fitted._missing_indices[j]] = fitted.encoded_missing_value
        lanes.append(_encoded(fitted, flow, j, codes.astype(fitted.dtype).tolist(), unknown))
    return made(lanes, dtype=fitted.dtype)


@takes("raw")
def target(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    means = np.ravel(fitted.target_mean_)
    return made(
        [
            _encoded(fitted, flow, index // len(means), values.tolist(), means[index % len(means)])
            for index, values in enumerate(fitted.encodings_)
        ]
    )


def bins(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    dtype = float_type(fitted.dtype or flow.dtype)
    lanes = finite_lanes(flow)
    if dtype == "float32":
        lanes = [lane.then(op.FLOAT32).finite(dtype) for lane in lanes]
    lanes = [lane.then(op.BIN, *edges[1:-1]) for lane, edges in zip(lanes, fitted.bin_edges_, strict=True)]
    if fitted.encode == "ordinal":
        return made(lanes, dtype=dtype)
    columns = [
        Column("code", int(n), origin=lane.origin) for lane, n in zip(lanes, fitted.n_bins_, strict=True)
    ]
    return made(lanes, columns, dtype=dtype, sparse=fitted.encode == "onehot")

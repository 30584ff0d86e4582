"""Encoders of categories, and binning. A group of one-hot columns becomes one column of codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ensembles.engine.flow import Flow, FlowColumn, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.importers.column_tools import columnwise_step, finite_exprs, float_type
from ensembles.engine.kernels import columnwise as op
from ensembles.engine.step import Step
from ensembles.engine.steps.columnwise import UNKNOWN, ColumnExpr


def _encoded(fitted: Any, flow: Flow, j: int, values: Sequence[float], unknown: float) -> ColumnExpr:
    """The expression that maps the encoder's category i of column j to `values[i]`."""
    column = flow.columns[j]
    categories = fitted.categories_[j]
    if categories.dtype.kind in "mM":
        raise Unsupported("its categories are dates or durations")
    missing = pd.isna(categories)
    known = {
        c: value
        for c, value, is_missing in zip(categories.tolist(), values, missing, strict=True)
        if not is_missing
    }
    if column.raw and (column.kind == "text" or not known.keys() <= set(column.categories)):
        raise Unsupported(f'the column "{column.origin}" is not read as its categories')
    expr = (
        ColumnExpr(j, column.origin)
        if column.raw
        else ColumnExpr(j, column.origin).finite(flow.dtype, allow_nan=True)
    )
    # If both None and NaN are categories, a missing value is NaN, which sorts last.
    return expr.recode(column, known, unknown, values[missing.nonzero()[0][-1]] if missing.any() else unknown)


def _grouped(fitted: Any, j: int) -> tuple[Any, int | None]:
    """Each category's code, with all infrequent ones sharing the last, and that shared code, if any."""
    mapping = fitted._default_to_infrequent_mappings[j] if fitted._infrequent_enabled else None
    return (np.arange(len(fitted.categories_[j])), None) if mapping is None else (mapping, int(mapping.max()))


@takes("raw")
def one_hot(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    exprs, columns, unused = [], [], []
    for j, width in enumerate(fitted._n_features_outs):
        codes, infrequent = _grouped(fitted, j)
        joins = fitted.handle_unknown in ("infrequent_if_exist", "warn")
        codes = np.append(codes, infrequent if joins and infrequent is not None else -1)
        dropped = None if fitted._drop_idx_after_grouping is None else fitted._drop_idx_after_grouping[j]
        if dropped is not None:
            codes = np.where(codes == dropped, -1, codes - (codes > dropped))
        unknown = UNKNOWN if fitted.handle_unknown == "error" else codes[-1]
        expr = _encoded(fitted, flow, j, codes[:-1].tolist(), unknown)
        if width:
            exprs.append(expr)
            columns.append(FlowColumn("code", int(width), origin=expr.origin))
        else:
            unused.append(expr)
    return columnwise_step(exprs, columns, dtype=fitted.dtype, sparse=fitted.sparse_output, unused=unused)


@takes("raw")
def ordinal(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    unknown = fitted.unknown_value if fitted.handle_unknown == "use_encoded_value" else UNKNOWN
    exprs = []
    for j, categories in enumerate(fitted.categories_):
        codes = np.zeros(len(categories))
        grouped = _grouped(fitted, j)[0]
        codes[: len(grouped)] = grouped
        if j in fitted._missing_indices:
            codes[fitted._missing_indices[j]] = fitted.encoded_missing_value
        exprs.append(_encoded(fitted, flow, j, codes.astype(fitted.dtype).tolist(), unknown))
    return columnwise_step(exprs, dtype=fitted.dtype)


@takes("raw")
def target(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    means = np.ravel(fitted.target_mean_)
    return columnwise_step(
        [
            _encoded(fitted, flow, index // len(means), values.tolist(), means[index % len(means)])
            for index, values in enumerate(fitted.encodings_)
        ]
    )


def bins(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    dtype = float_type(fitted.dtype or flow.dtype)
    exprs = finite_exprs(flow)
    if dtype == "float32":
        exprs = [expr.then(op.FLOAT32).finite(dtype) for expr in exprs]
    exprs = [expr.then(op.BIN, *edges[1:-1]) for expr, edges in zip(exprs, fitted.bin_edges_, strict=True)]
    if fitted.encode == "ordinal":
        return columnwise_step(exprs, dtype=dtype)
    columns = [
        FlowColumn("code", int(n), origin=expr.origin) for expr, n in zip(exprs, fitted.n_bins_, strict=True)
    ]
    return columnwise_step(exprs, columns, dtype=dtype, sparse=fitted.encode == "onehot")

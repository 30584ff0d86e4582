"""Conversions that change a matrix's representation but no value: codes to one-hot, dense to and from CSR."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Csr, Flow, FlowColumn, Matrix, Unsupported
from ensembles.engine.kernels.columnwise import expand_codes
from ensembles.engine.kernels.sparse import append_rows, compress, scatter
from ensembles.engine.step import Step
from ensembles.flaws import require, require_offsets, require_shape
from ensembles.stored import stored

# A wider matrix stays sparse or runs natively, since 1,000 dense rows of this width take 160 MB.
MAX_DENSE_WIDTH = 20_000


@stored("engine.expand")
@dataclass(frozen=True, eq=False)
class ExpandOneHot(Step):
    """Expands each column of codes into the one-hot columns that it stands for."""

    starts: NDArray[np.int64]  # as `Flow.starts`
    coded: NDArray[np.bool_]  # for each column, whether it holds codes
    csr: bool  # whether the result is a `Csr`

    @classmethod
    def of(cls, flow: Flow, *, csr: bool = False) -> "ExpandOneHot":
        return cls(flow.starts, np.array([c.kind == "code" for c in flow.columns], dtype=bool), csr)

    def run(self, x: Matrix) -> Matrix | Csr:
        width = int(self.starts[-1])
        if self.csr:
            starts = np.empty(len(x) + 1, dtype=np.int64)
            columns, values = np.empty(x.size, dtype=np.int32), np.empty(x.size)
            count = compress(x, self.starts, self.coded, starts, columns, values)
            return Csr(starts, columns[:count], values[:count], width)
        out = np.zeros((len(x), width))
        expand_codes(x, self.starts, self.coded, out)
        return out

    @property
    def cost(self) -> float:
        return float(len(self.coded))

    def audit(self, given: Bounds) -> Bounds:
        given.require("a one-hot expansion", "dense")
        require_shape(self.coded, (given.width,), "the columns of a one-hot expansion")
        require_shape(self.starts, (given.width + 1,), "the offsets of a one-hot expansion")
        widths = np.diff(self.starts)
        require_offsets(self.starts, self.starts[-1], "the offsets of a one-hot expansion")
        require(widths.all(), "a one-hot expansion has an empty group")
        for j in np.flatnonzero(self.coded).tolist():
            given.require_codes(j, int(widths[j]))
        return given.to("csr" if self.csr else "dense", int(self.starts[-1]))


@stored("engine.densify")
@dataclass(frozen=True, eq=False)
class Densify(Step):
    def run(self, x: Csr) -> Matrix:
        out = np.zeros(x.shape)
        scatter(x.starts, x.columns, x.values, out)
        return out

    def audit(self, given: Bounds) -> Bounds:
        given.require("a conversion to dense", "csr")
        return given.to("dense", given.width)


def _expanded_columns(flow: Flow) -> tuple[FlowColumn, ...]:
    return tuple(
        each
        for column in flow.columns
        for each in ([FlowColumn(origin=column.origin)] * column.width if column.kind == "code" else [column])
    )


def require_numbers(flow: Flow) -> None:
    for column in flow.columns:
        if column.raw:
            raise Unsupported(f'it is given the {column.kind} column "{column.origin}" as it is')


def as_dense(flow: Flow) -> tuple[tuple[Step, ...], Flow]:
    """The steps, if any, that give a dense matrix with exactly the original's columns, and its flow."""
    if not flow.csr and not flow.has("code"):
        return (), flow
    if flow.sparse and flow.width > MAX_DENSE_WIDTH:
        raise Unsupported(f"it is given {flow.width:,} sparse columns, and is compiled only for dense ones")
    if flow.has("text"):
        raise Unsupported("it is given text beside one-hot columns")
    return (Densify() if flow.csr else ExpandOneHot.of(flow),), flow.replace(
        columns=_expanded_columns(flow), csr=False
    )


def as_csr(flow: Flow) -> tuple[tuple[Step, ...], Flow]:
    """The steps, if any, that turn the rows into a `Csr`, and its flow."""
    if flow.csr:
        return (), flow
    require_numbers(flow)
    return (ExpandOneHot.of(flow, csr=True),), flow.replace(columns=_expanded_columns(flow), csr=True)


def join_csr(parts: Sequence[Csr]) -> Csr:
    """Join the matrices side by side."""
    starts = sum((part.starts for part in parts[1:]), parts[0].starts)
    columns, values = np.empty(starts[-1], dtype=np.int32), np.empty(starts[-1])
    ends, width = starts[:-1].copy(), 0
    for part in parts:
        append_rows(part.starts, part.columns, part.values, width, ends, columns, values)
        width += part.width
    return Csr(starts, columns, values, width)

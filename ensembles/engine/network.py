"""`Network`: dense layers, of which a linear model has one. It takes plain columns, codes or CSR."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ensembles.engine import cache
from ensembles.engine.flow import Csr, Flow, Matrix
from ensembles.engine.kernels.layers import lay_out, run_layers
from ensembles.engine.kernels.tiles import NO_CSR, NO_MATRIX
from ensembles.engine.refusals import LARGEST, Check
from ensembles.engine.step import Step
from ensembles.stored import stored


@stored("engine.network")
@dataclass(frozen=True, eq=False)
class Network(Step):
    """Each layer gives `activation(x @ weights + bias)`. NaN and infinity are refused, as `check` words it.

    `codes` holds, for each column of the matrix, how many one-hot columns it stands for, or 0 for a plain
    one. It is None for CSR rows.
    """

    weights: tuple[Matrix, ...]
    biases: tuple[Matrix, ...]
    activations: tuple[str, ...]
    codes: tuple[int, ...] | None
    check: Check

    @classmethod
    def of(
        cls, flow: Flow, weights: Sequence[ArrayLike], biases: Sequence[ArrayLike], activations: Sequence[str]
    ) -> "Network":
        matrices = tuple(np.array(matrix, dtype=np.float64, order="C") for matrix in weights)
        shifts = tuple(np.zeros(m.shape[1]) + np.ravel(b) for m, b in zip(matrices, biases, strict=True))
        codes = None if flow.csr else tuple(c.width if c.kind == "code" else 0 for c in flow.columns)
        return cls(matrices, shifts, tuple(activations), codes, Check.of(flow))

    @cached_property
    def _layout(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The kernel's arguments before and after the CSR arrays."""
        codes = np.array(self.codes or (), dtype=np.int64)
        first = self.weights[0]
        looked_up = (
            np.full(len(first), True) if self.codes is None else np.repeat(codes > 0, np.maximum(codes, 1))
        )
        coded = np.column_stack([np.arange(len(codes)), codes.cumsum() - codes])[codes > 0]
        layers = zip((first[~looked_up], *self.weights[1:]), self.biases, strict=True)
        laid = cache.layout(
            lay_out, self.activations, first[looked_up], *(a for pair in layers for a in pair)
        )
        return (np.flatnonzero(codes == 0), coded), tuple(laid)

    def run(self, x: Matrix | Csr) -> Matrix:
        columns, layers = self._layout
        out = np.empty((x.shape[0], len(self.biases[-1])))
        if isinstance(x, Csr):
            largest = run_layers(NO_MATRIX, *columns, *x[:3], *layers, out)
        else:
            largest = run_layers(x, *columns, *NO_CSR, *layers, out)
        if not largest <= LARGEST[self.check.dtype]:
            self.check.run(x)
        return out

    @property
    def cost(self) -> float:
        inputs = min(len(self.weights[0]), 30) if self.codes is None else len(self.codes)
        products = inputs * len(self.biases[0]) + sum(matrix.size for matrix in self.weights[1:])
        return 10 + inputs + products / 30


def linear(flow: Flow, weights: ArrayLike, bias: ArrayLike = 0.0) -> Network:
    """`x @ weights + bias`, where `weights` is inputs by outputs."""
    return Network.of(flow, [weights], [bias], ["identity"])

"""`Network`: dense layers, for multi-layer perceptrons and, with a single layer, for linear models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ensembles.engine import cache
from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Csr, Flow, Matrix
from ensembles.engine.kernels.network import (
    ACTIVATIONS,
    has_few_outputs,
    lay_out,
    run_few_outputs,
    run_layers,
)
from ensembles.engine.kernels.tiles import NO_CSR, NO_MATRIX
from ensembles.engine.step import Step, require_consistent
from ensembles.engine.steps.input_check import InputCheck
from ensembles.flaws import require, require_float_type, require_shape
from ensembles.stored import stored


@stored("engine.network")
@dataclass(frozen=True, eq=False)
class Network(Step):
    """Each layer gives `activation(x @ weights + bias)`, computed in the weights' dtype.

    `codes` holds, for each column of the matrix, how many one-hot columns it stands for, or 0 for a plain
    number. It is None for CSR rows. `check` runs only after the kernel has met NaN or infinity, to raise the
    error that names the row and the column.
    """

    weights: tuple[NDArray[Any], ...]
    biases: tuple[NDArray[Any], ...]
    activations: tuple[str, ...]
    codes: tuple[int, ...] | None
    check: InputCheck

    @classmethod
    def of(
        cls,
        flow: Flow,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike],
        activations: Sequence[str],
        dtype: str = "float64",
    ) -> "Network":
        matrices = tuple(np.array(matrix, dtype, order="C") for matrix in weights)
        shifts = tuple(np.full(m.shape[1], np.ravel(b), dtype) for m, b in zip(matrices, biases, strict=True))
        codes = None if flow.csr else tuple(c.width if c.kind == "code" else 0 for c in flow.columns)
        return cls(matrices, shifts, tuple(activations), codes, InputCheck.of(flow))

    @cached_property
    def _kernel_call(self) -> tuple[Callable[..., bool], tuple[Any, ...]]:
        """The kernel, and its arguments between the rows and the result."""
        codes = np.array(self.codes or (), dtype=np.int64)
        coded = np.column_stack([np.arange(len(codes)), codes.cumsum() - codes])[codes > 0]
        first = self.weights[0]
        require_consistent(self.codes is None or np.maximum(codes, 1).sum() == len(first))
        require_consistent(all(a.shape[1] == len(b) for a, b in pairwise(self.weights)))
        multiplied, table = first[:0], first
        if self.codes is not None:
            looked_up = np.repeat(codes > 0, np.maximum(codes, 1))
            multiplied, table = first[~looked_up], first[looked_up]
        if self.activations == ("identity",) and first.dtype == np.float64 and has_few_outputs(multiplied):
            weights = np.zeros((first.shape[1], len(codes)))
            weights[:, codes == 0] = multiplied.T
            return run_few_outputs, (coded, weights, table, self.biases[0])
        layers = zip((multiplied, *self.weights[1:]), self.biases, strict=True)
        laid = cache.layout(lay_out, self.activations, table, *(array for pair in layers for array in pair))
        return run_layers, (coded, np.flatnonzero(codes == 0), *laid)

    def run(self, x: Matrix | Csr) -> Matrix:
        kernel, arguments = self._kernel_call
        count, width = x.shape
        require_consistent(width == len(self.codes or self.weights[0]))
        out = np.empty((count, len(self.biases[-1])))
        rows = (NO_MATRIX, *x[:3]) if isinstance(x, Csr) else (x, *NO_CSR)
        if not kernel(*rows, *arguments, out):
            self.check.run(x)
        return out

    @property
    def cost(self) -> float:
        inputs = min(len(self.weights[0]), 30) if self.codes is None else len(self.codes)
        products = inputs * len(self.biases[0]) + sum(matrix.size for matrix in self.weights[1:])
        return 10 + inputs + products / 30

    def audit(self, given: Bounds) -> Bounds:
        require(0 < len(self.weights) == len(self.biases) == len(self.activations), "a layer is incomplete")
        require(set(self.activations) <= set(ACTIVATIONS), "a layer has an unknown activation")
        dtype, depth = self.weights[0].dtype, given.width
        require_float_type(dtype.name)
        if self.codes is None:
            given.require("a network", "csr", width=depth)
        else:
            given.require("a network", "dense", width=len(self.codes))
            for j, count in enumerate(self.codes):
                if count:
                    given.require_codes(j, count)
            depth = sum(count or 1 for count in self.codes)
        for weights, bias in zip(self.weights, self.biases, strict=True):
            require_shape(weights, (depth, bias.size or 1), "a layer's weights")
            require_shape(bias, weights.shape[1:], "a layer's biases")
            require(weights.dtype == bias.dtype == dtype, "the layers differ in type")
            depth = len(bias)
        self.check.audit(given)
        return given.to("dense", depth)


def linear(flow: Flow, weights: ArrayLike, bias: ArrayLike = 0.0) -> Network:
    """`x @ weights + bias`, where `weights` is inputs by outputs."""
    return Network.of(flow, [weights], [bias], ["identity"])

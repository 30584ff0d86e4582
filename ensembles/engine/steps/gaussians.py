"""`Gaussians`: the log-likelihood of each class under its own normal distribution, for GaussianNB and QDA."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensembles.engine import cache
from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Matrix
from ensembles.engine.kernels.gaussians import correlated, independent
from ensembles.engine.kernels.tiles import LANES, panels
from ensembles.engine.step import Step, require_consistent
from ensembles.flaws import require, require_shape
from ensembles.stored import stored


def _lay_out(means: Matrix, whiteners: Matrix) -> Matrix:
    if whiteners.ndim == 3:
        return np.array([panels(matrix) for matrix in whiteners])
    return np.pad(np.stack([means, whiteners], axis=1), ((0, 0), (0, 0), (0, -means.shape[1] % LANES)))


@stored("engine.gaussians")
@dataclass(frozen=True, eq=False)
class Gaussians(Step):
    """Column k is `bias[k] - |(x - means[k]) @ whiteners[k]|² / 2`.

    A whitener is the matrix that turns the class's covariance into the identity. A diagonal one is stored as
    a vector of inverse standard deviations.
    """

    means: Matrix
    whiteners: Matrix
    bias: Matrix

    @cached_property
    def _layout(self) -> Matrix:
        classes, width = self.means.shape
        require_consistent(self.whiteners.shape in ((classes, width), (classes, width, width)))
        require_consistent(len(self.bias) == classes)
        return cache.layout(_lay_out, self.means, self.whiteners)

    def run(self, x: Matrix) -> Matrix:
        require_consistent(x.shape[1] == self.means.shape[1])
        out = np.empty((len(x), len(self.bias)))
        if self.whiteners.ndim == 3:
            correlated(x, self.means, self._layout, self.bias, out)
        else:
            independent(x, self._layout, self.bias, out)
        return out

    @property
    def cost(self) -> float:
        return 3 * len(self.bias) + self.means.size / 8 + self.whiteners.size / 30

    def audit(self, given: Bounds) -> Bounds:
        classes, width = self.bias.size or 1, given.width
        given.require("a Gaussian model", "dense", width=width)
        require_shape(self.bias, (classes,), "a Gaussian model's biases")
        require_shape(self.means, (classes, width), "a Gaussian model's means")
        shapes = (classes, width), (classes, width, width)
        require(self.whiteners.shape in shapes, "a Gaussian model's covariances do not fit its means")
        return given.to("dense", classes)

"""Calibration: maps the combined probabilities to ones that match how often each class turns out true.

Platt scaling and the temperature are fitted by maximum likelihood, with a standard normal prior around the
parameters that change nothing. So a few rows, or rows without one error, cannot make them extreme.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ensembles.data.table import Floats, Indices
from ensembles.decisions import kernels
from ensembles.flaws import require, require_offsets, require_shape, require_within
from ensembles.stored import stored

LARGEST_PARAMETER = 1000.0


@stored("platt_scaling")
@dataclass(frozen=True, eq=False)
class Platt:
    """For two classes: the new log-odds are a linear function of the old ones."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, blend: Floats, labels: Indices) -> Self:
        logs = _logs(blend)
        logits, signs = logs[:, 1] - logs[:, 0], 2.0 * labels - 1

        def loss(change: Floats) -> tuple[float, Floats]:
            margins = signs * ((1 + change[0]) * logits + change[1])
            losses = np.logaddexp(0, -margins)
            slopes = signs * np.expm1(-losses)
            return losses.sum(), np.array([(slopes * logits).sum(), slopes.sum()])

        slope, intercept = _most_probable(loss, 2, len(labels), LARGEST_PARAMETER - 1)
        return cls(1 + slope, intercept)

    def apply(self, blend: Floats) -> tuple[Floats, Indices]:
        """The calibrated probabilities, and each row's most probable class."""
        out, leaders = np.empty(blend.shape), np.empty(len(blend), np.intp)
        kernels.platt(blend, self.slope, self.intercept, out, leaders)
        return out, leaders

    def describe(self) -> dict[str, Any]:
        return {"method": "platt", "slope": self.slope, "intercept": self.intercept}

    def audit(self, width: int) -> None:
        require(width == 2, "Platt scaling has other than two classes")
        require_within(np.abs([self.slope, self.intercept]), 0, LARGEST_PARAMETER + 1, "Platt's parameters")


@stored("temperature")
@dataclass(frozen=True, eq=False)
class Temperature:
    """For more classes: each probability is raised to one power, which keeps their order."""

    power: float  # the inverse of the temperature

    @classmethod
    def fit(cls, blend: Floats, labels: Indices) -> Self:
        logs = _logs(blend)
        logs -= logs.max(axis=1, keepdims=True)
        of_labels = logs[np.arange(len(labels)), labels].sum()

        def loss(change: Floats) -> tuple[float, Floats]:
            power = math.exp(change[0])
            raised = np.exp(power * logs)
            totals = raised.sum(axis=1)
            expected = (np.einsum("ij,ij->i", raised, logs) / totals).sum()
            return np.log(totals).sum() - power * of_labels, np.array([power * (expected - of_labels)])

        return cls(math.exp(_most_probable(loss, 1, len(labels), math.log(LARGEST_PARAMETER))[0]))

    def apply(self, blend: Floats) -> tuple[Floats, Indices]:
        out, leaders = np.empty(blend.shape), np.empty(len(blend), np.intp)
        kernels.temper(blend, self.power, out, leaders)
        return out, leaders

    def describe(self) -> dict[str, Any]:
        return {"method": "temperature", "temperature": 1 / self.power}

    def audit(self, width: int) -> None:
        require(0 < self.power < LARGEST_PARAMETER + 1, "its temperature is out of range")


@stored("isotonic_curves")
@dataclass(frozen=True, eq=False)
class Isotonic:
    """A rising curve for each class against the rest, as in scikit-learn. Two classes need only one."""

    x: Floats
    y: Floats
    offsets: Indices  # where each curve's points start, and their total

    @classmethod
    def fit(cls, blend: Floats, labels: Indices) -> Self:
        from sklearn.isotonic import IsotonicRegression

        classes = [1] if blend.shape[1] == 2 else range(blend.shape[1])
        curves = [IsotonicRegression().fit(blend[:, k], (labels == k) * 1.0) for k in classes]
        return cls(
            np.concatenate([curve.X_thresholds_ for curve in curves]),
            np.concatenate([curve.y_thresholds_ for curve in curves]).clip(0, 1),
            np.cumsum([0, *(len(curve.X_thresholds_) for curve in curves)]),
        )

    def apply(self, blend: Floats) -> tuple[Floats, Indices]:
        out, leaders = np.empty(blend.shape), np.empty(len(blend), np.intp)
        kernels.isotonic(blend, self.x, self.y, self.offsets, out, leaders)
        return out, leaders

    def describe(self) -> dict[str, Any]:
        return {"method": "isotonic"}

    def audit(self, width: int) -> None:
        require_shape(self.x, (None,), "its isotonic curves")
        require_shape(self.y, self.x.shape, "its isotonic curves")
        require_shape(self.offsets, (2 if width == 2 else width + 1,), "its isotonic curves")
        require_offsets(self.offsets, len(self.x), "its isotonic curves")
        require(np.diff(self.offsets).all() and np.isfinite(self.x).all(), "an isotonic curve lacks points")
        require_within(self.y, 0, 1 + 1e-9, "its isotonic curves")


Calibration = Platt | Temperature | Isotonic


def fit_calibration(blend: Floats, labels: Indices, *, isotonic: bool) -> Calibration:
    if isotonic:
        return Isotonic.fit(blend, labels)
    return Platt.fit(blend, labels) if blend.shape[1] == 2 else Temperature.fit(blend, labels)


def _logs(blend: Floats) -> Floats:
    logs: Floats = np.log(blend.clip(min=kernels.LEAST_PROBABILITY))
    return logs


def _most_probable(
    loss: Callable[[Floats], tuple[float, Floats]], count: int, rows: int, bound: float
) -> list[float]:
    """The `count` parameters that minimise `loss`, which gives its gradient too, plus half their squares."""
    from scipy.optimize import minimize

    def mean_loss(change: Floats) -> tuple[float, Floats]:
        total, gradient = loss(change)
        return (total + float(change @ change) / 2) / rows, (gradient + change) / rows

    tolerances = {"ftol": 1e-14, "gtol": 1e-9}
    bounds = [(-bound, bound)] * count
    found = minimize(
        mean_loss, np.zeros(count), jac=True, method="L-BFGS-B", bounds=bounds, options=tolerances
    )
    parameters: list[float] = found.x.tolist()
    return parameters

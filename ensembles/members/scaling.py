"""Whether a model was trained on the output of the scaler that was saved with it, or on the raw columns.

A scaler records where its columns lie before and after it. A model's thresholds or stored rows lie where its
training columns did.
"""

from typing import Any

import numpy as np

from ensembles.data.table import Floats
from ensembles.members.introspection import width_of
from ensembles.members.libraries import adapter_of
from ensembles.members.libraries.adapter import MAX_TREES

# The centre and the spread of a column after each scaler.
_SCALED = {
    "StandardScaler": (0, 1),
    "RobustScaler": (0, 0.75),
    "MinMaxScaler": (0.5, 0.3),
    "MaxAbsScaler": (0.4, 0.4),
}
MAX_VALUES = 12  # of each column. More would not be independent evidence.
MIN_VALUES = 5  # of a column whose raw range lies inside its scaled one
DOUBT, PROOF = 4.0, 25.0  # log-likelihood ratios


def odds_of_raw(scaler: Any, model: Any) -> float:
    """The log-likelihood ratio of raw columns to scaled ones, or 0 if the two objects show nothing."""
    if type(scaler).__name__ not in _SCALED or not (width := width_of(scaler)) or width != width_of(model):
        return 0.0
    if not (getattr(scaler, "with_mean", True) and getattr(scaler, "with_std", True)):
        return 0.0
    if getattr(scaler, "scale_", None) is None or getattr(scaler, "center_", 0) is None:
        return 0.0
    centre, spread = _SCALED[type(scaler).__name__]
    low, high = getattr(scaler, "feature_range", (0, 1))
    centre, spread = low + (high - low) * centre, (high - low) * spread
    centres, ends = scaler.inverse_transform(np.repeat([[centre], [centre + spread]], width, axis=1))
    spreads = ends - centres
    odds = 0.0
    for j, values in _seen_values(model, width).items():
        # The one threshold of a scaled flag looks like that of a raw one.
        if len(values) < MIN_VALUES and abs(centres[j] - centre) + spreads[j] < 2 * spread:
            continue
        odds += (_log_density(values, centres[j], spreads[j]) - _log_density(values, centre, spread)).sum()
    if hasattr(model, "classes_") and np.shape(getattr(model, "coef_", ()))[1:] == (width,):
        odds += _odds_of_boundary(model, (centres, spreads), (np.full(width, centre), np.full(width, spread)))
    return float(np.nan_to_num(odds))


def _seen_values(model: Any, width: int) -> dict[int, Floats]:
    adapter, found = adapter_of(model), dict[int, set[float]]()
    for j, value in list(adapter.splits(model, MAX_TREES)) or adapter.typical_values(model, width).items():
        if abs(value) < 1e30:  # a huge threshold only sets the missing values apart
            found.setdefault(j, set()).add(value)
    return {j: np.array(sorted(values))[:: 1 + len(values) // MAX_VALUES] for j, values in found.items()}


def _odds_of_boundary(model: Any, *places: tuple[Floats, Floats]) -> float:
    """A linear classifier's boundary passes through its training rows. That is a hint, and never proof."""
    weights = model.coef_.toarray() if hasattr(model.coef_, "toarray") else np.asarray(model.coef_)
    # These are the distances from the rows' centre to the boundary, in spreads.
    raw, scaled = (
        np.abs(weights @ centres + model.intercept_).sum()
        / (np.linalg.norm(weights * spreads, axis=1).sum() or 1)
        for centres, spreads in places
    )
    return 2 * DOUBT if raw < 1.5 and scaled > 10 else 0.0


def _log_density(values: Floats, centre: float, spread: float) -> Floats:
    """Student's t with three degrees of freedom, up to a constant, since real columns have heavy tails."""
    density: Floats = -np.log(spread) - 2 * np.log1p(((values - centre) / spread) ** 2 / 3)
    return density

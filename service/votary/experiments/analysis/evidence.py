"""Turns two arms' scores into observations whose mean is the difference between the arms."""

from dataclasses import dataclass

import numpy as np

from ensembles.data.table import Floats
from votary.experiments.analysis.dataset import Dataset


@dataclass
class Evidence:
    """Observations in the order of their predictions. NaN marks one that says nothing of these two arms."""

    values: Floats
    bounds: Floats | float  # on their size: one for each, or one for all
    times: Floats
    counted: int  # the labelled rows that they come from
    own: int | None = None  # in a split, how many are the challenger's
    limits: tuple[Floats, Floats] | None = (
        None  # the least and the most that each may be, if labels are missing
    )

    def __post_init__(self) -> None:
        if (absent := np.isnan(self.values)).any():
            kept = (~absent).nonzero()[0]
            self.values, self.times = self.values[kept], self.times[kept]
            self.limits = self.limits and (self.limits[0][kept], self.limits[1][kept])
            if isinstance(self.bounds, np.ndarray):
                self.bounds = self.bounds[kept]

    def __len__(self) -> int:
        return len(self.values)

    @property
    def mean(self) -> float:
        """As in the interval, an observation weighs less the larger its bound is."""
        weights = 1 / self.bounds if isinstance(self.bounds, np.ndarray) else None
        return float(np.average(self.values, weights=weights))


def paired_evidence(data: Dataset, scores: Floats, control: Floats) -> Evidence:
    """For shadow mode. The arguments have each arm's score for each labelled row, or NaN if it has none."""
    paired, weights = scores - control, data.labelled.weights
    values = data.observations.means(paired if weights is None else paired * weights)
    return Evidence(values, data.plan.width * data.labelled.heaviest, _times(data), _counted(data, paired))


def split_evidence(data: Dataset, arm: int, scores: Floats, control: Floats) -> Evidence:
    """Inverse probability weighting: a centred score is divided by its arm's share, and negated for control.

    Each observation has the shares that gave it its arm, so a trend cancels out even if the shares change.
    """
    plan, observations, weights = data.plan, data.observations, data.labelled.weights
    low, high = plan.range
    y = np.fmax(scores, control)
    means = observations.means(y)
    centre: Floats | float
    if plan.centre is None:
        # Any centre that is known before an observation keeps the interval valid, and one near the mean
        # makes it narrow. Without a score on `data`, take the mean of the earlier observations.
        present = ~np.isnan(means)
        values = np.where(present, means, 0)
        centre = (values.cumsum() - values + (low + high) / 2) / (present.cumsum() - present + 1)
        reach = high - low
    else:
        centre = min(max(plan.centre, low), high)
        reach = max(centre - low, high - centre)
    if weights is None:
        centred = means - centre
    else:
        centred = observations.means(y * weights) - centre * observations.means(
            np.where(np.isnan(y), np.nan, weights)
        )
    # The challenger's share of the units that either arm gets. Where one gets none, nothing is compared.
    of_arm, of_control = data.units.shares[:, arm], data.units.shares[:, 0]
    by_cohort = of_arm / np.where(of_arm * of_control > 0, of_arm + of_control, np.nan)
    share = by_cohort[data.cohorts] if len(by_cohort) > 1 else by_cohort[0]
    in_arm = data.labelled.records["arm"][observations.first] == arm
    values = centred / np.where(in_arm, share, share - 1)
    bounds = reach * data.labelled.heaviest / np.minimum(share, 1 - share)
    own = int(np.count_nonzero(in_arm & ~np.isnan(values)))
    return Evidence(values, bounds, _times(data), _counted(data, y), own)


def _times(data: Dataset) -> Floats:
    return data.labelled.records["time"][data.observations.first]


def _counted(data: Dataset, scores: Floats) -> int:
    return int(np.count_nonzero(~np.isnan(scores)[data.observations.rows]))

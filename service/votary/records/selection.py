"""Tests for selection bias: whether the rows that have a label are unlike the rest.

Labels that come sooner, or only, for one class show in what was answered for the rows that have them. That
needs no `data`, so a mix of classes that has moved for all rows is no cause for doubt.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.data.table import Floats, Indices
from ensembles.errors import quoted
from votary.records.join import Mask

FAR_MIX = 0.2  # how far a bin's share may move, relative to itself or to the other bins' if that is less
CHANCE = 3  # standard deviations
QUANTILES = 5  # the bins for numbers
MAX_SORTED = 10_000  # of the numbers, to find those


def most_unlike(
    counts: NDArray[Any], expected: Floats, variances: Floats, chance: float = CHANCE
) -> int | None:
    """If the labelled rows' counts by bin are far from a fair sample's, the most overfilled bin."""
    gap = counts - expected
    allowed = np.maximum(FAR_MIX * np.minimum(expected, expected.sum() - expected), chance * variances**0.5)
    far = np.abs(gap) > allowed + 1
    if not far.any():
        return None
    return int(np.where(far, gap, -np.inf).argmax())


def unlike_the_rest(
    answers: NDArray[Any],
    has_label: Mask,
    classes: Sequence[Label] | None,
    what: str = "a number",
    *,
    strata: Indices | None = None,
    chance: float = CHANCE,
) -> str | None:
    """A clause that says how the labelled rows differ, if they do.

    `answers` are indices in `classes`, negative for an abstention. Without classes they are numbers, which
    the clause calls `what`. With `strata`, numbered from 0, a row is compared only with those of its own.
    """
    rows, labelled = len(answers), int(np.count_nonzero(has_label))
    if labelled in (0, rows):
        return None
    if classes:
        bins, names = np.where(answers < 0, len(classes), answers), [*map(quoted, classes), "abstaining"]
    else:
        some = answers[:: rows // MAX_SORTED + 1]
        edges = np.unique(np.quantile(some, np.arange(1, QUANTILES) / QUANTILES, method="lower"))
        bins = edges.searchsorted(answers)
        ranges = [f"over {low:.4g} and up to {high:.4g}" for low, high in pairwise(edges)]
        ranges = [f"up to {edges[0]:.4g}", *ranges, f"over {edges[-1]:.4g}"]
        names = [f"{what} {each}" for each in ranges]
    cells, count = (bins, 1) if strata is None else (strata * len(names) + bins, int(strata.max()) + 1)
    table = np.bincount(cells, minlength=count * len(names)).reshape(count, -1)
    sizes = table.sum(axis=1).clip(min=1)
    drawn = np.array([labelled]) if strata is None else np.bincount(strata[has_label], minlength=count)
    usual = table / sizes[:, None]
    expected = drawn @ usual
    counts = np.bincount(bins[has_label], minlength=len(names))
    # The labelled rows are drawn without replacement from all the rows of their stratum.
    variances = (drawn * (sizes - drawn) / (sizes - 1).clip(min=1)) @ (usual * (1 - usual))
    worst = most_unlike(counts, expected, variances, chance)
    if worst is None:
        return None
    return (
        f"{1 - labelled / rows:.0%} of rows have no label, and {names[worst]} makes up "
        f"{counts[worst] / labelled:.0%} of the answers to labelled rows against "
        f"{expected[worst] / labelled:.0%} overall"
    )

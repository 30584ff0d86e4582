"""Reads a fold model's training rows from its preprocessing: a scaler centres them exactly.

Means that were each taken without one fold differ from the table's mean, and yet cancel out. That shows some
split of these very rows, whatever made it, and the fold column must then give the same means.
"""

from typing import Any

import numpy as np

from ensembles.data.table import Floats, Indices, Table
from ensembles.members.folds import Folded
from ensembles.members.member import Member

CHANCE = 1e-5
MAX_COLUMNS = 50
MAX_OFFSET = 6.0  # in standard errors: a column whose mean is further from 0 was not centred
LEAST_VARIANCE = 0.05  # of a mixture of standardised columns that is no mere repeat of the others


def centres_other_folds(member: Folded, table: Table, folds: Indices) -> bool:
    """`table` is all of `data`."""
    from scipy.stats import f

    count, rows = len(member.models), len(table)
    is_in = (folds == np.arange(count)[:, None]) * 1.0
    sums: list[Floats] = []
    for model in member.models:
        columns = _prepared(model, table)
        if sums and columns.shape[1] != sums[0].shape[1]:
            return False
        sums.append(is_in @ columns)
    spread = columns.std(axis=0)
    by_fold = np.array(sums) / np.where(spread > 0, spread, np.inf) / np.sqrt(rows)  # models, folds, columns
    totals = by_fold.sum(axis=1)
    centred = (np.ptp(totals, axis=0) > 1e-3) & (np.abs(totals).max(axis=0) < MAX_OFFSET)
    if not len(kept := centred.nonzero()[0][:MAX_COLUMNS]):
        return False
    variances, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(columns[:, kept].T)))
    distinct = variances > LEAST_VARIANCE
    by_fold = by_fold[:, :, kept] @ (axes[:, distinct] / np.sqrt(variances[distinct]))
    totals, own = by_fold.sum(axis=1), by_fold[np.arange(count), np.arange(count)]
    # A second fold may be held out for early stopping, and a scaler may be fitted again on the model's fold.
    rests = [totals - own, own]
    if count > 2:
        rests += [totals - own - by_fold[np.arange(count), np.arange(-j, count - j)] for j in range(1, count)]
    # What a right column leaves over is noise, as from dropped rows, which keeps the totals from cancelling.
    left_over = min(rest.var(axis=0, ddof=1).sum() for rest in rests)
    if left_over < 0.01 * totals.var(axis=0).sum():
        return False
    ratio, width = count * (totals.mean(axis=0) ** 2).sum() / left_over, totals.shape[1]
    return bool(f.cdf(ratio, width, width * (count - 1)) < CHANCE)


def _prepared(model: Member, table: Table) -> Floats:
    """What its last compiled step of preprocessing gives, with 0 for a missing value, or else no columns."""
    shared: dict[Any, Any] = {}
    if steps := getattr(model, "program", None) or getattr(model, "front", None):
        steps.run(table.to(model.schema), shared)
    matrices = [each for each in shared.values() if isinstance(each, np.ndarray)]
    return np.nan_to_num(matrices[-1], posinf=0, neginf=0) if matrices else np.empty((len(table), 0))

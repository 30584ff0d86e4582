"""Finds rows of `data` among a model's stored rows, beyond those that a table's own duplicates explain."""

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.flow import Csr, Matrix
from ensembles.engine.steps.points import SparsePoints

PROJECTIONS = 3
TOLERANCE = 1e-6  # relative, since the original may have rounded to float32
MIN_MATCHES = 10
MIN_SHARE = 0.05  # fewer training rows than this cannot mislead a combiner


def among(points: Matrix | SparsePoints, x: Matrix | Csr) -> NDArray[np.bool_] | None:
    """Which rows of `x` are stored, or None unless far more of them are than honest rows would be."""
    stored, rows = _sketches(points, x)
    held = _has_match(rows, stored)
    alone, pairs = singles(rows)
    # A new row repeats a stored one about as often as the stored rows repeat each other.
    repeating = 1 - singles(stored)[0].mean()
    expected = max(repeating * alone.sum(), expected_repeats(len(stored), pairs, len(rows)))
    return held if is_beyond(int(held[alone].sum()), expected, min(len(rows), len(stored))) else None


def singles(rows: Matrix) -> tuple[NDArray[np.bool_], int]:
    """Which rows occur once, and how many different rows occur twice."""
    _, group, counts = np.unique(rows[:, 0], return_inverse=True, return_counts=True)
    return counts[group] == 1, int((counts == 2).sum())


def expected_repeats(training_rows: float, pairs: float, rows: int) -> float:
    """How many training rows would equal a row that occurs once in an honest table (Good-Turing).

    It holds even if duplicates were dropped before training.
    """
    return training_rows * 2 * pairs / rows


def is_beyond(matches: int, expected: float, possible: int) -> bool:
    return matches >= 2 * expected + max(MIN_MATCHES, MIN_SHARE * possible)


def sketch(x: Matrix | Csr, directions: Matrix | None = None) -> Matrix:
    """Random projections of each row, which are equal only for equal rows."""
    directions = _directions(x.shape[1]) if directions is None else directions
    if isinstance(x, Csr):
        rows = np.repeat(np.arange(x.shape[0]), np.diff(x.starts))
        return _sparse_sketch(rows, x.columns, x.values, x.shape[0], directions)
    # Unlike a matrix product, einsum rounds a row in the same way wherever it stands.
    projected: Matrix = np.einsum("ij,kj->ik", np.nan_to_num(x, nan=np.pi), directions)
    return projected


def _sketches(points: Matrix | SparsePoints, x: Matrix | Csr) -> tuple[Matrix, Matrix]:
    directions = _directions(x.shape[1])
    if isinstance(points, SparsePoints):
        columns = np.repeat(np.arange(x.shape[1]), np.diff(points.starts))
        directions /= np.sqrt(np.bincount(columns, points.values**2, x.shape[1]) / len(points) + 1e-12)
        stored = _sparse_sketch(points.points, columns, points.values, len(points), directions)
    else:
        # Without this, a column of large numbers would hide the differences in all others.
        directions /= np.abs(points).max(axis=0) + 1e-12
        stored = sketch(points, directions)
    return stored, sketch(x, directions)


def _directions(width: int) -> Matrix:
    return np.random.default_rng(0).normal(size=(PROJECTIONS, width))


def _sparse_sketch(
    rows: NDArray[np.integer], columns: NDArray[np.integer], values: Matrix, count: int, directions: Matrix
) -> Matrix:
    return np.column_stack([np.bincount(rows, values * each[columns], count) for each in directions])


def _has_match(rows: Matrix, stored: Matrix) -> NDArray[np.bool_]:
    """Compares each row with its two neighbours in the order of the first projection."""
    stored = stored[stored[:, 0].argsort()]
    after = stored[:, 0].searchsorted(rows[:, 0])
    nearest = stored[np.clip([after - 1, after], 0, len(stored) - 1)]
    tolerance = TOLERANCE * np.abs(stored).mean()
    return np.asarray((np.abs(nearest - rows) <= tolerance).all(axis=2).any(axis=0))

"""Whether XGBoost was trained on a sparse matrix, in which it takes a zero for a missing value.

The model does not record it, but its splits leave traces:

- Without missing values in training, every split has the same default direction.
- A split that only sets the missing values apart has its threshold just beyond the column's values. For a
  column that held nothing but ones, as a sparse one-hot column does, that is always the same number.
- A threshold of 0, or one just above the zeros of a column of counts, shows that zero was a value.
- The rows that go against a split's default direction all had a value, which most of a sparse column lacks.

These are only hints, since the file does not say which columns held zeros or gaps. Real rows do, and
`_on_rows` holds the splits against them. A matrix without any zero gives the same model in both forms.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ensembles.members.readings import Reading, Readings

MAX_TREES = 200  # that are read for traces
MIN_THRESHOLDS = 12  # with fewer, a single default direction could be an accident
MIN_ROWS = 50  # with fewer real rows, a kind of value that they lack could be an accident
FEW = 32  # A column of whole numbers that stays below this is expected to hold zeros.
MAX_DENSE_CELLS = 1 << 22  # of a sparse matrix that are made dense at one time

WAYS = [Reading(False, "was trained on a dense matrix"), Reading(True, "was trained on a sparse matrix")]

# The thresholds beyond a column of ones: above it for the tree method "hist", and on each side for "exact".
_BEYOND_ONES = (2.00001, 2.000001, -1e-6)
_TEXT_STEPS = ("CountVectorizer", "HashingVectorizer", "TfidfVectorizer", "TfidfTransformer")


@dataclass
class _Column:
    """What the splits on one column show. Rows are counted by their weight, as a share of their tree's."""

    thresholds: set[float] = field(default_factory=set)
    directions: set[int] = field(default_factory=set)
    reached: list[float] = field(default_factory=list)  # for each split, the rows that reached it
    present: list[float] = field(default_factory=list)  # and those that went against its default direction

    @property
    def beyond(self) -> set[float]:
        """The thresholds that only set the missing values apart.

        Among many fractions one may look like that by chance, so there only the outermost ones count.
        """
        found = set(filter(_is_beyond_counts, self.thresholds))
        if all((2 * t).is_integer() for t in self.thresholds - found):
            return found
        return found & {min(self.thresholds), max(self.thresholds)}

    @property
    def least_count(self) -> float:
        """The lowest threshold if the column held whole numbers, and otherwise NaN."""
        inner = self.thresholds - self.beyond
        return min(inner) if inner and all((2 * t).is_integer() for t in inner) else math.nan

    @property
    def held_only_ones(self) -> bool:
        return all(any(abs(t - beyond) < 3e-7 for beyond in _BEYOND_ONES) for t in self.thresholds)

    @property
    def held_zeros(self) -> bool:
        return 0 in self.thresholds or self.least_count in (0.5, 1)

    @property
    def is_signed(self) -> bool:
        return min(self.thresholds) < -1e-3

    @property
    def is_rounded(self) -> bool:
        """Whether its values had at most two decimals."""
        return all(abs(100 * t - round(100 * t)) < 0.01 for t in self.thresholds if abs(t) < 100)

    @property
    def lacks_zeros(self) -> bool:
        """Whether such a column would be expected to hold zeros, and no threshold shows that it did."""
        ends_whole = any(1 < t < 2 * FEW for t in self.beyond)
        counts_from_one = self.least_count in (1.5, 2) or self.beyond == self.thresholds
        return counts_from_one or (
            (ends_whole or (self.is_signed and self.is_rounded)) and not self.held_zeros
        )

    @property
    def held_missing(self) -> bool:
        return len(self.directions) > 1 or bool(self.beyond)


def _is_beyond_counts(threshold: float) -> bool:
    """XGBoost adds 1e-5 at most to a whole number, which float32 shows only below 256."""
    return abs(threshold) > 1e30 or (abs(threshold) < 256 and 0 < abs(threshold - round(threshold)) < 1.6e-5)


def _columns(trees: list[dict[str, Any]]) -> dict[int, _Column]:
    columns: dict[int, _Column] = {}
    for tree in trees[:MAX_TREES]:
        weights = np.array(tree.get("sum_hessian") or [1] * len(tree["left_children"]))
        shares = (weights / (weights[0] or 1)).tolist()
        for node, left in enumerate(tree["left_children"]):
            if left >= 0:
                column = columns.setdefault(tree["split_indices"][node], _Column())
                column.thresholds.add(float(tree["split_conditions"][node]))
                column.directions.add(default_left := tree["default_left"][node])
                column.reached.append(shares[node])
                column.present.append(shares[tree["right_children"][node] if default_left else left])
    return columns


def had_missing_values(trees: list[dict[str, Any]]) -> bool:
    return _saw_missing(list(_columns(trees).values()))


def _saw_missing(columns: list[_Column]) -> bool:
    sides = {side for column in columns for side in column.directions}
    return len(sides) > 1 or any(column.held_missing for column in columns)


def chosen_sparse(
    trees: Callable[[], list[dict[str, Any]]], before: list[Any], in_pipeline: bool, readings: Readings
) -> bool | None:
    """Whether a model that was trained on a bare matrix is to read zeros as missing.

    None means that the steps in front of it decide, by the kind of matrix that they give.
    """
    if in_pipeline and "before" not in readings.values() and not all(map(_keeps_sparse, before)):
        return None
    columns = _columns(forest := trees())
    sparse, because = _hinted(list(columns.values()), len(forest), before)
    ways = WAYS[::-1] if sparse else WAYS
    return readings.choose("sparse", ways, because, doubtful=True, on_rows=partial(_on_rows, columns))


def _on_rows(columns: dict[int, _Column], matrix: Any) -> tuple[bool, str] | None:
    """What the splits show on the columns in which real rows have zeros, if they all show the same."""
    if matrix.shape[0] < MIN_ROWS or max(columns, default=0) >= matrix.shape[1]:
        return None
    as_missing = as_value = False
    for j, column in columns.items():
        cells = matrix.data[matrix.indptr[j] : matrix.indptr[j + 1]]
        values = np.unique(cells[(cells != 0) & ~np.isnan(cells)])
        if np.count_nonzero(cells) > 0.95 * matrix.shape[0] or not len(values):
            continue
        # A column whose values all recur has shown them all, so the rows below the least one held zeros.
        is_complete = values[0] > 0 and np.count_nonzero(cells == values[0]) >= 3 and len(values) <= 10
        sets_zeros_apart = is_complete and any(0 < np.float32(t) <= values[0] for t in column.thresholds)
        as_value |= bool(0 in column.thresholds or sets_zeros_apart)
        # XGBoost puts the threshold that sets only the missing values apart at twice the greatest value.
        is_beyond = any(t >= 2 * values[-1] > 0 and np.isclose(t, 2 * values[-1]) for t in column.thresholds)
        as_missing |= (column.held_missing or is_beyond) and not np.isnan(cells).any()
    if as_missing == as_value:
        return None
    if as_missing:
        return True, "it was trained with missing values in columns where your rows have zeros and no gaps"
    return False, "its splits tell the zeros in your rows from other values"


def _hinted(columns: list[_Column], trees: int, before: list[Any]) -> tuple[bool, str | None]:
    """Whether the training matrix was probably sparse, and what shows it, or None if nothing settles it.

    Unless a step in `before` gives a sparse matrix, dense is far more common and needs less evidence.
    """
    behind_sparse = _gives_sparse(before)
    if not columns:
        return False, "it has no splits"
    ones, zeros = sum(c.held_only_ones for c in columns), sum(c.held_zeros for c in columns)
    missing = [column for column in columns if column.held_missing]
    saw_missing = _saw_missing(columns)
    if saw_missing and behind_sparse and all(map(_never_gives_nan, before)):
        return True, "it was trained with missing values, which its transformers give only as sparse zeros"
    if ones > 4 * zeros and ones >= (1 if behind_sparse else 2):
        return True, "some of its columns held only ones and missing values"
    # Below a threshold of 1 may also be fractions, so a column that lacked values is too little by itself.
    is_plain = any(0 in c.thresholds or (c.held_zeros and not c.held_missing) for c in columns)
    if (is_plain or zeros > 1) and zeros > 2 * ones and zeros >= len(columns) / (2 if behind_sparse else 5):
        return False, "its splits tell zeros from other values"
    if not saw_missing:
        # Each column may have one threshold beyond its values, which looks like any other.
        others = sum(len(column.thresholds) - 1 for column in columns)
        if others >= MIN_THRESHOLDS or (not behind_sparse and _filled(columns, 0.4)):
            return False, "its splits show no missing values in training"
    elif not behind_sparse and _had_few_gaps(columns, missing or columns, trees):
        return False, "its splits show that few values were missing in training"
    return behind_sparse or ones > zeros, None


def _had_few_gaps(columns: list[_Column], missing: list[_Column], trees: int) -> bool:
    """Whether the columns that held missing values, which are `missing`, look like those of a dense matrix.

    A sparse matrix that was made of an ordinary table has few gaps too, but only in the columns with zeros.
    """
    everywhere = len(missing) > max(2, 0.7 * len(columns))
    if not (everywhere or all(column.is_signed for column in missing)):
        return False
    if any(column.lacks_zeros for column in missing):
        return False
    # In a dense matrix, some of many counts that come close to zero would show it.
    are_low = [0 < column.least_count <= FEW / 2 for column in missing]
    if sum(are_low) > max(2, len(missing) / 3) and not any(column.held_zeros for column in missing):
        return False
    # Late trees weigh the rows unevenly, so a share that one of them shows may be too high.
    return _filled(columns, 0.6 if trees < 50 else 0.7) and _filled(missing, 0.4)


def _filled(columns: list[_Column], share: float) -> bool:
    """Whether one split shows a value in this share of the rows, or all splits together in over a third.

    The second is weaker, and counts only beside negative values, which sparse matrices seldom hold.
    """
    if max(max(column.present) for column in columns) > share:
        return True
    present, reached = sum(sum(c.present) for c in columns), sum(sum(c.reached) for c in columns)
    return present > reached / 3 and any(column.is_signed for column in columns)


def _gives_sparse(steps: list[Any]) -> bool:
    """Whether one of these transformers makes a sparse matrix, which no later one is known to make dense."""
    sparse = False
    for step in steps:
        sparse = _makes_sparse(step) or (sparse and _keeps_sparse(step) is not False)
    return sparse


def _makes_sparse(step: Any) -> bool:
    step = getattr(step, "step", step)  # one that is applied to some of the columns
    if hasattr(step, "steps"):
        return _gives_sparse([inner for _, inner in step.steps])
    if hasattr(step, "transformer_list"):
        return any(_makes_sparse(inner) for _, inner in step.transformer_list)
    flags = (getattr(step, name, False) is True for name in ("sparse_output_", "sparse_output", "sparse"))
    return any(flags) or type(step).__name__ in _TEXT_STEPS


def _keeps_sparse(step: Any) -> bool | None:
    """Whether a transformer hands on a sparse matrix as one, or None if it cannot be tried."""
    from scipy.sparse import csr_matrix

    if not hasattr(step, "n_features_in_"):
        return None
    if hasattr(step, "feature_names_in_") or _makes_sparse(step):
        return False
    try:
        return hasattr(step.transform(csr_matrix((1, step.n_features_in_))), "tocsr")
    except Exception:  # each library refuses in its own way
        return False


def _never_gives_nan(step: Any) -> bool:
    return type(step).__name__ in (*_TEXT_STEPS, "OneHotEncoder")


@dataclass(frozen=True, eq=False)
class ZeroReader:
    """Takes the place of a Booster's `inplace_predict`, and passes zeros as the training matrix did.

    Every method of XGBoost's estimators predicts through that one, so they need no change.
    """

    booster: Any
    sparse: bool

    def __call__(self, data: Any, **options: Any) -> Any:
        def predict(rows: Any) -> Any:
            return type(self.booster).inplace_predict(self.booster, rows, **options)

        if hasattr(data, "tocsr") == self.sparse:
            return predict(data)
        if self.sparse:
            return predict(data.mask(data == 0) if hasattr(data, "mask") else _without_zeros(data))
        rows, size = data.tocsr(), max(1, MAX_DENSE_CELLS // data.shape[1])
        return np.concatenate([predict(rows[i : i + size].toarray()) for i in range(0, rows.shape[0], size)])


def _without_zeros(data: Any) -> Any:
    matrix = np.asarray(data, dtype=np.float64)
    return np.where(matrix == 0, np.nan, matrix)

"""The columns in which every reply format reads a Result.

`columns_of` is the only list of a reply's fields. JSON reads each column's `cells()`, while tables and
tensors read its `flat()`, so a column that is added to that list reaches every format. Formats that state
their columns before any row is scored read them from `Ensemble.empty_result`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.json_columns import Fields, JsonColumn, Lists, Objects, Values, dicts
from ensembles.data.schema import Label
from ensembles.result import Result, label_texts


@dataclass(slots=True, eq=False)
class FlatColumn:
    """One plain value for each row: a column of a table. In `MatrixColumn.matrix`, a row of them."""

    name: str
    values: NDArray[Any]
    classes: tuple[Label, ...] | None = None  # if given, `values` are indices into these
    nulls: NDArray[np.bool_] | None = None  # the rows that have no value

    def to_list(self) -> list[Any]:
        """The values as Python objects, row after row, with None for a null."""
        cells: list[Any] = self.values.ravel().tolist()
        if self.nulls is not None and True in (nulls := self.nulls.ravel().tolist()):
            cells = [None if null else cell for cell, null in zip(cells, nulls, strict=True)]
        if (classes := self.classes) is None:
            return cells
        return [None if cell is None else classes[cell] for cell in cells]


class SetColumn(FlatColumn):
    """A list of classes for each row. `values` is rows by `classes`, and says which are in the list."""

    __slots__ = ()

    def to_list(self) -> list[Any]:
        return list(_lists_of(self.classes, self.values))


class ResultColumn(ABC):
    """How one field of a reply is read from a Result. It holds no data, so a request allocates none."""

    name: str  # the field's key in a JSON row

    @abstractmethod
    def cells(self, result: Result) -> Iterator[Any]:
        """Each row's JSON value. The iterator may go on past the last row."""

    def nested(self, result: Result) -> JsonColumn:
        """The same values for a large reply. A field that gives its arrays saves making an object a row."""
        return Values(list(islice(self.cells(result), len(result))))

    @abstractmethod
    def flat(self, result: Result) -> list[FlatColumn]:
        """The same values for formats that cannot nest them."""


class MatrixColumn(ResultColumn):
    """A field with one value for each class or member. Its flat columns are named `prefix_key`."""

    prefix: str

    @abstractmethod
    def keys(self, result: Result) -> Sequence[Label]:
        """The classes or the members."""

    @abstractmethod
    def matrix(self, result: Result) -> FlatColumn:
        """The values as rows by keys."""

    def flat(self, result: Result) -> list[FlatColumn]:
        matrix = self.matrix(result)
        values, classes, nulls = matrix.values, matrix.classes, matrix.nulls
        return [
            FlatColumn(f"{self.prefix}_{key}", values[:, k], classes, None if nulls is None else nulls[:, k])
            for k, key in enumerate(label_texts(*self.keys(result)))
        ]


class _Prediction(ResultColumn):
    name = "prediction"

    def nested(self, result: Result) -> JsonColumn:
        return Values(result.predictions, result.classes and (*result.classes, None))

    def cells(self, result: Result) -> Iterator[Any]:
        return _labels_or_numbers(result.predictions.tolist(), result.classes)

    def flat(self, result: Result) -> list[FlatColumn]:
        abstained = None if result.is_regression else result.predictions < 0
        return [FlatColumn(self.name, result.predictions, result.classes, abstained)]


class _Probabilities(MatrixColumn):
    name, prefix = "probabilities", "probability"

    def keys(self, result: Result) -> Sequence[Label]:
        return result.classes or ()

    def nested(self, result: Result) -> JsonColumn:
        assert result.probabilities is not None
        return Objects(label_texts(*result.classes or ()), Values(result.probabilities))

    def cells(self, result: Result) -> Iterator[Any]:
        assert result.probabilities is not None
        return dicts(label_texts(*result.classes or ()), result.probabilities.ravel().tolist())

    def matrix(self, result: Result) -> FlatColumn:
        assert result.probabilities is not None
        return FlatColumn(self.name, result.probabilities)


class _Set(ResultColumn):
    name = "set"

    def cells(self, result: Result) -> Iterator[Any]:
        assert result.sets is not None
        return _lists_of(result.classes, result.sets)

    def flat(self, result: Result) -> list[FlatColumn]:
        assert result.sets is not None
        return [SetColumn(self.name, result.sets, result.classes)]


class _Interval(ResultColumn):
    name = "interval"

    def cells(self, result: Result) -> Iterator[Any]:
        assert result.intervals is not None
        ends: list[Any] = result.intervals.tolist()
        return iter(ends)

    def flat(self, result: Result) -> list[FlatColumn]:
        assert result.intervals is not None
        return [FlatColumn("lower", result.intervals[:, 0]), FlatColumn("upper", result.intervals[:, 1])]


class _Reasons(ResultColumn):
    name = "reasons"

    def cells(self, result: Result) -> Iterator[Any]:
        return self.nested(result).cells()

    def nested(self, result: Result) -> JsonColumn:
        reasons = result.reasons
        assert reasons
        column, value = Values(reasons.inputs, reasons.names), Values(reasons.cells)
        fields = Fields({"column": column, "value": value, "effect": Values(reasons.effects)})
        return Lists(fields, reasons.inputs >= 0)

    def flat(self, result: Result) -> list[FlatColumn]:
        """As many pairs as were asked for, so that the columns depend on neither the rows nor the version."""
        reasons, flats = result.reasons, []
        assert reasons
        for rank in range(reasons.most):
            if rank < reasons.inputs.shape[1]:
                inputs, effects = reasons.inputs[:, rank], reasons.effects[:, rank]
            else:
                inputs, effects = np.full(len(result), -1), np.zeros(len(result))
            flats.append(FlatColumn(f"reason_{rank + 1}", inputs, reasons.names, inputs < 0))
            flats.append(FlatColumn(f"effect_{rank + 1}", effects, None, inputs < 0))
        return flats


class _Votes(MatrixColumn):
    name, prefix = "votes", "vote"

    def keys(self, result: Result) -> Sequence[Label]:
        return result.names

    def nested(self, result: Result) -> JsonColumn:
        return by_member(result, Values(result.votes, result.classes))

    def cells(self, result: Result) -> Iterator[Any]:
        return _cells_by_member(result, _labels_or_numbers(result.votes.ravel().tolist(), result.classes))

    def matrix(self, result: Result) -> FlatColumn:
        return FlatColumn(self.name, result.votes, result.classes, _skipped(result))


class _Weights(MatrixColumn):
    name, prefix = "weights", "weight"

    def keys(self, result: Result) -> Sequence[Label]:
        return result.names

    def nested(self, result: Result) -> JsonColumn:
        return by_member(result, Values(result.weights.reshape(-1, len(result.names))))

    def cells(self, result: Result) -> Iterator[Any]:
        weights = _cells_by_member(result, result.weights.ravel().tolist())
        return map(dict.copy, repeat(next(weights))) if result.weights.ndim == 1 else weights

    def matrix(self, result: Result) -> FlatColumn:
        return FlatColumn(self.name, _by_row(result.weights, len(result)), None, _skipped(result))


PREDICTION: ResultColumn = _Prediction()
PROBABILITIES: ResultColumn = _Probabilities()
SET: ResultColumn = _Set()
INTERVAL: ResultColumn = _Interval()
REASONS: ResultColumn = _Reasons()
VOTES: ResultColumn = _Votes()
WEIGHTS: ResultColumn = _Weights()


def columns_of(result: Result, votes: bool = True) -> list[ResultColumn]:
    """The fields of a reply, in order. Without `votes`, the members' votes and weights are left out."""
    columns = [PREDICTION] if result.probabilities is None else [PREDICTION, PROBABILITIES]
    if result.sets is not None:
        columns.append(SET)
    if result.intervals is not None:
        columns.append(INTERVAL)
    if result.reasons is not None:
        columns.append(REASONS)
    if votes:
        columns += VOTES, WEIGHTS
    return columns


def rows_of(result: Result, votes: bool = True) -> list[dict[str, Any]]:
    """The `predictions` of a JSON reply."""
    if len(result.predictions) == 1:  # the usual request, which the loops would slow
        return [{column.name: next(column.cells(result)) for column in columns_of(result, votes)}]
    rows: list[dict[str, Any]] = [{} for _ in range(len(result.predictions))]
    for column in columns_of(result, votes):
        name, cells = column.name, column.cells(result)
        for row in rows:
            row[name] = next(cells)
    return rows


def nested_columns(result: Result, votes: bool = True) -> dict[str, JsonColumn]:
    """The same fields as arrays, from which a large reply is written without making the rows."""
    return {column.name: column.nested(result) for column in columns_of(result, votes)}


def by_member(result: Result, values: JsonColumn) -> Objects:
    """For each row, an object of the members that ran for it. `values` is rows by members."""
    ran = result.ran
    return Objects(result.names, values, None if _all_ran(result) else ran[None] if ran.ndim == 1 else ran)


def _labels_or_numbers(values: list[Any], classes: tuple[Label, ...] | None) -> Iterator[Any]:
    return iter(values) if classes is None else map((*classes, None).__getitem__, values)


def _cells_by_member(result: Result, values: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """The cells of `by_member`. `values` has every member's, row after row."""
    ran = result.ran.tolist()
    if result.ran.ndim == 1 and all(ran):
        return dicts(result.names, values)
    return dicts(result.names, values, repeat(ran) if result.ran.ndim == 1 else ran)


def _lists_of(classes: tuple[Label, ...] | None, sets: NDArray[np.bool_]) -> Iterator[list[Label]]:
    return map(list, map(compress, repeat(classes or ()), sets.tolist()))


def _all_ran(result: Result) -> bool:
    return result.ran.ndim == 1 and all(result.ran.tolist())


def _by_row(values: NDArray[Any], rows: int) -> NDArray[Any]:
    """Rows by members, also if the values are the same in all rows. For few rows this beats broadcasting."""
    return values if values.ndim == 2 else values[None].repeat(rows, axis=0)


def _skipped(result: Result) -> NDArray[np.bool_] | None:
    """Rows by members: where a member did not run. None if every member ran for every row."""
    return None if _all_ran(result) else _by_row(~result.ran, len(result))

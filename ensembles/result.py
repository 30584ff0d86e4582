"""An ensemble's answers for some rows, as arrays. `result_columns` reads them for replies."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.data.table import Floats, Indices

MAX_REASONS = 1000  # for one row


def label_text(label: Label) -> str:
    """A class as text, for a JSON key or a column's name."""
    return str(label) if type(label) is int else label if isinstance(label, str) else json.dumps(label)


@lru_cache(maxsize=256, typed=True)  # typed, because 1, 1.0 and True are equal but are written differently
def label_texts(*labels: Label) -> tuple[str, ...]:
    return tuple(map(label_text, labels))


@dataclass(slots=True, eq=False)
class Reasons:
    """The inputs that pushed each row most. The arrays are rows by ranks, with the strongest first."""

    most: int  # how many were asked for. The arrays have no more ranks than there are inputs.
    names: tuple[str, ...]  # of the inputs
    inputs: Indices  # -1 once a row has no more reasons; its cell and effect are then meaningless
    cells: NDArray[np.object_]
    effects: Floats

    @staticmethod
    def none(most: int, names: tuple[str, ...], rows: int = 0) -> "Reasons":
        shape = rows, min(most, len(names))
        return Reasons(most, names, np.full(shape, -1, np.intp), np.full(shape, None), np.zeros(shape))

    def __getitem__(self, rows: slice | Indices) -> "Reasons":
        return Reasons(self.most, self.names, self.inputs[rows], self.cells[rows], self.effects[rows])

    @staticmethod
    def concat(parts: Sequence["Reasons"]) -> "Reasons":
        if len(parts) == 1:
            return parts[0]
        arrays = zip(*((part.inputs, part.cells, part.effects) for part in parts), strict=True)
        inputs, cells, effects = map(np.concatenate, arrays)
        return Reasons(parts[0].most, parts[0].names, inputs, cells, effects)


@dataclass(slots=True, eq=False)
class Result:
    """A class is stored as its index in `classes`, and `names` are the members' names.

    `weights` and `ran` have one shape: by member if they are the same for all rows, else rows by members.
    """

    classes: tuple[Label, ...] | None
    names: tuple[str, ...]
    predictions: NDArray[Any]  # a class, or -1 for an abstention; float64 for regression
    probabilities: Floats | None
    votes: NDArray[Any]  # rows by members; meaningless where a member did not run
    weights: Floats
    ran: NDArray[np.bool_]
    exits: NDArray[np.intp] | None = None  # the stage of a cascade at which each row stopped
    sets: NDArray[np.bool_] | None = None  # rows by classes: those in each row's prediction set
    intervals: Floats | None = None  # each row's lower and upper end
    reasons: Reasons | None = None

    @staticmethod
    def empty(classes: tuple[Label, ...] | None, names: tuple[str, ...]) -> "Result":
        """A result with no rows, and none of the optional fields."""
        dtype = np.float64 if classes is None else np.intp
        probabilities = None if classes is None else np.empty((0, len(classes)))
        shape = (0, len(names))
        votes, weights, ran = np.empty(shape, dtype), np.empty(shape), np.empty(shape, np.bool_)
        return Result(classes, names, np.empty(0, dtype), probabilities, votes, weights, ran)

    @property
    def is_regression(self) -> bool:
        return self.classes is None

    def __len__(self) -> int:
        return len(self.predictions)

    def __getitem__(self, rows: slice | Indices) -> "Result":
        constant = self.weights.ndim == 1
        return Result(
            self.classes,
            self.names,
            self.predictions[rows],
            None if self.probabilities is None else self.probabilities[rows],
            self.votes[rows],
            self.weights if constant else self.weights[rows],
            self.ran if constant else self.ran[rows],
            None if self.exits is None else self.exits[rows],
            None if self.sets is None else self.sets[rows],
            None if self.intervals is None else self.intervals[rows],
            self.reasons and self.reasons[rows],
        )

    @staticmethod
    def concat(results: Sequence["Result"]) -> "Result":
        """The rows of results that have the same classes and members."""
        first = results[0]
        if len(results) == 1:
            return first

        def joined(field: str) -> Any:
            parts = [getattr(result, field) for result in results]
            return None if parts[0] is None else np.concatenate(parts)

        def joined_by_row(field: str) -> Any:
            return np.concatenate([np.broadcast_to(getattr(r, field), r.votes.shape) for r in results])

        constant = all(
            r.weights.ndim == 1
            and np.array_equal(r.weights, first.weights)
            and np.array_equal(r.ran, first.ran)
            for r in results
        )
        return Result(
            first.classes,
            first.names,
            joined("predictions"),
            joined("probabilities"),
            joined("votes"),
            first.weights if constant else joined_by_row("weights"),
            first.ran if constant else joined_by_row("ran"),
            joined("exits"),
            joined("sets"),
            joined("intervals"),
            first.reasons and Reasons.concat([r.reasons for r in results if r.reasons]),
        )

    def by_row(self) -> dict[str, NDArray[Any]]:
        """By field, the arrays that have an entry for each row."""
        names = ["predictions", "probabilities", "votes", "exits", "sets", "intervals"]
        names += ["weights", "ran"] if self.weights.ndim == 2 else []
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def with_classes(self, classes: tuple[Label, ...] | None) -> "Result":
        """The same answers among `classes`, which must include these. An added class has probability 0."""
        own = self.classes
        if own is None or classes is None or label_texts(*own) == label_texts(*classes):
            return self
        places = np.array([*map(classes.index, own), -1])  # the last entry keeps an abstention's -1

        def widened(by_class: NDArray[Any] | None) -> NDArray[Any] | None:
            if by_class is None:
                return None
            wide = np.zeros((len(self), len(classes)), by_class.dtype)
            wide[:, places[:-1]] = by_class
            return wide

        return replace(
            self,
            classes=classes,
            predictions=places[self.predictions],
            probabilities=widened(self.probabilities),
            sets=widened(self.sets),
            votes=places[np.where(self.ran, self.votes, -1)],
        )

    def leaders(self) -> Indices:
        """The class to explain for each row: the answer, or for an abstention the most probable.

        For regression it is 0, the blend's only column.
        """
        if self.probabilities is None:
            return np.zeros(len(self), dtype=np.intp)
        if not np.count_nonzero(abstained := self.predictions < 0):
            return self.predictions
        return np.where(abstained, self.probabilities.argmax(axis=1), self.predictions)

    def labels(self) -> NDArray[Any]:
        """The predicted classes as objects, with None for an abstention. For regression, the numbers."""
        answers = self.predictions
        return answers if self.classes is None else np.array([*self.classes, None], dtype=object)[answers]

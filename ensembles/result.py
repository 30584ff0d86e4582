"""An ensemble's answers for some rows, as arrays. Every protocol encodes this."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.data.table import Floats, Indices


def label_text(label: Label) -> str:
    """A class where only text will do, as in a JSON key or a column's name."""
    return str(label) if type(label) is int else label if isinstance(label, str) else json.dumps(label)


def dicts(keys: Sequence[str], values: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Row after row of values under the same keys, with no Python run for each: replies wait on this."""
    return map(dict, map(zip, repeat(keys), repeat(iter(values))))


@dataclass(slots=True, eq=False)
class Result:
    """Classes are given by their index. `weights` and `ran` are both by member, or both by row and member."""

    classes: tuple[Label, ...] | None
    names: tuple[str, ...]
    predictions: NDArray[Any]  # a class, or -1 for an abstention; float64 for regression
    probabilities: Floats | None
    votes: NDArray[Any]  # rows by members; meaningless where a member did not run
    weights: Floats
    ran: NDArray[np.bool_]
    exits: NDArray[np.intp] | None = None  # the stage of a cascade at which each row stopped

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

        def spread(field: str) -> Any:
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
            first.weights if constant else spread("weights"),
            first.ran if constant else spread("ran"),
            joined("exits"),
        )

    def to_rows(self, votes: bool = True) -> list[dict[str, Any]]:
        """The `predictions` of a JSON reply."""
        answers, cast, classes = self.predictions.tolist(), self.votes.ravel().tolist(), self.classes
        if classes is not None:
            label = (*classes, None).__getitem__
            answers, cast = map(label, answers), map(label, cast)
        if self.probabilities is None:
            rows = [{"prediction": answer} for answer in answers]
        else:
            shares = dicts(list(map(label_text, classes or ())), self.probabilities.ravel().tolist())
            rows = [{"prediction": answer, "probabilities": next(shares)} for answer in answers]
        if votes:
            named, weights = self.by_member(cast), self._weights()
            for row in rows:
                row["votes"], row["weights"] = next(named), next(weights)
        return rows

    def _weights(self) -> Iterator[dict[str, float]]:
        named = self.by_member(self.weights.ravel().tolist())
        return map(dict.copy, repeat(next(named))) if self.weights.ndim == 1 else named

    def by_member(self, values: Iterable[Any]) -> Iterator[dict[str, Any]]:
        """Each row's value for each member, of the members that ran for it."""
        ran = self.ran.tolist()
        if self.ran.ndim == 1 and all(ran):
            return dicts(self.names, values)
        pairs = map(zip, repeat(self.names), repeat(iter(values)))
        return map(dict, map(compress, pairs, repeat(ran) if self.ran.ndim == 1 else ran))

    def labels(self) -> NDArray[Any]:
        """The predictions as objects, with None for an abstention; or the numbers."""
        answers = self.predictions
        return answers if self.classes is None else np.array([*self.classes, None], dtype=object)[answers]

"""An ensemble's answers for some rows, as arrays. Every protocol encodes this."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.schema import Label
from ensembles.table import Floats, Rows


def label_text(label: Label) -> str:
    """A class where only text will do, as in a JSON key or a column's name."""
    return label if isinstance(label, str) else json.dumps(label)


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

    def __len__(self) -> int:
        return len(self.predictions)

    def __getitem__(self, rows: slice | Rows) -> "Result":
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

        def by_member(field: str) -> Any:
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
            first.weights if constant else by_member("weights"),
            first.ran if constant else by_member("ran"),
            joined("exits"),
        )

    def to_rows(self, votes: bool = True) -> list[dict[str, Any]]:
        """The `predictions` of a JSON reply."""
        labels = self.labels().tolist()
        if self.probabilities is None:
            rows = [{"prediction": number} for number in labels]
        else:
            keys = [label_text(label) for label in self.classes or ()]
            rows = [
                {"prediction": label, "probabilities": dict(zip(keys, shares, strict=True))}
                for label, shares in zip(labels, self.probabilities.tolist(), strict=True)
            ]
        if votes:
            cast = zip(
                rows, self.by_name(self._labelled(self.votes).tolist()), self.row_weights(), strict=True
            )
            for row, own_votes, weights in cast:
                row["votes"], row["weights"] = own_votes, weights
        return rows

    def row_weights(self) -> list[dict[str, float]]:
        weights = self.weights.tolist()
        return self.by_name([weights] * len(self) if self.weights.ndim == 1 else weights)

    def by_name(self, rows: list[list[Any]]) -> list[dict[str, Any]]:
        """Each row's value for each member, of the members that ran for it."""
        names, ran = self.names, self.ran.tolist()
        if self.ran.ndim == 1:
            if all(ran):
                return [dict(zip(names, row, strict=True)) for row in rows]
            ran = [ran] * len(rows)
        return [
            {name: value for name, value, did in zip(names, row, done, strict=True) if did}
            for row, done in zip(rows, ran, strict=True)
        ]

    def labels(self) -> NDArray[Any]:
        """The predictions as objects, with None for an abstention; or the numbers."""
        return self._labelled(self.predictions)

    def _labelled(self, answers: NDArray[Any]) -> NDArray[Any]:
        return answers if self.classes is None else np.array([*self.classes, None], dtype=object)[answers]

"""An ensemble's outcomes over some period, joined with their labels."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.data.table import Floats, Indices
from votary.records.join import Mask
from votary.records.log import Records
from votary.records.outcomes.versions import RecordedVersion
from votary.records.selection import unlike_the_rest


@dataclass(frozen=True)
class Labelled:
    """One version's labelled rows, oldest first. Classes are indices in the version's own."""

    times: Floats
    labels: NDArray[Any]
    answers: NDArray[Any]
    probabilities: Floats | None
    outputs: Floats  # members by rows by classes, as in a Panel
    votes: NDArray[Any]  # rows by members; 0 where one did not run


@dataclass(frozen=True)
class VersionRows:
    """One version's rows that count, in no particular order."""

    version: RecordedVersion
    records: Records
    places: Indices  # of each of the version's classes among the history's, and then -1 for an abstention
    labels: NDArray[Any]  # indices in the history's classes, or numbers; meaningless without `has_label`
    has_label: Mask
    trusted: Mask  # `default_label` is trusted
    known_at: Floats  # when the first label came, or the delay ended if that was later

    def __len__(self) -> int:
        return len(self.records)

    @cached_property
    def times(self) -> Floats:
        return np.ascontiguousarray(self.records["time"])

    @property
    def answers(self) -> NDArray[Any]:
        """Indices in the version's classes, or numbers."""
        return self.records["answer"]

    def labelled(self) -> Labelled:
        """Leaves out a row whose label is a class that only other versions have."""
        wanted, labels, classes = self.has_label, self.labels, self.version.classes
        if classes:
            own = np.full(max(self.places.max(), labels.max(initial=0)) + 1, -1)
            own[self.places[:-1]] = np.arange(len(classes))
            labels = own[labels]
            wanted = wanted & (labels >= 0)
        (rows,) = wanted.nonzero()
        rows = rows[self.times[rows].argsort(kind="stable")]
        records = self.records.take(rows)
        ran = self.version.ran(records["votes"])
        votes = np.where(ran, records["votes"], 0).astype(np.intp if classes else np.float64)
        return Labelled(
            self.times[rows],
            labels[rows],
            records["answer"].astype(votes.dtype),
            records["probabilities"].copy() if classes else None,
            (records["outputs"].swapaxes(0, 1) if classes else votes.T[:, :, None]).astype(np.float64, "C"),
            votes,
        )


@dataclass(frozen=True)
class History:
    classes: list[Label] | None  # the live version's, and then any that only other versions have
    versions: list[VersionRows]  # oldest first
    share: float = 1  # of the ids, for which outcomes are kept
    # The rows that do not count:
    waiting: int = 0  # younger than `label_delay`
    repeated: int = 0  # unlabelled, while another prediction for the same id counts
    queued: int = 0  # handed out by a label queue
    other_task: int = 0  # answered with a class where the live version gives a number, or the reverse
    # Those of the others whose label is:
    defaulted: int = 0
    untrusted: int = 0

    def unlike(self) -> str | None:
        """A clause that says how the labelled rows are unlike the rest, if they are.

        Rows are compared within their version, since a new one answers otherwise and has few labels yet.
        """
        if not self.versions:
            return None
        has_label = np.concatenate([v.has_label for v in self.versions])
        if has_label.all():
            return None
        strata = np.arange(len(self.versions)).repeat(list(map(len, self.versions)))
        unlike = partial(unlike_the_rest, has_label=has_label, strata=strata)
        if not self.classes:
            return unlike(np.concatenate([v.answers for v in self.versions]), classes=None)
        answers = np.concatenate([v.places[v.answers] for v in self.versions])
        # A model may nearly always answer one class, and still be less sure of it where the truth is another.
        return unlike(answers, classes=self.classes) or unlike(
            np.concatenate([_highest(v.records["probabilities"]) for v in self.versions]),
            classes=None,
            what="a highest probability",
        )


def _highest(probabilities: Floats) -> Floats:
    """Column by column, since NumPy is slow to reduce many short rows."""
    highest = probabilities[:, 0].copy()
    for column in probabilities.T[1:]:
        np.maximum(highest, column, out=highest)
    return highest

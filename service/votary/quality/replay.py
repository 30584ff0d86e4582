"""Turns outcomes into fit data for an ensemble, which is what `adapt` and a backtest learn from.

A member's outputs depend only on its key. So the rows of any version serve, if it ran the same members.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.fit_data import FitData
from ensembles.combiners.panel import Roster
from ensembles.combiners.recorded import recorded_fit_data
from ensembles.data.table import Floats, Indices
from ensembles.decisions.options import DecisionOptions
from ensembles.ensemble import Ensemble
from ensembles.members.postprocess import TRANSFORMS
from ensembles.result import Result
from votary.records.join import Mask
from votary.records.outcomes.history import VersionRows

# Where all the members ran for a smaller share of a version's rows, those are the hard ones.
WHOLE_SHARE = 0.9


def has_members(rows: VersionRows, roster: Roster) -> bool:
    same_classes = tuple(rows.version.classes or ()) == (roster.classes or ())
    return same_classes and {member.key for member in roster.members} <= set(rows.version.keys)


def ran(rows: VersionRows, roster: Roster) -> Mask:
    """Rows by the roster's members, which the version must have."""
    return rows.version.ran(rows.records["votes"][:, _columns(rows, roster)])


def runs_all(rows: VersionRows, roster: Roster) -> bool:
    """Whether the rows for which every member ran stand for all of this version's."""
    return bool(ran(rows, roster).all(axis=1).mean() > WHOLE_SHARE)


def _columns(rows: VersionRows, roster: Roster) -> list[int]:
    columns = {key: column for column, key in enumerate(rows.version.keys)}
    return [columns[member.key] for member in roster.members]


class Replayed(NamedTuple):
    """Labelled rows, oldest first."""

    fit_data: FitData
    times: Floats
    served: Result  # what was answered. Its weights are not recorded.


@dataclass(frozen=True)
class Replay:
    """The rows of some versions that have the roster's members. An array has them version after version."""

    ensemble: Ensemble
    roster: Roster
    versions: Sequence[VersionRows]

    def joined(self, field: str) -> NDArray[Any]:
        return np.concatenate([getattr(each, field) for each in self.versions])

    @cached_property
    def times(self) -> Floats:
        return self.joined("times")

    @cached_property
    def has_label(self) -> Mask:
        """False also for a label that this ensemble could never answer."""
        labels, has_label = self.joined("labels"), self.joined("has_label")
        if not self.roster.is_regression:
            has_label &= labels < self.roster.width
        elif output := self._steps.output:
            has_label &= labels > TRANSFORMS[output](-np.inf)
        return has_label

    @cached_property
    def is_whole(self) -> Mask:
        """Whether every member ran."""
        return np.concatenate([ran(each, self.roster).all(axis=1) for each in self.versions])

    def replayed(self, rows: Indices) -> Replayed:
        """These rows, which must have labels, and every member's output."""
        wanted = np.zeros(len(self.times), dtype=bool)
        wanted[rows] = True
        masks = np.split(wanted, np.cumsum([len(each) for each in self.versions])[:-1])
        parts = [
            replace(each, has_label=mask).labelled() for each, mask in zip(self.versions, masks, strict=True)
        ]
        columns = [_columns(each, self.roster) for each in self.versions]
        order = np.concatenate([part.times for part in parts]).argsort(kind="stable")

        def joined(arrays: list[Any]) -> NDArray[Any]:
            return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)[order]

        own = list(zip(parts, columns, strict=True))
        values = [joined([part.outputs[at[m]] for part, at in own]) for m in range(len(self.roster))]
        votes = joined([part.votes[:, at] for part, at in own])
        labels = joined([part.labels for part in parts])
        fit_data = recorded_fit_data(self.roster, self.ensemble.threshold, values, votes, labels)
        members = np.ones(len(self.roster), dtype=bool)
        served = Result(
            self.roster.classes,
            self.roster.names,
            joined([part.answers for part in parts]),
            None if self.roster.is_regression else joined([part.probabilities for part in parts]),
            votes,
            members / len(members),
            members,
        )
        return Replayed(fit_data.with_steps(self._steps), joined([part.times for part in parts]), served)

    @cached_property
    def _steps(self) -> DecisionOptions:
        described = self.ensemble.description
        return DecisionOptions.model_validate(
            {key: described[key] for key in DecisionOptions.model_fields if key in described}
        )

"""Scores the ensemble, its promises and its members, in each group of a history's rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats, Indices
from ensembles.decisions.options import DecisionOptions
from ensembles.grouped.scores import Estimates, Groups, grouped_scores
from ensembles.metrics import Metric, ModelPredictions
from votary.records.join import take
from votary.records.log import Records
from votary.records.outcomes.history import History, VersionRows
from votary.records.outcomes.versions import RecordedVersion

Array = NDArray[Any]


@dataclass(frozen=True)
class Measured:
    """One model's figures, by group."""

    rows: Floats
    labelled: Floats
    estimates: dict[str, Estimates]


@dataclass(frozen=True)
class _Part:
    """One version's rows with their groups, and then only the labelled ones."""

    rows: VersionRows
    all_groups: Groups
    records: Records
    labels: Array
    groups: Groups

    @property
    def version(self) -> RecordedVersion:
        return self.rows.version

    def answers(self, recorded: Array) -> Array:
        """Among the history's classes."""
        return self.rows.places.take(recorded, mode="wrap") if self.version.classes else recorded

    def widened(self, values: Array, width: int) -> Array:
        """A column for each of the history's classes, with zeros for those that this version lacks."""
        places = self.rows.places[:-1]
        if np.array_equal(places, np.arange(width)):
            return values
        widened = np.zeros((len(values), width), values.dtype)
        widened[:, places] = values
        return widened


class Measures:
    def __init__(
        self, history: History, groups: Groups, metrics: Mapping[str, Metric], positive: int
    ) -> None:
        self._metrics, self._positive, self._count = metrics, positive, groups.count
        self._width = len(history.classes or ())
        self._parts, start = [], 0
        for rows in history.versions:
            own = Groups(groups.of_row[start : (start := start + len(rows))], groups.count)
            labelled: Indices | slice = slice(None) if rows.has_label.all() else rows.has_label.nonzero()[0]
            of_labelled = Groups(own.of_row[labelled], groups.count)
            self._parts.append(
                _Part(rows, own, take(rows.records, labelled), rows.labels[labelled], of_labelled)
            )

    @property
    def labelled(self) -> int:
        return sum(len(part.labels) for part in self._parts)

    @cached_property
    def member_names(self) -> list[str]:
        """The newest version's first."""
        return list(dict.fromkeys(name for part in reversed(self._parts) for name in part.version.names))

    @cached_property
    def class_counts(self) -> Floats:
        """Groups by classes."""
        return sum(
            (part.groups.moments(part.labels, part.labels, self._width).counts for part in self._parts),
            np.zeros(1),
        )

    def ensemble(self) -> Measured:
        parts = self._parts
        answers = _joined([part.answers(part.records["answer"]) for part in parts])
        values = [part.widened(part.records["probabilities"], self._width) for part in parts if self._width]
        labels, groups = (
            _joined([part.labels for part in parts]),
            self._groups([part.groups for part in parts]),
        )
        predictions = ModelPredictions(answers, _joined(values) if values else None)
        estimates = grouped_scores(self._metrics, predictions, labels, groups, self._positive)
        rows = sum(map(self._rows, parts), np.zeros(self._count))
        return Measured(rows, self._labelled(estimates), estimates | self._coverage() | self._abstention())

    def member(self, name: str) -> Measured:
        """On the rows that it ran for, in every version that has a member of this name."""
        answers, values, only_ranks, labels, groups, rows = [], [], [], [], [], np.zeros(self._count)
        for part in self._parts:
            if name not in part.version.names:
                continue
            m = part.version.names.index(name)
            ran = part.version.ran(part.rows.records["votes"][:, m])
            chosen: Indices | slice = slice(None)
            if ran.all():
                rows += self._rows(part)
            else:
                rows += part.all_groups.moments(ran).sums[:, 0]
                (chosen,) = ran[part.rows.has_label].nonzero()
            votes = part.answers(part.records["votes"][chosen, m])
            answers.append(votes if self._width else _on_answers_scale(part.version, votes))
            if self._width:
                values.append(part.widened(part.records["outputs"][chosen, m], self._width))
            only_ranks.append(np.full(len(votes), part.version.gives[m] != "probabilities"))
            labels.append(part.labels[chosen])
            groups.append(Groups(part.groups.of_row[chosen], self._count))
        predictions = ModelPredictions(_joined(answers), _joined(values) if values else None)
        ranks = _joined(only_ranks)
        estimates = grouped_scores(
            self._metrics,
            predictions,
            _joined(labels),
            self._groups(groups),
            self._positive,
            ranks if ranks.any() else None,
        )
        return Measured(rows, self._labelled(estimates), estimates)

    def coverage_by_class(self) -> Floats | None:
        """Groups by classes."""
        if not (self._width and (parts := self._promising("coverage"))):
            return None
        labels = _joined([part.labels for part in parts])
        covered = _joined([self._covered(part) for part in parts])
        found = self._groups([part.groups for part in parts]).moments(covered, labels, self._width)
        return found.sums / np.where(found.counts, found.counts, np.nan)

    def _coverage(self) -> dict[str, Estimates]:
        if not (parts := self._promising("coverage")):
            return {}
        groups = self._groups([part.groups for part in parts])
        with np.errstate(over="ignore"):
            sizes = [
                part.records["set"].sum(axis=1) if self._width else np.diff(part.records["interval"])[:, 0]
                for part in parts
            ]
        return {
            "coverage": groups.moments(_joined([self._covered(part) for part in parts])).mean(),
            "mean_size" if self._width else "mean_width": groups.moments(_joined(sizes)).mean(
                bounds=(0, math.inf)
            ),
        }

    def _covered(self, part: _Part) -> Array:
        if self._width:
            return part.widened(part.records["set"], self._width)[np.arange(len(part.labels)), part.labels]
        low, high = part.records["interval"].T
        covered: Array = (low <= part.labels) & (part.labels <= high)
        return covered

    def _abstention(self) -> dict[str, Estimates]:
        if not (parts := self._promising("max_error")):
            return {}
        groups = self._groups([part.groups for part in parts])
        answers = _joined([part.answers(part.records["answer"]) for part in parts])
        wrong = answers != _joined([part.labels for part in parts])
        return {
            "answered": groups.moments(answers >= 0).mean(),
            "error": groups.moments(wrong, answers >= 0, 2).mean([1]),
        }

    def _promising(self, key: str) -> list[_Part]:
        return [part for part in self._parts if part.version.description.get(key)]

    def _groups(self, parts: Sequence[Groups]) -> Groups:
        return Groups(_joined([each.of_row for each in parts]), self._count)

    def _rows(self, part: _Part) -> Floats:
        return self._rows_by_version[part.version.number]

    @cached_property
    def _rows_by_version(self) -> dict[int, Floats]:
        return {p.version.number: p.all_groups.moments(p.rows.times).counts[:, 0] for p in self._parts}

    def _labelled(self, estimates: dict[str, Estimates]) -> Floats:
        """The first metric is a plain mean over the labelled rows, or its root."""
        return next(iter(estimates.values())).support


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _on_answers_scale(version: RecordedVersion, votes: Floats) -> Floats:
    """Under `output`, members predict a transformed target. As in their scores on `data`, nothing clips."""
    rescaling = DecisionOptions(output=version.description.get("output")).rescaling
    return rescaling.apply_capped(np.ascontiguousarray(votes)[:, None])[:, 0] if rescaling else votes

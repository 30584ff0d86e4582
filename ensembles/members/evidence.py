"""The evidence for how a member was used, and what it shows of two readings: whether they answer alike, and
whether one of them is clearly right.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ensembles.data.schema import Labels, fold_name
from ensembles.data.table import Floats
from ensembles.data.written import as_written
from ensembles.errors import InputError
from ensembles.members.expect import Expect, tolerance_of
from ensembles.members.member import Output
from ensembles.members.native import NativeMember
from ensembles.members.smoke_checks import MAX_REAL_ROWS, attempt, made_up_rows

ENOUGH_ROWS = 100  # with fewer real rows, two readings must also answer made-up ones alike
MAX_ROWS_ALONE = 100  # that are run one at a time, when a member refuses their batch

# A reading is clearly right if its loss on `data` is lower by this many standard errors and by this share.
# A wrong reading can do a little better than the right one, by blunting a model that is overfitted.
CLEAR_ERRORS = 3.0
CLEAR_SHARE = 0.1


@dataclass(frozen=True)
class Evidence:
    data: Any = None  # the inputs of `data`, as a pandas frame
    labels: Any = None  # its target, as a pandas Series
    expect: Expect | None = None

    @classmethod
    def of_table(cls, frame: Any, target: str | None) -> "Evidence":
        """The target is set apart, so that no member is offered it as an input."""
        exact = np.array([name == target for name in frame.columns])
        loose = np.array([target and fold_name(name) == fold_name(target) for name in frame.columns], bool)
        is_target = exact if exact.any() else loose
        labels = frame.loc[:, is_target].iloc[:, 0] if is_target.any() else None
        return cls(frame.loc[:, ~is_target], labels)

    @cached_property
    def expected(self) -> Any:
        """The inputs of `expect`, or None."""
        if not self.expect:
            return None
        inputs = self.expect.inputs
        return inputs if self.labels is None else Evidence.of_table(inputs, str(self.labels.name)).data

    @property
    def rows(self) -> Any:
        """Real rows, or None."""
        return self.expected if self.data is None else self.data

    def answer_alike(self, one: NativeMember, other: NativeMember) -> bool:
        """Whether two members agree on every row that both answer, and there is such a row."""
        if (one.classes, one.gives) != (other.classes, other.gives):
            return False
        compared = False
        for frame in self._trial_rows(one, other):
            first, second = _answers(one, frame), _answers(other, frame)
            both = ~np.isnan(first + second).any(axis=1)
            if both.any():
                compared = True
                sizes = np.abs(first[both])
                allowed = np.minimum(1e-6 * (sizes + sizes.mean()), tolerance_of(first[both]))
                if (np.abs(first[both] - second[both]) > allowed).any():
                    return False
        return compared

    def handed_to_model(self, member: NativeMember) -> Any:
        """The real rows after the member's transformers, as a SciPy matrix. None if there are none such."""
        from scipy.sparse import csc_matrix, issparse, vstack

        found = []
        for frame in (frame for frame in (self.data, self.expected) if frame is not None):
            # A step may refuse the rows in any way, and the build reports that later.
            with suppress(Exception):
                table = as_written(member.schema, _sample(frame))
                for rows, x, _ in member.feed.batches(table, member.example):
                    for step in member.steps[:-1]:
                        x = step.transform(x)
                    found.append(csc_matrix(x if issparse(x) else np.asarray(x, np.float32))[: len(rows)])
        return vstack(found, "csc", np.float32) if found else None

    def refuses_data(self, member: NativeMember) -> bool:
        return self.data is not None and bool(np.isnan(_answers(member, _sample(self.data))).any())

    def clearly_right(self, members: Sequence[NativeMember]) -> int | None:
        """The position of the member that predicts `data` clearly best, and better than a constant."""
        if self.labels is None or len({member.is_regression for member in members}) > 1:
            return None
        known = self.labels.notna().to_numpy()
        rows, labels = _sample(self.data[known]), _sample(self.labels[known])
        truths = [_truth(member, labels) for member in members]
        losses = []
        for member, truth in zip(members, truths, strict=True):
            if truth is None:
                return None
            # The squared error of probabilities is the Brier score.
            losses.append(((_answers(member, rows) - truth) ** 2).sum(axis=1))
        best = int(np.argmin([loss.mean() for loss in losses]))
        truth = truths[best]
        assert truth is not None
        constant = ((truth - truth.mean(axis=0)) ** 2).sum(axis=1)
        rivals = (loss for m, loss in enumerate(losses) if m != best)
        wins = losses[best].mean() < constant.mean() and all(_clearly_less(losses[best], r) for r in rivals)
        return best if wins else None

    def _trial_rows(self, *members: NativeMember) -> Iterator[Any]:
        real = [_sample(frame) for frame in (self.data, self.expected) if frame is not None]
        rng = np.random.default_rng(0)
        for frame in real:
            yield frame
            # Shuffling each column apart makes new rows out of real values.
            mixed = frame.apply(lambda cells: cells.iloc[rng.permutation(len(cells))].set_axis(cells.index))
            mixed.attrs = {}  # They describe the rows of the file.
            yield mixed
        if sum(map(len, real)) < ENOUGH_ROWS:
            for schema in dict.fromkeys(member.schema for member in members):
                frame = made_up_rows(schema).to_frame()
                yield frame
                # Readings often differ only at zeros, or at missing values.
                numbers = np.array([not isinstance(column.example, str) for column in schema.inputs])
                for value in (0, np.nan):
                    yield frame.astype(object).mask(numbers & (rng.random(frame.shape) < 0.4), value)


def _sample(frame: Any) -> Any:
    return frame.iloc[:: 1 + len(frame) // MAX_REAL_ROWS]


def _answers(member: NativeMember, frame: Any) -> Floats:
    """A member's probabilities, numbers or one-hot votes, with NaN in the rows that it does not answer."""
    answers = np.full((len(frame), len(member.classes or [None])), np.nan)

    def fill(rows: slice) -> bool:
        try:
            output = attempt(member, as_written(member.schema, frame.iloc[rows]))
        except InputError:
            return False
        if isinstance(output, Output):
            is_vote = member.gives in ("labels", "scores")
            answers[rows] = np.eye(answers.shape[1])[output.votes] if is_vote else output.values
        return isinstance(output, Output)

    if len(frame) and not fill(slice(None)):
        for row in range(min(len(frame), MAX_ROWS_ALONE)):
            fill(slice(row, row + 1))
    return answers


def _truth(member: NativeMember, labels: Any) -> Floats | None:
    """The labels in the form of `_answers`, or None if they are not the member's."""
    if member.classes is None:
        return labels.to_numpy(np.float64)[:, None] if labels.dtype.kind in "biuf" else None
    classes = Labels(member.classes)
    places = [classes.find(label) for label in labels.tolist()]
    return None if None in places else np.eye(len(member.classes))[np.array(places, dtype=np.intp)]


def _clearly_less(losses: Floats, others: Floats) -> bool:
    gains = others - losses
    if len(gains) < 2 or not gains.mean() > CLEAR_SHARE * others.mean():
        return False
    return bool(gains.mean() > CLEAR_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains)))

"""What a combiner learns from: the members' outputs for some rows, and the labels of those rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.panel import Panel, Roster
from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Schema
from ensembles.data.table import Floats, Indices, Table
from ensembles.decisions.learned import Decisions, costs_of
from ensembles.decisions.options import NO_STEPS, DecisionOptions
from ensembles.decisions.rescaling import on_members_scale
from ensembles.decisions.threshold import Threshold, apply_threshold
from ensembles.errors import BuildError
from ensembles.members.member import Member
from ensembles.members.outputs import Outputs

SEED = 0
MIN_ROWS = 10
FOLDS = 5


@dataclass(frozen=True, eq=False)
class FitData:
    """The outputs may come from anywhere: a build runs the members, but known outputs serve as well.

    Only a combiner that reads the inputs needs `outputs.table` to have any columns.
    """

    roster: Roster
    schema: Schema
    threshold: Threshold | None
    outputs: Outputs
    labels: NDArray[Any] | None = None  # indices in the classes, or numbers
    has_data: bool = True  # without `data`, the outputs are those for the example row
    load_model: Callable[[str], Member] | None = None  # opens a file that the combiner's options name
    steps: DecisionOptions = NO_STEPS  # those after the combiner; `with_steps` sets them
    raw_labels: Floats | None = None  # the targets, where `output` puts `labels` on another scale
    trained: tuple[str, ...] = ()  # the members that were trained on these rows, and answer them out of fold
    served: Outputs | None = None  # if there are such members: what all members serve for these rows
    decisions: Decisions | None = None  # for a combiner that must know the answers: the steps that give them
    fold: Indices | None = None  # each row's fold, where `data` names one

    def __len__(self) -> int:
        return len(self.outputs.table) if self.has_data else 0

    def __getitem__(self, rows: Indices) -> "FitData":
        by_row: tuple[Any, ...] = self.labels, self.raw_labels, self.fold
        labels, raw, fold = (None if each is None else each[rows] for each in by_row)
        outputs, served = self.outputs[rows], self.served and self.served[rows]
        return replace(self, outputs=outputs, labels=labels, raw_labels=raw, served=served, fold=fold)

    def with_steps(self, options: DecisionOptions) -> "FitData":
        """The same rows, for an ensemble with these steps in place of any others."""
        steps = DecisionOptions.model_validate(options.written_steps())
        for key in steps.written_steps():
            if key in ("output", "clip") and not self.roster.is_regression:
                message = f"`{key}` is for regressors, and these members are classifiers. Leave it out."
                raise BuildError(message, code="wrong_task")
            if key in ("calibrate", "costs", "max_error"):
                self.require_classes(f"`{key}`", "To say how sure an answer is, use `coverage`.")
        if (wanted := steps.wanted_coverage) and wanted.by_class:
            self.require_classes("`by_class`", "Leave it out.")
        costs_of(steps, self.roster.classes)  # This refuses a table that does not fit the classes.
        targets = None if self.labels is None else self.targets
        if steps.output and targets is not None:
            return replace(
                self, steps=steps, labels=on_members_scale(targets, steps.output), raw_labels=targets
            )
        return replace(self, steps=steps, labels=targets, raw_labels=None)

    @cached_property
    def as_served(self) -> "FitData":
        """These rows with the outputs that requests would get. Nothing may learn or be scored from them."""
        return replace(self, outputs=self.served, served=None) if self.served else self

    @cached_property
    def example(self) -> Table:
        return from_rows(self.schema, [self.schema.example])

    @cached_property
    def panel(self) -> Panel:
        return Panel(self.roster, self.outputs).ask_all()

    @property
    def truth(self) -> NDArray[Any]:
        """The labels on the members' scale, which is what combiners learn from."""
        assert self.labels is not None, "a combiner's `check` requires labels before it learns"
        return self.labels

    @property
    def targets(self) -> NDArray[Any]:
        """The labels on the scale of the ensemble's answers, which is what those are scored against."""
        return self.truth if self.raw_labels is None else self.raw_labels

    @cached_property
    def ideal(self) -> Floats:
        """The ballots of a member that is always right."""
        if self.roster.is_regression:
            return self.truth[:, None]
        ideal: Floats = (self.truth[:, None] == np.arange(self.roster.width)) * 1.0
        return ideal

    @cached_property
    def losses(self) -> Floats:
        """Rows by members: 1 for a wrong vote, or the squared error."""
        votes, truth = self.panel.votes(), self.truth[:, None]
        losses: Floats = (votes - truth) ** 2 if self.roster.is_regression else (votes != truth) * 1.0
        return losses

    def answers_to(self, blend: Floats) -> Indices:
        """The class that each row of a blend would be answered with, were there no abstention."""
        if self.decisions and self.decisions.calibration:
            blend, _ = self.decisions.calibration.apply(np.ascontiguousarray(blend))
            if self.decisions.costs:
                return self.decisions.costs.apply(blend)
        return apply_threshold(blend, self.threshold) if self.threshold else blend.argmax(axis=1)

    def require_labels(self, learner: str) -> None:
        if self.labels is None:
            raise BuildError(
                f"{learner} is learned from labelled rows that no member was trained on. "
                "Add `data: {path: FILE, target: COLUMN}`.",
                code="needs_data",
            )
        if len(self) < MIN_ROWS:
            raise BuildError(
                f"{learner} needs at least {MIN_ROWS} labelled rows, and `data` has {len(self)}. Add rows.",
                code="too_few_rows",
            )

    def require_classes(self, option: str, instead: str) -> None:
        if self.roster.is_regression:
            raise BuildError(
                f"{option} is for classifiers, and these members are regressors. {instead}", code="wrong_task"
            )

    def folds(self) -> list[tuple[Indices, Indices]]:
        """For each fold of a cross-validation, the rows to learn from and the rows to score."""
        fold = self.fold_of(slice(None))
        return [((fold != f).nonzero()[0], (fold == f).nonzero()[0]) for f in np.unique(fold)]

    def fold_of(self, rows: Indices | slice) -> Indices:
        """Each row's fold, in a cross-validation of these rows.

        The folds of `data` are kept whole if each leaves enough to learn from. They may hold groups of like
        rows, such as one patient's, and a group that is split would leak its labels.
        """
        labels = self.truth[rows]
        classes = None if self.roster.is_regression else labels
        if self.fold is not None:
            fold: Indices = np.unique(self.fold[rows], return_inverse=True)[1] % FOLDS
            rests = (labels[fold != f] for f in np.unique(fold))
            if all(len(rest) >= MIN_ROWS and (classes is None or np.ptp(rest)) for rest in rests):
                return fold
        return assign_folds(len(labels), classes, FOLDS)


def sample_rows(rows: int, count: int) -> Indices:
    """A seeded sample of at most `count` of this many rows, in their own order."""
    return np.sort(np.random.default_rng(SEED).permutation(rows)[:count])


def assign_folds(rows: int, classes: Indices | None, folds: int) -> Indices:
    """A seeded fold for each row, stratified by class."""
    order = np.random.default_rng(SEED).permutation(rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    return order.argsort() % folds

"""The steps that a version keeps, and how they are learned from the combiner's answers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label
from ensembles.data.table import Floats, Indices
from ensembles.decisions.abstention import Abstention, out_of_reach
from ensembles.decisions.calibration import Calibration, fit_calibration
from ensembles.decisions.costs import Costs
from ensembles.decisions.coverage import Intervals, Sets
from ensembles.decisions.options import DecisionOptions
from ensembles.decisions.rescaling import Rescaling, Transform
from ensembles.errors import BuildError, VotaryError
from ensembles.flaws import require
from ensembles.metrics import class_costs
from ensembles.result import Result
from ensembles.stored import stored


@stored("decisions")
@dataclass(frozen=True, eq=False)
class Decisions:
    """The fields are in the order in which the steps run."""

    rescaling: Rescaling | None = None
    calibration: Calibration | None = None
    costs: Costs | None = None
    abstention: Abstention | None = None
    sets: Sets | None = None
    intervals: Intervals | None = None

    @property
    def output(self) -> Transform | None:
        return self.rescaling.output if self.rescaling else None

    def cover(self, result: Result, blend: Floats) -> None:
        """Add each row's set or interval to the result. `blend` is the combiner's."""
        if self.sets:
            assert result.probabilities is not None
            result.sets = self.sets.apply(result.probabilities, result.predictions)
        elif self.intervals:
            ends = self.intervals.apply(blend, result.votes, result.ran)
            result.intervals = self.rescaling.apply_capped(ends) if self.rescaling else ends

    def are_those_of(self, options: DecisionOptions, classes: tuple[Label, ...] | None) -> bool:
        """Whether these are the steps that the options ask for, whatever they learned."""
        return (
            self.rescaling == options.rescaling
            and bool(self.calibration) == options.calibrates
            and (self.costs and self.costs.of_missing.tolist()) == costs_of(options, classes)
            and bool(self.abstention) == bool(options.max_error)
            and bool(self.sets or self.intervals) == bool(options.coverage)
        )

    def audit(self, classes: tuple[Label, ...] | None, members: int) -> None:
        for_numbers = self.rescaling, self.intervals
        for_classes = self.calibration, self.costs, self.abstention, self.sets
        require(
            not any(for_numbers if classes else for_classes), "a step after its combiner is for another task"
        )
        for step in filter(None, (self.rescaling, *for_classes)):
            step.audit(len(classes or [None]))
        if self.intervals:
            self.intervals.audit(members)


def costs_of(options: DecisionOptions, classes: tuple[Label, ...] | None) -> list[float] | None:
    """The cost of missing each class, in the order of `classes`."""
    if not options.costs:
        return None
    try:
        return class_costs(options.costs, classes or (), "class_mismatch")
    except VotaryError as error:
        raise BuildError(str(error).replace("`cost`", "`costs`"), code=error.code) from None


def learn_answers(options: DecisionOptions, combined: Result, labels: Indices) -> Decisions:
    """Of a classification's steps, those that can change which class is answered."""
    if not options.calibrates or combined.probabilities is None:
        return Decisions()
    costs = costs_of(options, combined.classes)
    calibration = fit_calibration(combined.probabilities, labels, isotonic=options.calibrate == "isotonic")
    return Decisions(calibration=calibration, costs=Costs(np.array(costs)) if costs else None)


def learn_decisions(
    options: DecisionOptions,
    combined: Result,
    labels: NDArray[Any],
    targets: NDArray[Any],
    folds: Indices,
    *,
    must_answer: bool,
) -> Decisions:
    """`combined` has the combiner's own answers, for rows that it did not learn from.

    `labels` are on the combiner's scale, and `targets` on the answer's. `folds` puts each row in a fold.
    With `must_answer`, a `max_error` that would abstain on every row is refused.
    """
    if combined.probabilities is None:
        return Decisions(options.rescaling, intervals=_intervals(options, combined, labels, targets, folds))
    probabilities, answers = combined.probabilities, combined.predictions
    found, coverage = learn_answers(options, combined, labels), options.wanted_coverage
    if options.calibrates and (coverage or options.max_error):
        probabilities, answers = _calibrated_out_of_fold(options, probabilities, labels, folds)
    if limit := options.max_error:
        abstention = Abstention.fit(probabilities, answers, labels, limit)
        if must_answer and abstention.min_confidence > 1:
            raise out_of_reach(probabilities, answers, labels, limit)
        found = replace(found, abstention=abstention)
    if coverage:
        found = replace(
            found, sets=Sets.fit(probabilities, labels, coverage.level, by_class=coverage.by_class)
        )
    return found


def _calibrated_out_of_fold(
    options: DecisionOptions, blend: Floats, labels: Indices, folds: Indices
) -> tuple[Floats, Indices]:
    """A calibration is too sure of the rows that it was fitted on, so no promise is based on those."""
    probabilities, answers = np.empty(blend.shape), np.empty(len(blend), np.intp)
    for fold in np.unique(folds):
        unseen = folds == fold
        calibration = fit_calibration(
            blend[~unseen], labels[~unseen], isotonic=options.calibrate == "isotonic"
        )
        probabilities[unseen], answers[unseen] = calibration.apply(blend[unseen])
    return probabilities, answers


def _intervals(
    options: DecisionOptions, combined: Result, labels: Floats, targets: Floats, folds: Indices
) -> Intervals | None:
    """An interval is made on the combiner's scale, and its ends are then rescaled like the answer."""
    if not (coverage := options.wanted_coverage):
        return None
    blend, settled = combined.predictions, np.full(len(labels), np.nan)
    if rescaling := options.rescaling:
        settled[rescaling.apply_capped(np.ascontiguousarray(blend[:, None]))[:, 0] == targets] = 0
        settled[(targets < rescaling.low) | (targets > rescaling.high)] = np.inf
    return Intervals.fit(combined, labels, settled, folds, coverage.level)

"""Scores each member alone and each strategy, after the definition's steps and on the same rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ensembles.builds.assembly import check_combiner
from ensembles.builds.fitting import Fitting
from ensembles.builds.scores import member_predictions, metrics_of, predictions_of
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import FitData, sample_rows
from ensembles.combiners.panel import Roster
from ensembles.data.table import Indices
from ensembles.decisions.calibration import fit_calibration
from ensembles.decisions.threshold import apply_threshold
from ensembles.definition.model import parse_combiner
from ensembles.definition.yaml_file import line_of
from ensembles.errors import BuildError, InputError, VotaryError, quoted
from ensembles.metrics import Estimate, Metric, ModelPredictions, class_costs, cost_metric, metric_named
from ensembles.result import Result

CALIBRATION_ROWS = 2000  # enough for a calibration's one or two parameters

Folds = Sequence[tuple[Indices, Indices]]  # for each fold, the rows to learn from and the rows to score


@dataclass(frozen=True, eq=False)
class Candidate:
    """A member alone, or a combiner, with its score and its cost."""

    name: str
    combiner: dict[str, Any]
    estimate: Estimate
    squared_error: Estimate | None  # the Brier score for classes, which needs probabilities
    cost: float  # microseconds a row, estimated from counts of operations
    member: int | None = None  # the member's index, if it is one member alone

    @property
    def line(self) -> str:
        """The line to paste into the definition."""
        if "from" in self.combiner:
            return "# Leave `combiner` out, so that the file's own is used."
        return line_of("combiner", self.combiner)


class Candidates(NamedTuple):
    members: list[Candidate]
    strategies: list[Candidate]  # in the order in which they were tried
    skipped: dict[str, str]  # why each of the others could not be tried


@dataclass(frozen=True, eq=False)
class Validation:
    """Without `folds`, all rows are scored as a build scores them. With them, only their scored rows."""

    fit_data: FitData
    metric: Metric
    folds: Folds | None = None

    @classmethod
    def of(cls, fit_data: FitData, wanted: object, folds: Folds | None = None) -> "Validation":
        fit_data.require_labels("A comparison")
        return cls(fit_data, wanted_metric(wanted, fit_data), folds)

    @cached_property
    def scored(self) -> FitData:
        if self.folds is None:
            return self.fit_data
        return self.fit_data[np.concatenate([unseen for _, unseen in self.folds])]

    def candidates(self, tried: Mapping[str, CombinerOptions], progress: Callable[[str], None]) -> Candidates:
        found = Candidates([], [], {})
        roster = self.fit_data.roster
        for m, (voting, predictions) in enumerate(_alone(self.scored, self.metric)):
            name = roster.names[m]
            if self.fit_data.steps.written_steps():
                try:
                    predictions = self._after_steps(m, voting)
                except (BuildError, InputError) as error:
                    found.skipped[f"member {quoted(name)} alone"] = _why_skipped(error)
                    continue
            if scores := self._scores(predictions):
                line = voting | {"weights": dict.fromkeys(roster.names, 0) | {name: 1}}
                found.members.append(Candidate(name, line, *scores, roster.members[m].cost / 1000, m))
        for name, options in tried.items():
            progress(f"Trying {name}")
            try:
                result, cost = self.answers(options)
            except (BuildError, InputError) as error:
                found.skipped[name] = _why_skipped(error)
                continue
            if scores := self._scores(predictions_of(result)):
                found.strategies.append(Candidate(name, options.written(), *scores, cost))
        if not found.members + found.strategies:
            if set(tried) <= set(found.skipped):  # The steps cannot keep their promise with any of them.
                raise BuildError(found.skipped[next(iter(tried))])
            raise VotaryError(
                f"{self.metric.name} cannot be measured on these rows and members. Pick another metric."
            )
        return found

    def estimate(self, result: Result) -> Estimate | None:
        return self.metric.estimate(predictions_of(result), self.scored.targets)

    def answers(self, options: CombinerOptions) -> tuple[Result, float]:
        """The combiner's answers for the scored rows, after the steps, and its microseconds a row."""
        fit_data = self.fit_data
        check_combiner(options, fit_data)
        fitting = Fitting(options, fit_data)
        if self.folds is None:
            result = fitting.out_of_fold
        elif options.learns or fit_data.steps.learned:
            results = []
            for seen, unseen in self.folds:
                options.check(earlier := fit_data[seen])
                fitting = Fitting(options, earlier)
                results.append(fitting.combine(fit_data.outputs[unseen]).result)
            result = Result.concat(results)
        else:
            result = fitting.combine(self.scored.outputs).result
        members = np.atleast_2d(result.ran).mean(axis=0) @ [member.cost for member in fit_data.roster.members]
        return result, float(members + sum(model.cost for model in fitting.combiner.models)) / 1000

    def _after_steps(self, m: int, voting: dict[str, Any]) -> ModelPredictions:
        """Leaving the other members out keeps the time linear in their number."""
        roster = self.fit_data.roster
        alone = Roster(roster.names[m : m + 1], roster.members[m : m + 1], roster.classes)
        options = parse_combiner(voting | {"weights": {alone.names[0]: 1}})
        result, _ = replace(self, fit_data=replace(self.fit_data, roster=alone)).answers(options)
        return ModelPredictions(result.predictions, result.probabilities, "voting" not in voting)

    def _scores(self, predictions: ModelPredictions) -> tuple[Estimate, Estimate | None] | None:
        estimate = self.metric.estimate(predictions, self.scored.targets)
        return estimate and (estimate, self._squared_error(predictions))

    def _squared_error(self, predictions: ModelPredictions) -> Estimate | None:
        metrics, targets = metrics_of(self.scored), self.scored.targets
        if predictions.values is None:
            return metrics["mse"].estimate(predictions, targets)
        if predictions.are_probabilities and self.metric.reads != "probabilities":
            # Being too sure or too unsure changes neither answers nor ranks, so it must not count here.
            values, some = np.ascontiguousarray(predictions.values, np.float64), self._calibration_rows
            calibration = fit_calibration(values[some], targets[some], isotonic=False)
            predictions = predictions._replace(values=calibration.apply(values)[0])
        return metrics["brier"].estimate(predictions, targets)

    @cached_property
    def _calibration_rows(self) -> Indices:
        return sample_rows(len(self.scored), CALIBRATION_ROWS)


def _why_skipped(error: VotaryError) -> str:
    """A refused row's number is left out, since it is only a place in one fold."""
    overflows = isinstance(error, InputError) and error.code == "out_of_range"
    return "Its answer for some row is not a finite number." if overflows else str(error)


def wanted_metric(wanted: object, fit_data: FitData) -> Metric:
    """`wanted` is a metric's name, `{"cost": {CLASS: NUMBER, …}}`, or None for the default."""
    metrics, classes = metrics_of(fit_data), fit_data.roster.classes
    if wanted is None:
        return metrics.get("cost") or next(iter(metrics.values()))
    if classes and isinstance(wanted, dict) and list(wanted) == ["cost"]:
        return cost_metric(class_costs(wanted["cost"], classes, "unknown_metric"))
    try:
        return metric_named(wanted, metrics, classes)
    except VotaryError as error:
        costs = " Costs are written {cost: {CLASS: NUMBER, …}}." if classes else ""
        raise VotaryError(f"{error}{costs}", code=error.code) from None


def _alone(fit_data: FitData, metric: Metric) -> Iterator[tuple[dict[str, Any], ModelPredictions]]:
    """For each member, the kind of vote that is to give it all the weight, and what that vote answers."""
    roster = fit_data.roster
    for predictions in member_predictions(fit_data):
        alone: dict[str, Any] = {"kind": "vote"}
        if predictions.values is not None:
            soft = (
                apply_threshold(predictions.values, fit_data.threshold)
                if fit_data.threshold
                else predictions.values.argmax(axis=1)
            )
            # A member's `predict` may differ from its likeliest class. Only a hard vote reproduces that.
            own_rule = (
                metric.reads == "answers"
                and not (fit_data.threshold or fit_data.steps.learned)
                and not np.array_equal(soft, predictions.answers)
            )
            if predictions.are_probabilities and not own_rule:
                predictions = predictions._replace(answers=soft)
            else:
                alone["voting"] = "hard"
                predictions = ModelPredictions(
                    predictions.answers, np.eye(roster.width)[predictions.answers], are_probabilities=False
                )
        yield alone, predictions

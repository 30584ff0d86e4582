"""Chooses the combiner from the members' out-of-fold answers, and scores the ensemble as a build will.

Nothing is compiled for this, which would take longer than many a table's training.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.builds.assembly import check_combiner
from ensembles.builds.fitting import Fitting
from ensembles.builds.scores import Scores, predictions_of, scores
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import FitData
from ensembles.combiners.panel import Roster
from ensembles.compare.recommendation import recommend
from ensembles.compare.strategies import strategies
from ensembles.data.schema import Schema
from ensembles.data.table import Floats, Table
from ensembles.decisions.options import DecisionOptions
from ensembles.definition.model import parse_combiner
from ensembles.errors import BuildError
from ensembles.members.member import Loading, Member, Output
from ensembles.members.outputs import Outputs

GREEDY = parse_combiner({"kind": "vote", "weights": "greedy"})
STACK = parse_combiner({"kind": "stack"})
MAX_STACK_CLASSES = 10  # A stack's coefficients, and its time, grow with the square of the classes.
_NO_INPUTS = Schema(())


@dataclass(frozen=True, kw_only=True, eq=False)
class _Answered(Member):
    """Stands for a member whose outputs are all known."""

    def run(self, table: Table, shared: dict[Any, Any]) -> Output:
        raise AssertionError("its outputs are known, so nothing runs it")

    def warm(self, loading: Loading) -> None:
        pass


def fit_data_of(answers: Mapping[str, Floats], labels: Any) -> FitData:
    """`labels` are indices in the classes, or numbers."""
    width = next(iter(answers.values())).shape[1]
    classes = tuple(range(width)) if width > 1 else None
    alike: dict[str, Any] = {"digest": "", "type": "", "schema": _NO_INPUTS, "why": None, "cost": 1.0}
    gives: Any = "probabilities" if classes else "numbers"
    members = tuple(_Answered(key=name, classes=classes, gives=gives, **alike) for name in answers)
    rows = Table(_NO_INPUTS, np.empty((len(labels), 0)))
    outputs = Outputs(rows, {name: Output(values) for name, values in answers.items()})
    return FitData(Roster(tuple(answers), members, classes), _NO_INPUTS, None, outputs, labels)


def greedy_weights(answers: Mapping[str, Floats], labels: Any) -> dict[str, float]:
    vote = GREEDY.learn(fit_data_of(answers, labels))
    weights: dict[str, float] = vote.describe(list(answers), None)["weights"]
    return weights


def chosen_keys(fit_data: FitData, stack: bool, say: Callable[[str], None]) -> tuple[dict[str, Any], Scores]:
    """The definition's `combiner` and `calibrate`, and the scores of the ensemble that they make."""
    regression = fit_data.roster.is_regression
    # Greedy weights come first, as the choice to beat: these members are not meant to be equally good.
    plain = next(iter(strategies(not regression).items()))
    tried = dict([("greedy weights", GREEDY), plain])
    if fit_data.roster.width <= MAX_STACK_CLASSES:
        tried["stack"] = STACK
    if stack:
        try:
            check_combiner(STACK, fit_data)
        except BuildError:
            say("Left out the stack, which cannot learn a class that has only one row.")
            stack = False
    options = STACK if stack else GREEDY
    if not regression:
        fit_data = _calibrated_if_better(options, fit_data)
    if not stack:
        metric = "rmse" if regression else "log_loss"
        options = parse_combiner(recommend(fit_data, metric, tried=tried).combiner)
    keys = {"combiner": options.written(), **fit_data.steps.written_steps()}
    return keys, scores(predictions_of(Fitting(options, fit_data).out_of_fold), fit_data)


def _calibrated_if_better(options: CombinerOptions, fit_data: FitData) -> FitData:
    calibrated = fit_data.with_steps(DecisionOptions(calibrate=True))
    fitting = Fitting(options, calibrated)
    try:
        results = fitting.before_steps, fitting.out_of_fold
    except BuildError:  # There are too few rows of some class to calibrate on.
        return fit_data
    before, after = (scores(predictions_of(result), fit_data)["log_loss"] or 0 for result in results)
    return calibrated if after < before else fit_data

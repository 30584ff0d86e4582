"""Chooses the combiner from the members' out-of-fold answers, and scores the ensemble as a build will.

Nothing is compiled for this, which would take longer than many a table's training.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ensembles.builds.assembly import check_combiner
from ensembles.builds.builder import silent
from ensembles.builds.fitting import Fitting
from ensembles.builds.scores import Scores, predictions_of, scores
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import MIN_ROWS, SEED, FitData
from ensembles.combiners.panel import Roster
from ensembles.combiners.recorded import NO_INPUTS, RecordedMember
from ensembles.compare.recommendation import recommend
from ensembles.compare.strategies import strategies
from ensembles.data.table import Floats, Table
from ensembles.decisions.options import DecisionOptions
from ensembles.definition.model import parse_combiner
from ensembles.errors import BuildError
from ensembles.members.member import Output
from ensembles.members.outputs import Outputs

GREEDY = parse_combiner({"kind": "vote", "weights": "greedy"})
STACK = parse_combiner({"kind": "stack"})
MAX_STACK_CLASSES = 10  # A stack's coefficients, and its time, grow with the square of the classes.


def fit_data_of(answers: Mapping[str, Floats], labels: Any) -> FitData:
    """`labels` are indices in the classes, or numbers."""
    width = next(iter(answers.values())).shape[1]
    classes = tuple(range(width)) if width > 1 else None
    alike: dict[str, Any] = {"digest": "", "type": "", "schema": NO_INPUTS, "why": None, "cost": 1.0}
    gives: Any = "probabilities" if classes else "numbers"
    members = tuple(RecordedMember(key=name, classes=classes, gives=gives, **alike) for name in answers)
    rows = Table(NO_INPUTS, np.empty((len(labels), 0)))
    outputs = Outputs(rows, {name: Output(values) for name, values in answers.items()})
    return FitData(Roster(tuple(answers), members, classes), NO_INPUTS, None, outputs, labels)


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
    chosen, found = _calibrated_if_better(options, fit_data)
    if not stack:
        best = parse_combiner(recommend(chosen, "rmse" if regression else "log_loss", tried=tried).combiner)
        if best != options:
            options, (chosen, found) = best, _calibrated_if_better(best, fit_data)
    return {"combiner": options.written(), **chosen.steps.written_steps()}, found


def warm(width: int) -> None:
    """Rehearses the choice, so that a first run compiles its kernels before the time is given out."""
    labels = np.arange(max(2 * MIN_ROWS, 5 * width)) % width
    random = np.random.default_rng(SEED)
    answers = {name: random.dirichlet(np.ones(width), len(labels)) for name in ("one", "other")}
    chosen_keys(fit_data_of(answers, labels if width > 1 else random.random(len(labels))), False, silent)


def _calibrated_if_better(options: CombinerOptions, plain: FitData) -> tuple[FitData, Scores]:
    """The fit data, with `calibrate` among its steps if that lowers the log loss, and the scores."""
    calibrated = plain.with_steps(DecisionOptions(calibrate=None if plain.roster.is_regression else True))
    fitting = Fitting(options, calibrated)
    before = scores(predictions_of(fitting.before_steps), plain)
    with suppress(BuildError):  # Some class may have too few rows to calibrate on.
        after = scores(predictions_of(fitting.out_of_fold), plain)
        if (after.get("log_loss") or 0) < (before.get("log_loss") or 0):
            return calibrated, after
    return plain, before
